"""Training and inference on the CPU, against the peers. Each result is checked before it is timed."""

import functools
import time

import numpy as np
import pytest

from . import peers
from .results import US

_CHECKED_EVENTS = 8
_FIT_SECONDS = 0.25


@functools.cache
def expected_losses(workload):
    """The loss of one small batch before and after a step of Adam, in float64."""
    net, count = workload.network("numpy", dtype="float64"), _CHECKED_EVENTS
    return net.fit(workload.events(count), workload.labels(count), epochs=2, validation=None, progress=False).loss


def time_training(timed, kind, workload, contender, threads, column=None, **options):
    count = workload.batch * workload.batches
    x, y = workload.events(count), workload.labels(count)
    train = peers.build(contender, "trainer", workload, x, y, workload.batch, threads, **options)
    if contender == "jax":
        train(1)  # Compiles.
    start = time.perf_counter()
    assert np.isfinite(train(1))
    epochs = max(1, round(_FIT_SECONDS / (time.perf_counter() - start)))
    timed(kind, workload, column or contender, lambda: train(epochs), per=epochs * workload.batches)


def check_training(workload, contender, threads, **options):
    x, y = workload.events(_CHECKED_EVENTS), workload.labels(_CHECKED_EVENTS)
    before, after = expected_losses(workload)
    train = peers.build(contender, "trainer", workload, x, y, len(x), threads, **options)
    assert train(2) == pytest.approx(after, abs=0.05 * abs(before - after))


def time_prediction(timed, kind, workload, contender, events, threads, **options):
    x = workload.events(events)
    predict = peers.build(contender, "predictor", workload, x, threads, **options)
    rows = slice(None, None, max(1, events // _CHECKED_EVENTS - 1))
    tolerance = 0.03 if options.get("int8") else 1e-5
    np.testing.assert_allclose(predict(x)[rows], workload.expected(x[rows]), rtol=0, atol=tolerance)
    timed(kind, workload, contender, functools.partial(predict, x))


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
