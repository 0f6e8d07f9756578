"""Checks each contender against float64, times it, and prints the tables."""

import argparse
import functools
import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tmva_dnn as td

from ..results import US, Results
from ..workloads import NEIGHBOURS, WORKLOADS
from .contenders import Jax, Ours, PyTorch

CONTENDERS = {
    US: lambda: Ours("cuda"),
    "pytorch": PyTorch,
    "pytorch_nhwc": lambda: PyTorch(channels_last=True),
    "jax": Jax,
    "ours_on_cudnn": lambda: Ours("cudnn"),
}
_EVENTS = 4096
_EPOCH_STEPS, _SAMPLE_BYTES = 500, 1 << 28
_ROUND_SECONDS = 0.03


@functools.cache
def sample(workload):
    """One batch many times over, so that every order of it has nearly the same loss; and that loss in float64."""
    x, y = workload.events(workload.batch), workload.labels(workload.batch)
    steps, p = min(_EPOCH_STEPS, _SAMPLE_BYTES // x.nbytes), workload.expected(x)[:, 0]
    return np.concatenate([x] * steps), np.tile(y, steps), -np.log(np.where(y, p, 1 - p)).mean()


@functools.cache
def events(workload):
    x = np.resize(workload.events(251), (_EVENTS, *workload.shape))
    return x, workload.expected(x[::500])


def training(contender, workload):
    """Warm up, check that the loss falls, and return a function that gives the seconds of a step."""
    x, y, first_loss = sample(workload)
    train = contender.trainer(workload, x, y, workload.batch)

    def measure():
        seconds, loss = train(4)
        assert 0 <= loss < first_loss, (workload, contender, loss, first_loss)
        return statistics.median(seconds[1:]) / (len(x) // workload.batch)

    train(1)
    return measure


def inference(contender, workload):
    """Calls are queued one after the other, as a pipeline does it, and only the last is waited for."""
    x, expected = events(workload)
    predict, fetch = contender.predictor(workload, x)
    np.testing.assert_allclose(fetch(predict())[::500], expected, rtol=0, atol=1e-5)

    def seconds(calls):
        start = time.perf_counter()
        for _ in range(calls):
            y = predict()
        fetch(y)
        return (time.perf_counter() - start) / calls

    def measure():
        calls = math.ceil(_ROUND_SECONDS / seconds(3))
        return statistics.median(seconds(calls) for _ in range(5))

    return measure


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS)[:4])
    parser.add_argument(
        "--workloads", nargs="+", default=list(map(str, WORKLOADS)), help="names, or 'near' for the neighbours"
    )
    given = parser.parse_args()
    workloads = [w for w in WORKLOADS + NEIGHBOURS if w.name.startswith(tuple(given.workloads))]
    results = Results(None)
    for name in given.contenders:
        contender = CONTENDERS[name]()
        rows = [workload for workload in workloads if workload.images or name != "pytorch_nhwc"]
        for kind, prepare in (("training step", training), (f"{_EVENTS} events", inference)):
            with ThreadPoolExecutor(8 if name == "jax" else 1) as pool:  # Most of JAX's time goes to its compiler.
                measures = list(pool.map(functools.partial(prepare, contender), rows))
            for workload, measure in zip(rows, measures, strict=True):
                results.add(kind, workload, name, microseconds := measure() * 1e6, "µs")
                print(f"{name}, {kind}, {workload}: {microseconds:.1f} µs", flush=True)
    print(td.architectures()["cuda"].detail, "; ratio = best other contender / tmva_dnn", sep="")
    print(*results.tables(), sep="\n\n")


if __name__ == "__main__":
    main()
