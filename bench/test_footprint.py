"""Peak memory and import time, each in a fresh process."""

import subprocess
import sys
from pathlib import Path

import pytest

from .results import US

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


def measured(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return float(subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True))


@needs_linux
@pytest.mark.parametrize("contender", [US, "pytorch"])
def test_memory_of_a_fit(workload, contender, threads, record):
    if contender != US:
        pytest.importorskip("torch")
    peak = measured("-m", "bench.probes", "training", workload, "ours" if contender == US else contender, threads)
    record("peak memory of a training process", workload, contender, peak, "MB")


@needs_linux
@pytest.mark.parametrize("name", ["higgs_mlp", "calo_cnn"])
def test_memory_by_events(name, threads, record):
    few, many = (measured("-m", "bench.probes", "prediction", name, n, 0, threads) for n in (10_000, 1_000_000))
    record("memory that predict adds", name, "10,000 events", few, "MB")
    record("memory that predict adds", name, "1,000,000 events", many, "MB")
    assert many < few + 16


@needs_linux
@pytest.mark.parametrize("name", ["track_lstm", "jet_gru"])
def test_memory_by_steps(name, threads, record):
    few, many = (measured("-m", "bench.probes", "prediction", name, 64, n, threads) for n in (10, 10_000))
    record("memory that predict adds for 64 events", name, "10 steps", few, "MB")
    record("memory that predict adds for 64 events", name, "10,000 steps", many, "MB")
    assert many < few + 4


@pytest.mark.parametrize("statement", ["import tmva_dnn", "from tmva_dnn import Network, load"])
def test_import(statement, record):
    program = f"import time, numpy; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    record("import time beyond NumPy's", statement, US, 1e3 * min(measured("-c", program) for _ in range(5)), "ms")
