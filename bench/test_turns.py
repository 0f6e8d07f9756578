"""The tables of test_speed.py with the contenders taking turns, for a host whose speed changes from second to second.

With `--keep FILE` from a run of test_speed.py, only the two fastest peers of each row take part.
"""

import contextlib
import functools
import statistics
import time

import pytest

from . import peers
from .clock import ROUND_SECONDS, wait_until_idle, warm_up
from .measures import check_training, time_prediction, time_training
from .results import OURS

_FEWEST_TURNS = 3


def _training(timed, kind, workload, contender, threads):
    check_training(workload, contender, threads)
    time_training(timed, kind, workload, contender, threads)


_TABLES = {
    "training step": (peers.TRAINERS, _training),
    "1 event, 1 thread": (peers.PREDICTORS, lambda *what, threads: time_prediction(*what, 1, 1)),
    "256 events": (peers.PREDICTORS, functools.partial(time_prediction, events=256)),
}


@pytest.mark.parametrize("kind", _TABLES, ids=["train", "one", "batch"])
def test_in_turns(workload, kind, threads, record, results, request):
    contenders, measure = _TABLES[kind]
    earlier = results.figures(kind, workload, "µs")
    others = [name for name in contenders if name not in OURS]
    if earlier:
        others = sorted(earlier.keys() & others, key=earlier.get)[:2]
    elif not request.config.getoption("compile"):
        others.remove("pytorch_compiled")
    calls = {}

    def enter(kind, row, contender, call, per=1, seconds=None):
        calls[contender] = call, per, max(1, round(ROUND_SECONDS / (seconds or warm_up(call))))

    for contender in (*OURS, *others):
        with contextlib.suppress(pytest.skip.Exception):
            measure(enter, kind, workload, contender, threads=threads)
    times, start = [], time.perf_counter()
    while len(times) < _FEWEST_TURNS or time.perf_counter() - start < request.config.getoption("seconds") * len(calls):
        times.append([_turn(*entry) for entry in calls.values()])
    for contender, own in zip(calls, zip(*times, strict=True), strict=True):
        record(f"{kind}, in turns", workload, contender, statistics.median(own) * 1e6, "µs")


def _turn(call, per, count):
    wait_until_idle()
    if count > 1:
        call()  # The others have had the caches.
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count / per
