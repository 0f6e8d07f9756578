"""Training on MPI ranks with a thread each, beside one process: python -m bench.test_ranks WORKLOAD THREADS."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.training.test_mpi import launcher

from .results import US
from .workloads import WORKLOADS

_STEPS = {"deep_lstm": 6, "track_lstm": 60, "higgs_mlp": 2000}


@pytest.mark.parametrize("name", _STEPS)
def test_scaling(name, threads, record):
    """Against one process with one thread, the ratio is the speed-up at a fixed global batch."""
    runs = [(1, 1, "1 process"), (threads, 1, US), (1, threads, "")]
    losses = []
    for ranks, each, contender in runs:
        command = [launcher(), "-n", str(ranks), sys.executable, "-m", "bench.test_ranks", name, str(each)]
        step, loss = map(float, subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True).split())
        losses.append(loss)
        if contender:
            record(f"a step on {threads} MPI ranks of one thread", name, contender, 1e3 * step, "ms")
        else:
            record(f"a step in one process of {threads} threads", name, US, 1e3 * step, "ms")
    assert losses == pytest.approx(losses[:1] * len(runs), rel=1e-2)


def main(name, threads):
    from mpi4py import MPI

    comm, (workload,) = MPI.COMM_WORLD, (workload for workload in WORKLOADS if workload.name == name)
    events, own = _STEPS[name] * workload.batch, slice(comm.rank, None, comm.size)
    settings = {"batch_size": workload.batch, "validation": None, "shuffle": False, "progress": False, "comm": comm}
    net = workload.network(threads=threads)
    history = net.fit(workload.events(events)[own], workload.labels(events)[own], epochs=2, **settings)
    if not comm.rank:
        print(min(history.seconds) / _STEPS[name], history.loss[0])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
