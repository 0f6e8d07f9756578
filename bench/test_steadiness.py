"""Speed that must not collapse: on odd numbers, with too many threads, and beside busy neighbours."""

import contextlib
import subprocess
import sys
import time

import numpy as np
import pytest

from . import peers
from .results import US
from .workloads import WORKLOADS

_SOME = [workload for workload in WORKLOADS if workload.name in ("higgs_mlp", "wide_mlp", "calo_cnn", "track_lstm")]


def seconds(call, least=0.25):
    """The mean, because the stalls that these tests look for would not show in a minimum or a median."""
    call()
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < least or calls < 2:
        call()
        calls += 1
    return elapsed / calls


def epoch(workload, threads):
    count = workload.batch * workload.batches
    train = peers.build(
        US, "trainer", workload, workload.events(count), workload.labels(count), workload.batch, threads
    )
    return lambda: train(1)


@contextlib.contextmanager
def busy_neighbours(count):
    """They inherit the CPUs that the benchmarks keep to, and end by themselves if this process is killed."""
    program = "import time; print(flush=True); end = time.time() + 30\nwhile time.time() < end: pass"
    processes = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) for _ in range(count)]
    try:
        for process in processes:
            process.stdout.readline()
        yield
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.parametrize("workload", _SOME, ids=str)
def test_odd_numbers(workload, record):
    predict, x = workload.network(threads=1).predict, workload.events(64)
    usual = seconds(lambda: predict(x), 0.1)
    for name, odd in {
        "1e30": x * 1e30,
        "-999": np.full_like(x, -999),
        "denormal": x * 1e-40,
        "NaN": x * np.nan,
    }.items():
        factor = seconds(lambda odd=odd: predict(odd), 0.1) / usual
        record("time on odd inputs", workload, name, factor, "1 = usual")
        assert factor < 1.5, name


@pytest.mark.parametrize("workload", _SOME, ids=str)
def test_crowded_cores(workload, threads, record):
    """Against one thread on a free machine. With one neighbour for each core, a fair share is half of each."""
    alone = seconds(epoch(workload, 1))
    factors = {"4 threads a core": seconds(epoch(workload, 4 * threads)) / alone}
    with busy_neighbours(threads):
        factors["a neighbour on each core"] = seconds(epoch(workload, threads)) / alone
    for name, factor in factors.items():
        record("training on crowded cores", workload, name, factor, "1 = one thread alone")
    assert max(factors.values()) < 4, factors
