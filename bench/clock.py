"""What comes before a timing."""

import time

import pytest

ROUND_SECONDS = 0.02


def warm_up(call):
    """Call for a moment, and return the seconds that a call took."""
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 2 * ROUND_SECONDS or not calls:
        call()
        calls += 1
    return elapsed / calls


def wait_until_idle():
    """Thread pools spin for a while after their last job, and would take cores from the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return
    pytest.fail("threads of an earlier contender keep spinning")
