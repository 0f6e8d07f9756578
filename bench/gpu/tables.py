"""Checks each contender against float64, times it, and prints the tables."""

import argparse
import math
import os
import statistics
import sys
import time
import traceback

import numpy as np

import tmva_dnn as td

from ..measures import expected_losses
from ..results import US, Results
from ..sweep import sweep
from ..workloads import NEIGHBOURS, WORKLOADS
from .contenders import Jax, Ours, PyTorch
from .workers import in_workers

CONTENDERS = {
    US: lambda: Ours("cuda"),
    "pytorch": PyTorch,
    "pytorch_nhwc": lambda: PyTorch(channels_last=True),
    "pytorch_compiled": lambda: PyTorch(mode="default"),
    "jax": Jax,
    "jax_unrolled": lambda: Jax(unrolled=5),
    "pytorch_autotuned": lambda: PyTorch(mode="max-autotune-no-cudagraphs"),
    "ours_on_cudnn": lambda: Ours("cudnn"),
}
_TORCH_COMPILE, _JAX = ("pytorch_autotuned", "pytorch_compiled"), ("jax", "jax_unrolled")
_WORKLOADS = {workload.name: workload for workload in WORKLOADS + NEIGHBOURS + sweep(0)}
_EVENTS, _CHECKED_EVENTS = 4096, 8
_EPOCH_STEPS, _SAMPLE_BYTES = 500, 1 << 28
_ROUND_SECONDS = 0.02


def repeated(workload, count):
    return np.resize(workload.events(min(count, 251)), (count, *workload.shape))


def training(contender, workload):
    """Check two steps, warm up, and return a function that gives the seconds of a step."""
    if not contender.compiles:  # It would compile twice, and the same code is checked uncompiled or on the CPU.
        plain, count = workload.without_dropout, _CHECKED_EVENTS
        (before, after), train = (
            expected_losses(plain),
            contender.trainer(plain, plain.events(count), plain.labels(count), count),
        )
        np.testing.assert_allclose(
            train(2)[1], after, rtol=1e-6, atol=0.05 * abs(before - after), err_msg=workload.name
        )
    steps = min(
        _EPOCH_STEPS if workload in WORKLOADS else 50, _SAMPLE_BYTES // repeated(workload, workload.batch).nbytes
    )
    count = steps * workload.batch
    train = contender.trainer(workload, repeated(workload, count), workload.labels(count), workload.batch)
    train(1)

    def measure():
        seconds, loss = train(6 if workload in WORKLOADS else 3)
        assert np.isfinite(loss), workload
        return statistics.median(seconds[1:]) / steps

    return measure


def inference(contender, workload):
    """Calls are queued one after the other, as a pipeline does it, and only the last is waited for."""
    count = min(_EVENTS, 64 * workload.batch)
    x, rows = repeated(workload, count), slice(None, None, count // _CHECKED_EVENTS - 1)
    expected = workload.expected(x[rows], workload.lengths(count)[rows] if workload.ragged else None)
    predict, fetch = contender.predictor(workload, x)
    tolerance = 1e-5 * max(1, np.abs(expected).max())
    np.testing.assert_allclose(fetch(predict())[rows], expected, rtol=0, atol=tolerance, err_msg=workload.name)

    def seconds(calls):
        start = time.perf_counter()
        for _ in range(calls):
            y = predict()
        fetch(y)
        return (time.perf_counter() - start) / calls

    def measure():
        calls = math.ceil(_ROUND_SECONDS / min(seconds(3), seconds(3)))
        return statistics.median(seconds(calls) for _ in range(5 if workload in WORKLOADS else 3))

    return measure


KINDS = {"training": (training, "training step"), "inference": (inference, f"{_EVENTS} events, at most 64 batches")}


def takes(name, workload):
    """Only images have a second layout, and PyTorch reverses ragged sequences only with their lengths on the host.

    torch.compile leaves recurrent layers to cuDNN.
    """
    reverses = workload.ragged and workload.recurrent and workload.hidden[0].direction != "forward"
    if name in _TORCH_COMPILE:
        return not workload.recurrent
    return {"pytorch": not reverses, "pytorch_nhwc": len(workload.shape) == 3}.get(name, True)


def prepared(name, kind, row):
    """A function that gives the microseconds, or None if the contender has failed, which must not end the run."""

    def reported(work):
        try:
            return work()
        except Exception:
            print(f"{name}, {kind}, {row} failed:", traceback.format_exc(), file=sys.stderr, flush=True)
            return None

    contender, workload = CONTENDERS[name](), _WORKLOADS[row]
    measure = reported(lambda: KINDS[kind][0](contender, workload))

    def microseconds():
        contender.resume(workload)
        return measure and reported(lambda: measure() * 1e6)

    return microseconds


def figures(jobs, workers):
    """Yields each job with its microseconds. Compilers work side by side, but never while something is timed."""
    compiling = [job for job in jobs if job[0] in (*_TORCH_COMPILE, *_JAX)]
    yield from ((job, prepared(*job)()) for job in jobs if job not in compiling)
    with in_workers(prepared, compiling, workers) as compiled:
        yield from ((job, measure()) for job, measure in list(zip(compiling, compiled, strict=True)))


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS)[:5])
    starts = "how their names start: 'near' gives the neighbours, and 's0 s1 s2 s3 s4' the sweep"
    parser.add_argument("--workloads", nargs="+", default=list(map(str, WORKLOADS)), help=starts)
    parser.add_argument("--only", choices=KINDS)
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="processes for the compilers")
    given = parser.parse_args()
    jobs = [
        (name, kind, row)
        for name in given.contenders
        for kind in ([given.only] if given.only else KINDS)
        for row, workload in _WORKLOADS.items()
        if row.startswith(tuple(given.workloads))
        and takes(name, workload)
        and (name, kind) != ("jax_unrolled", "inference")
    ]
    results, failed = Results(None), []
    for (name, kind, row), microseconds in figures(jobs, given.workers):
        if microseconds is None:
            failed.append(f"{name}, {kind}, {row}")
            continue
        results.add(KINDS[kind][1], row, name, microseconds, "µs")
        print(f"{name}, {kind}, {row}: {microseconds:.1f} µs", flush=True)
    print(td.architectures()["cuda"].detail, "; ratio = best other contender / tmva_dnn", sep="")
    print(*results.tables(), sep="\n\n")
    if failed:
        sys.exit("These failed, and are missing from the ratios:\n" + "\n".join(failed))
