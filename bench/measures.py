"""Checking and timing one contender on one workload."""

import functools
import itertools
import time

import numpy as np
import pytest

from . import peers

_CHECKED_EVENTS = 8
_TURNS = 16
_FIT_SECONDS = 0.25


@functools.cache
def expected_losses(workload):
    """The loss of one small batch before and after a step, in float64."""
    net, count = workload.network("numpy", dtype="float64"), _CHECKED_EVENTS
    settings = {"epochs": 2, "optimizer": workload.optimizer, "validation": None, "progress": False}
    return net.fit(workload.events(count), workload.labels(count), lengths=workload.lengths(count), **settings).loss


def time_training(timed, kind, workload, contender, threads, column=None, **options):
    count = workload.batch * workload.batches
    x, y = workload.events(count), workload.labels(count)
    train = peers.build(contender, "trainer", workload, x, y, workload.batch, threads, **options)
    if contender in ("jax", "jax_stepwise", "pytorch_compiled"):
        train(1)  # Compiles.
    start = time.perf_counter()
    assert np.isfinite(train(1))
    epochs = max(1, round(_FIT_SECONDS / (time.perf_counter() - start)))
    timed(kind, workload, column or contender, lambda: train(epochs), per=epochs * workload.batches)


def check_training(workload, contender, threads, **options):
    workload = workload.without_dropout
    x, y = workload.events(_CHECKED_EVENTS), workload.labels(_CHECKED_EVENTS)
    before, after = expected_losses(workload)
    train = peers.build(contender, "trainer", workload, x, y, len(x), threads, **options)
    assert train(2) == pytest.approx(after, abs=0.05 * abs(before - after))


def time_prediction(timed, kind, workload, contender, events, threads, **options):
    x = workload.events(events)
    predict = peers.build(contender, "predictor", workload, x, threads, **options)
    rows = slice(None, None, max(1, events // _CHECKED_EVENTS - 1))
    tolerance = 0.03 if options.get("int8") else 1e-5
    expected = workload.expected(x[rows], workload.lengths(events)[rows] if workload.ragged else None)
    np.testing.assert_allclose(predict(x)[rows], expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))
    # Single events take turns, or skipping the same zeros each time would keep the other weights in cache.
    turns = itertools.cycle(np.split(workload.events(_TURNS), _TURNS) if events == 1 else [x])
    timed(kind, workload, contender, lambda: predict(next(turns)))
