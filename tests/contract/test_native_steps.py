"""Shapes for which `cpu` has loops of its own: broadcasting, reductions in stages, planes and volumes."""

from dataclasses import replace

import numpy as np
import pytest

from tmva_dnn.graph import Window, ops

from . import test_ops
from .dense_cases import alone, batch_norm, binary_case, label
from .image_cases import SAME, conv, conv_case, pool_case
from .sketch import Case, Run, Sketch
from .targets import CPU_TARGETS


def _with_nan(x):
    return np.where(x > 2.5, np.nan, x)


def _cases():
    for kind in ("add", "sub", "mul", "div"):
        for other in ([3, 1, 1], [1, 1, 4, 1], (1, 4, 1)):
            yield binary_case(kind, (3, 4, 5), other, swap=kind == "sub")
        fixed = binary_case(kind, (3, 4, 5), [4, 1])
        yield replace(fixed, name=f"{fixed}-fixed", events=67, fixed=True)
    for kind in ("mean", "max", "prod"):
        for axes in ((0, 2, 3), (1, 3), (0, 3)):
            yield alone(f"{kind}-{label(*axes)}", ops.Reduce(kind, axes), (3, 1, 4), 9, trains=kind == "mean")
    for kind in ("max", "min"):
        for size in (1, 3, 16, 21, 50):
            yield alone(f"{kind}-lines-{size}", ops.Reduce(kind, (2,)), (19, size), 3, _with_nan, trains=False)
    yield alone("sum-of-short-rows", ops.Reduce("sum", (1,)), (75, 3))
    for columns in (3, 7):
        yield alone(f"sum-along-{columns}-columns", ops.Reduce("sum", (2,)), (41, columns))
    for columns in (2, 3, 4):
        yield alone(f"columns-{columns}", ops.Transpose((0, 2, 1)), (37, columns))
    for axis in (1, 2):
        yield alone(f"softmax-planes-{axis}", ops.Softmax(axis), (3, 5, 19), 4, lambda x: 30 * x)
        yield Case(f"norm-planes-{axis}", lambda s, axis=axis: batch_norm(s, s.input((3, 5, 19)), axis))
    across = alone("softmax-across-events", ops.Softmax(0), (37,), 21)
    yield replace(across, fixed=True)
    yield pool_case("average", (5, 3, 7), (Window(3), Window(7)))
    yield from _volumes()


def _volumes():
    odd = Window(3, 2, 1, 2, 1), Window(2, 1, 2, 1, 1), Window(3, 2, 1, 0, 2)
    for windows in ((SAME,) * 3, (Window(1), SAME, SAME), (SAME, Window(1), SAME), odd):
        yield conv_case(3, (1, 4, 5, 6), 7, windows, "relu")
        yield conv_case(2, (34, 5, 4, 5), 18, windows, groups=2)
        yield conv_case(2, (5, 4, 5, 6), 5, windows, groups=5)
        yield pool_case("max", (3, 5, 5, 6), windows)
        yield pool_case("average", (17, 5, 5, 6), windows, count_padding=windows is odd)
    yield conv_case(2, (64, 6, 6, 8), 64, (SAME, Window(1), SAME))
    halve = ops.Pool("max", (Window(2, 2),) * 3)
    yield Case("volume-pooled", lambda s: s.add(halve, conv(s, s.input((2, 4, 5, 6)), 9, (SAME,) * 3, "tanh")))


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize("case", list(_cases()), ids=str)
def test_right_and_without_numpy(case, target):
    test_ops.test_inference(case, target)
    if case.trains:
        test_ops.test_training(case, target)
    sketch = Sketch(case, "float32", training=case.trains)
    run = Run(sketch, target.backend(target.variants[0]), sketch.data + sketch.weights if case.trains else ())
    assert "numpy" not in str(run.passes.explain())
