"""Checking and timing one contender on one workload."""

import functools
import itertools
import time

import numpy as np
import pytest

from . import peers
from .results import BF16

_CHECKED_EVENTS = 8
_TURNS = 16
_FIT_SECONDS = 0.25


@functools.cache
def expected_losses(workload):
    """The loss of one small batch before and after a step, in float64."""
    net, count = workload.network("numpy", dtype="float64"), _CHECKED_EVENTS
    settings = {"epochs": 2, "optimizer": workload.optimizer, "validation": None, "progress": False}
    return net.fit(workload.events(count), workload.labels(count), lengths=workload.lengths(count), **settings).loss


@functools.cache
def _expected_predictions(workload, events):
    """Some rows, and their predictions in float64."""
    rows = slice(None, None, max(1, events // _CHECKED_EVENTS - 1))
    lengths = workload.lengths(events)[rows] if workload.ragged else None
    return rows, workload.expected(workload.events(events)[rows], lengths)


def time_training(timed, kind, workload, contender, threads, column=None, **options):
    count = workload.batch * workload.batches
    x, y = workload.events(count), workload.labels(count)
    train = peers.build(contender, "trainer", workload, x, y, workload.batch, threads, **options)
    if contender in ("jax", "pytorch_compiled"):
        train(1)  # Compiles.
    start = time.perf_counter()
    assert np.isfinite(train(1))
    seconds = time.perf_counter() - start
    epochs = max(1, round(_FIT_SECONDS / seconds))
    timed(kind, workload, column or contender, lambda: train(epochs), epochs * workload.batches, epochs * seconds)


def check_training(workload, contender, threads, **options):
    workload = workload.without_dropout
    x, y = workload.events(_CHECKED_EVENTS), workload.labels(_CHECKED_EVENTS)
    train = peers.build(contender, "trainer", workload, x, y, len(x), threads, **options)
    before, after = expected_losses(workload)
    assert train(2) == pytest.approx(after, abs=(0.3 if contender == BF16 else 0.05) * abs(before - after))


def time_prediction(timed, kind, workload, contender, events, threads, **options):
    x = workload.events(events)
    predict = peers.build(contender, "predictor", workload, x, threads, **options)
    rows, expected = _expected_predictions(workload, events)
    tolerance = 0.03 if options.get("int8") else 0.01 if contender == BF16 else 1e-5
    np.testing.assert_allclose(predict(x)[rows], expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))
    # Single events take turns, or skipping the same zeros each time would keep the other weights in cache.
    turns = itertools.cycle(np.split(workload.events(_TURNS), _TURNS) if events == 1 else [x])
    timed(kind, workload, contender, lambda: predict(next(turns)))
