"""Measurements that need a process of their own: `python -m bench.probes NAME ARGUMENTS` prints one in megabytes."""

import importlib
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from .workloads import NEIGHBOURS, WORKLOADS

_BY_NAME = {workload.name: workload for workload in WORKLOADS + NEIGHBOURS}


def _peak():
    """Unlike getrusage's, this figure does not start at the parent's."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def training(name, module, threads):
    """The whole process, over one epoch."""
    workload = _BY_NAME[name]
    count = workload.batch * workload.batches
    trainer = importlib.import_module(f".peers.{module}", __package__).trainer
    assert np.isfinite(
        trainer(workload, workload.events(count), workload.labels(count), workload.batch, int(threads))(1)
    )
    return _peak()


def prediction(name, events, steps, threads):
    """What a first call adds to the process, besides its result. `steps` of 0 keeps the workload's shape."""
    workload = _BY_NAME[name]
    if int(steps):
        workload = replace(workload, shape=(int(steps), *workload.shape[1:]))
    net = workload.network(threads=int(threads))
    x = np.full((int(events), *workload.shape), 0.5, np.float32)
    before = _peak()
    y = net.predict(x)
    growth = _peak() - before - y.nbytes / 1e6
    np.testing.assert_allclose(y[-1:], workload.expected(x[-1:]), atol=1e-5)
    return max(growth, 0)


if __name__ == "__main__":
    print({"training": training, "prediction": prediction}[sys.argv[1]](*sys.argv[2:]))
