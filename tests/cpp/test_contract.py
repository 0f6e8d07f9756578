"""The contract's cases as compiled C++.

Each case runs in one of the builds below. With TMVA_DNN_EXHAUSTIVE=1 every case runs in all of them.
"""

import functools
import os

import pytest

from tmva_dnn.errors import UnsupportedError
from tmva_dnn.formats import cpp
from tmva_dnn.graph import ops

from ..contract.cases import CASES
from ..contract.sketch import Sketch
from ..contract.targets import assert_close
from ..contract.test_ops import expected_inference
from .building import Batch, fixed_events, vector_flags

INFERENCE = [case for case in CASES if not case.name.startswith("loss")]

# The compiler, the instruction set, the element type, and whether weights are constants. clang++ is twice as quick.
BUILDS = [
    ("clang++", "avx512", "float32", True),
    ("clang++", "avx2", "float32", True),
    ("clang++", "baseline", "float32", True),
    ("clang++", "avx512", "float64", True),
    ("clang++", "baseline", "float32", False),
    ("clang++", "avx2", "float64", False),
    ("g++", "avx512", "float32", True),
]


def check_cases(folder, cases, compiler, flags, dtype="float32", packed=True, runner=()):
    """All events at once, and then the last alone."""
    batch, expected = Batch(folder), {}
    for case in cases:
        sketch = Sketch(case, dtype, packed=packed)
        graph = sketch.graph
        name = batch.export(functools.partial(cpp.write, graph), weights="file")
        for rows in (slice(None), slice(-1, None)) if graph.eventwise else (slice(None),):
            inputs = [sketch.values[x][rows] if graph.types[x].per_event else sketch.values[x] for x in graph.inputs]
            wanted = expected[case, rows.start] = {
                key: y[rows] if graph.eventwise else y for key, y in expected_inference(case).items()
            }
            like = [
                y.astype(graph.types[output].dtype) for y, output in zip(wanted.values(), graph.outputs, strict=True)
            ]
            batch.call(
                (case, rows.start),
                name,
                inputs,
                [len(like[0]) if graph.eventwise else fixed_events(inputs + like)],
                like,
            )
    for (case, first), result in batch.run(compiler, *flags, runner=runner).items():
        assert not result.trouble, case
        results = dict(zip(expected[case, first], result.outputs, strict=True))
        assert_close(results, expected[case, first], f"{case}, from event {first or 0}", **case.close())


@pytest.mark.parametrize("number", range(len(BUILDS)), ids=["-".join(map(str, build)) for build in BUILDS])
def test_cases(number, tmp_path):
    compiler, vectors, dtype, packed = BUILDS[number]
    cases = INFERENCE if os.environ.get("TMVA_DNN_EXHAUSTIVE") else INFERENCE[number :: len(BUILDS)]
    check_cases(tmp_path, cases, compiler, vector_flags(vectors), dtype, packed)


def test_every_op_of_a_model_has_a_writer(tmp_path):
    """A Deferred is replaced by its graph, and only training has a Loss."""
    kinds = {kind for kind in vars(ops).values() if isinstance(kind, type) and issubclass(kind, ops.Op)}
    assert kinds - cpp.program.WRITERS.keys() == {ops.Op, ops.Affine, ops.Deferred, ops.Loss, ops.Dropout}
    loss = next(case for case in CASES if case not in INFERENCE)
    with pytest.raises(UnsupportedError, match="loss: Loss has no C"):
        cpp.write(Sketch(loss, "float32").graph, tmp_path / "loss.hpp")
