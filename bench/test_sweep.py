"""48 seeded shapes besides the workloads. Run a part with -k, as in `-k "train and (s03 or gru) and tmva_dnn"`."""

import pytest

from . import peers
from .measures import check_training, time_prediction, time_training


@pytest.mark.parametrize("contender", peers.TRAINERS)
def test_train(drawn, contender, threads, timed):
    check_training(drawn, contender, threads)
    time_training(timed, "sweep, training step", drawn, contender, threads)


@pytest.mark.parametrize("contender", peers.PREDICTORS)
def test_predict(drawn, contender, threads, timed):
    time_prediction(timed, "sweep, predicting a batch", drawn, contender, drawn.batch, threads)
