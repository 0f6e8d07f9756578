"""Training and inference on the CPU, against the peers. Each result is checked before it is timed."""

import numpy as np
import pytest

from . import peers
from .measures import check_training, time_prediction, time_training
from .results import US


@pytest.mark.parametrize("contender", peers.TRAINERS)
def test_train(workload, contender, threads, timed):
    check_training(workload, contender, threads)
    time_training(timed, "training step", workload, contender, threads)


@pytest.mark.parametrize("contender", [name for name in peers.PREDICTORS if name != "jax"])
def test_predict_one(workload, contender, timed):
    time_prediction(timed, "1 event, 1 thread", workload, contender, 1, 1)


@pytest.mark.parametrize("contender", peers.PREDICTORS)
def test_predict_threaded(workload, contender, threads, timed):
    time_prediction(timed, "1 event, all threads", workload, contender, 1, threads)


@pytest.mark.parametrize("contender", peers.PREDICTORS)
def test_predict_batch(workload, contender, threads, timed):
    time_prediction(timed, "256 events", workload, contender, 256, threads)


@pytest.mark.recurrent
@pytest.mark.parametrize("contender", peers.QUANTIZERS)
def test_int8_one(workload, contender, timed):
    time_prediction(timed, "int8, 1 event, 1 thread", workload, contender, 1, 1, int8=True)


@pytest.mark.recurrent
@pytest.mark.parametrize("contender", peers.QUANTIZERS)
def test_int8_batch(workload, contender, threads, timed):
    time_prediction(timed, "int8, 256 events", workload, contender, 256, threads, int8=True)


@pytest.mark.parametrize("contender", [US, "pytorch", "pytorch_nhwc"])
def test_numpy(workload, contender, threads, timed):
    options = {"architecture": "numpy"} if contender == US else {}
    check_training(workload, contender, threads, **options)
    time_training(timed, "training step on numpy", workload, contender, threads, **options)


@pytest.mark.recurrent
@pytest.mark.parametrize("column", [US, "full_length"])
@pytest.mark.parametrize("mode", ["fitting", "scoring"])
def test_ragged(workload, mode, column, threads, timed):
    """Lengths drawn evenly from zero to the maximum, against the same events at full length."""
    count, steps = workload.batch * workload.batches if mode == "fitting" else 256, workload.shape[0]
    lengths = np.random.default_rng(3).integers(0 if column == US else steps, steps + 1, count, np.int32)
    x, net = workload.events(256), workload.network(threads=threads)
    y = net.predict(x, lengths[:256])
    np.testing.assert_allclose(y[::40], workload.expected(x[::40], lengths[:256:40]), rtol=0, atol=1e-5)
    if mode == "fitting":
        time_training(timed, "training step, half length", workload, US, threads, column, lengths=lengths)
    else:
        timed("256 events, half length", workload, column, lambda: net.predict(x, lengths))
