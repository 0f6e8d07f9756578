"""Cases for the ops that only imported models use, and for integers and booleans. None of them is trained through."""

import functools

import numpy as np

from tmva_dnn.graph import EVENTS, ops

from .dense_cases import label
from .sketch import Case

_case = functools.partial(Case, trains=False, keeps_nan=False)


def _operand(s, name, shape, dtype):
    """Values with many ties and no zero. A shape given as a list is shared by all events."""
    whole = tuple(shape) if isinstance(shape, list) else (s.events, *shape)
    values = s.random.choice([-7, -3, -2, -1, 1, 2, 3, 8], whole)
    values = values > 0 if dtype == "bool" else values.astype(dtype or s.dtype)
    if dtype is None:
        values = values * np.where(s.random.random(whole) < 0.5, 1, s.positive(whole)).astype(np.float32)
        values = values.astype(np.float32).astype(s.dtype)
    return s.graph.array(name, values) if isinstance(shape, list) else s.given(name, values)


def _generic(name, op, *shapes, dtype=None):
    def draw(s):
        return s.add(op, *(_operand(s, f"x{i}", shape, dtype) for i, shape in enumerate(shapes)))

    return _case("-".join([name, *(label(*shape) or "scalar" for shape in shapes), dtype or "float"]), draw)


def _moving_cases():
    for dtype in (None, "int64", "int32", "bool"):
        yield _generic("slice-last", ops.Slice(2, 1, 17), (3, 20), dtype=dtype)
        yield _generic("expand", ops.Expand((EVENTS, 3, 17)), (3, 1), dtype=dtype)
        yield _generic("transpose", ops.Transpose((0, 2, 1)), (3, 5), dtype=dtype)
        yield _generic("concat", ops.Concat(1), (3,), (18,), dtype=dtype)
    yield _generic("slice-backwards", ops.Slice(1, 8, 3, -3), (9, 5))
    yield _generic("slice-strided", ops.Slice(1, 1, 4, 2), (9,))
    yield _generic("slice-events", ops.Slice(0, 2, 3), (5,))
    yield _generic("slice-empty", ops.Slice(1, 0, 0), (5,))
    yield _generic("transpose", ops.Transpose((0, 5, 2, 4, 1, 6, 3)), (2, 3, 1, 4, 2, 3))
    yield _generic("topk", ops.TopK(1, 4), (19,))
    yield _generic("topk-smallest", ops.TopK(1, 1, largest=False), (5, 3))
    yield _generic("topk-smallest", ops.TopK(2, 3, largest=False), (2, 7))
    yield _generic("topk-all", ops.TopK(1, 64), (64,))

    def among_nans(s):
        x = s.given("x", s.random.choice([np.nan, -np.inf, np.inf, 0, 1], (s.events, 11)).astype(s.dtype))
        return [s.add(ops.TopK(1, 8, largest), x) for largest in (True, False)]

    def reduced_transposes(s):
        moved = s.add(ops.Transpose((0, 3, 1, 2)), s.input((4, 5, 19)))
        return [s.add(ops.Reduce("mean", axes), moved) for axes in ((1,), (3,), (2, 3), (1, 2))]

    def constants_behind_a_transpose(s):
        moved = s.add(ops.Transpose((0, 3, 1, 2)), s.input((4, 5, 19)))
        scaled = s.add(ops.Binary("sub"), _operand(s, "channels", [19, 1, 5], None), moved)
        wider = s.add(ops.Binary("mul"), s.add(ops.Reduce("sum", (3,)), scaled), _operand(s, "row", [3], None))
        return s.add(ops.Transpose((0, 2, 3, 1)), s.add(ops.Binary("max"), scaled, s.constant("floor", 0.5))), wider

    yield _case("transpose-constants", constants_behind_a_transpose)
    yield _case("topk-nan", among_nans)
    yield _case("transpose-reduced", reduced_transposes)

    def token(s):
        x = s.input((2, 5))
        return s.add(ops.Concat(1), s.add(ops.Expand((EVENTS, 1, 5)), _operand(s, "token", [1, 1, 5], None)), x)

    yield _case("expand-constant", token)


def _indexing_cases():
    def gather(axis, shape, picks):
        def draw(s):
            x = _operand(s, "x", shape, None)
            size = s.graph.types[x].shape[axis]
            return s.add(ops.Gather(axis), x, s.given("indices", s.random.integers(-size, size, (s.events, *picks))))

        return _case(f"gather-axis{axis}-{label(*shape)}-{label(*picks)}", draw)

    def scatter(kind):
        def draw(s):
            x, indices = s.input((6, 3)), s.given("indices", s.random.integers(-6, 6, (s.events, 4, 3)))
            return s.add(ops.Scatter(1, kind), x, indices, s.input((4, 3), "updates"))

        return _case(f"scatter-{kind}", draw)

    yield gather(1, (9,), (20,))
    yield gather(1, (6, 17), (4, 1))
    yield gather(2, (3, 5), (3, 2))
    yield gather(1, [1, 11, 18], (4, 1))
    yield from map(scatter, ("set", "add", "max"))


def _computing_cases():
    for kind in ("equal", "less", "less_equal"):
        yield _generic(f"compare-{kind}", ops.Compare(kind), (3, 19), (1, 19))
        yield _generic(f"compare-{kind}", ops.Compare(kind), (5,), [], dtype="int64")
    for kind in ("add", "sub", "mul", "div", "max", "min"):
        yield _generic(f"binary-{kind}", ops.Binary(kind), (3, 9), (3, 1), dtype="int64")
    yield _generic("binary-mul", ops.Binary("mul"), (2, 1, 3, 1, 2), (1, 3, 3, 4, 1))
    yield _generic("binary-add", ops.Binary("add"), (), ())
    yield _generic("binary-min", ops.Binary("min"), (19,), (19,), dtype="bool")
    for kind, dtype in (("sum", "int64"), ("max", "int32"), ("max", "bool"), ("mean", None)):
        yield _generic(f"reduce-{kind}", ops.Reduce(kind, (1, 3)), (3, 2, 5), dtype=dtype)
    for source, result in ((None, "int64"), (None, "int32"), (None, "bool"), ("int64", "int32"), ("bool", "int64")):
        yield _generic(f"cast-to_{result}", ops.Cast(result), (19,), dtype=source)
    for source in ("int64", "int32", "bool"):
        yield _case(f"cast-from_{source}", lambda s, t=source: s.add(ops.Cast(s.dtype), _operand(s, "x", (19,), t)))
    for a, b in (((3, 5), (5, 4)), ((2, 17, 33), (2, 33, 18)), ((2, 1, 4, 3), (1, 3, 3, 1)), ((4, 9), [1, 9, 20])):
        yield _generic("matmul", ops.MatMul(), a, b)

    def where(s):
        condition = _operand(s, "condition", (3, 1), "bool")
        return s.add(ops.Where(), condition, s.input((3, 17)), s.constant("other", -np.inf))

    yield _case("where", where)


CASES = [*_moving_cases(), *_indexing_cases(), *_computing_cases()]
