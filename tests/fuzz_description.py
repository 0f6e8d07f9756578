"""Changes a model file's description at random. Each result must predict, or raise one of the library's own errors.

python -m tests.fuzz_description FILE ROUNDS SEED    prints how many of the changed files still predicted, or one
example of each failure.
"""

import copy
import json
import random
import resource
import signal
import sys
import tempfile
import traceback
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tmva_dnn as td

_ODD = (None, True, 0, -1, 1, 3, 2.5, 10**5, 10**10, 10**30, float("nan"), "", "x", "object", [], [[]], {"items": {}})
_MOST_BYTES, _MOST_SECONDS = 4 << 30, 10


def places(data):
    """Each container with each of its keys."""
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


def change(header, chooser):
    found = list(places(header["content"])) or [(header, "content")]
    numbers = [(container, key) for container, key in found if type(container[key]) in (int, bool)]
    container, key = chooser.choice(chooser.choice((found, numbers or found)))
    before, way = container[key], chooser.random()
    if way < 0.1:
        del container[key]
        return f"{key!r} = {before!r:.200} removed"
    if type(before) is int and way < 0.5:
        container[key] += chooser.choice((-2, -1, 1, 2, 16))
        return f"{key!r} = {before} changed to {container[key]} in {container!r:.200}"
    alike = [other[name] for other, name in found if type(other[name]) is type(before)]
    container[key] = copy.deepcopy(chooser.choice(alike if way < 0.4 else _ODD))
    return f"{key!r} = {before!r:.200} changed to {container[key]!r:.200} in {container!r:.200}"


def outcome(path):
    """True if the file predicts, False if it is refused, or where and how it fails. A timer ends a slow process."""
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_SECONDS)
    refusal = td.FormatError
    try:
        model, refusal = td.load(path), td.Error
        graph = model.graph()
        model.run({name: np.ones(_sized(graph.types[name]), graph.types[name].dtype) for name in graph.inputs})
    except refusal:
        return False
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        return f"{where.filename}:{where.lineno}: {type(error).__name__}"
    return True


def _sized(tensor):
    return [size if isinstance(size, int) else 3 for size in tensor.shape]


def main(source, rounds, seed):
    with np.load(source) as stored:
        arrays = dict(stored)
    text, chooser, survivors, failures = arrays.pop("description").tobytes(), random.Random(seed), 0, {}
    worker = ProcessPoolExecutor(1)
    assert worker.submit(outcome, source).result() is True
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "changed.npz"
        for number in range(rounds):
            header = json.loads(text)
            what = "; ".join(change(header, chooser) for _ in range(chooser.choice((1, 1, 2))))
            np.savez(path, description=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            try:
                result = worker.submit(outcome, path).result()
            except BrokenProcessPool:
                worker, result = ProcessPoolExecutor(1), f"round {number} crashed or took too long"
            if isinstance(result, str):
                failures.setdefault(result, what)
            survivors += result is True
    worker.shutdown()
    if failures:
        sys.exit("\n".join(f"{failure} after {what}" for failure, what in failures.items()))
    print(survivors)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
