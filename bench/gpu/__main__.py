"""Checks each contender against float64, times it, and prints the tables."""

import argparse
import functools
import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tmva_dnn as td

from ..measures import expected_losses
from ..results import US, Results
from ..sweep import sweep
from ..workloads import NEIGHBOURS, WORKLOADS
from .contenders import Jax, Ours, PyTorch

CONTENDERS = {
    US: lambda: Ours("cuda"),
    "pytorch": PyTorch,
    "pytorch_nhwc": lambda: PyTorch(channels_last=True),
    "jax": Jax,
    "ours_on_cudnn": lambda: Ours("cudnn"),
}
_EVENTS, _CHECKED_EVENTS = 4096, 8
_EPOCH_STEPS, _SAMPLE_BYTES = 500, 1 << 28
_ROUND_SECONDS = 0.03


def repeated(workload, count):
    return np.resize(workload.events(min(count, 251)), (count, *workload.shape))


def training(contender, workload):
    """Check two steps, warm up, and return a function that gives the seconds of a step."""
    if not isinstance(contender, Jax):  # It would compile twice, and the CPU's benchmarks check the same code.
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
        return statistics.median(seconds(calls) for _ in range(5 if workload in WORKLOADS else 1))

    return measure


def takes(name, workload):
    """Only images have a second layout, and PyTorch reverses ragged sequences only with their lengths on the host."""
    reverses = workload.ragged and workload.recurrent and workload.hidden[0].direction != "forward"
    return not (name.startswith("pytorch") and reverses) and (name != "pytorch_nhwc" or len(workload.shape) == 3)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS)[:4])
    starts = "how their names start: 'near' gives the neighbours, and 's0 s1 s2 s3 s4' the sweep"
    parser.add_argument("--workloads", nargs="+", default=list(map(str, WORKLOADS)), help=starts)
    parser.add_argument("--only", choices=["training", "inference"])
    given = parser.parse_args()
    workloads = [w for w in WORKLOADS + NEIGHBOURS + sweep(0) if w.name.startswith(tuple(given.workloads))]
    results = Results(None)
    for name in given.contenders:
        contender = CONTENDERS[name]()
        rows = [workload for workload in workloads if takes(name, workload)]
        for kind, prepare in (("training step", training), (f"{_EVENTS} events, at most 64 batches", inference)):
            if given.only not in (None, prepare.__name__):
                continue
            with ThreadPoolExecutor(8 if name == "jax" else 1) as pool:  # Most of JAX's time goes to its compiler.
                measures = list(pool.map(functools.partial(prepare, contender), rows))
            for workload, measure in zip(rows, measures, strict=True):
                results.add(kind, workload, name, microseconds := measure() * 1e6, "µs")
                print(f"{name}, {kind}, {workload}: {microseconds:.1f} µs", flush=True)
    print(td.architectures()["cuda"].detail, "; ratio = best other contender / tmva_dnn", sep="")
    print(*results.tables(), sep="\n\n")


if __name__ == "__main__":
    main()
