"""The generic ops: arithmetic, logic, moves, indexing and sources."""

from typing import Any

import numpy as np

from ....graph import Dim, ops
from ....graph.sizes import product
from ..draft import Draft, Value, exports, integers
from ..files import CODES
from ..operators.elementwise import COMPARISONS


@exports(ops.Dropout, ops.InRange)
def nothing(d: Draft, op: ops.Op, x: Value) -> str:
    """Dropout rests at inference, and a runtime checks indices and lengths itself."""
    return x.name


@exports(ops.Binary)
def binary(d: Draft, op: ops.Binary, a: Value, b: Value) -> str:
    return d.add(op.kind.title(), a, b)


@exports(ops.Reduce)
def reduce(d: Draft, op: ops.Reduce, x: Value) -> str:
    return d.add(f"Reduce{op.kind.title()}", x, integers(*op.axes)) if op.axes else x.name


@exports(ops.Softmax)
def softmax(d: Draft, op: ops.Softmax, x: Value) -> str:
    return d.add("Softmax", x, axis=op.axis)


@exports(ops.MatMul)
def matmul(d: Draft, op: ops.MatMul, a: Value, b: Value) -> str:
    return d.add("MatMul", a, b)


@exports(ops.Compare)
def compare(d: Draft, op: ops.Compare, a: Value, b: Value) -> str:
    return d.add(next(name for name, kind in COMPARISONS.items() if kind == op.kind), a, b)


@exports(ops.Where)
def where(d: Draft, op: ops.Where, condition: Value, a: Value, b: Value) -> str:
    """onnxruntime cannot choose between booleans."""
    if a.dtype == "bool":
        return d.add("Or", d.add("And", condition, a), d.add("And", d.add("Not", condition), b))
    return d.add("Where", condition, a, b)


@exports(ops.Cast)
def cast(d: Draft, op: ops.Cast, x: Value) -> str:
    return d.cast(x, op.dtype)


@exports(ops.Reshape)
def reshape(d: Draft, op: ops.Reshape, x: Value) -> str:
    return x.name if op.shape == x.shape else d.reshape(x, op.shape, x.shape)


@exports(ops.Transpose)
def transpose(d: Draft, op: ops.Transpose, x: Value) -> str:
    return d.transpose(x, *op.order)


@exports(ops.Expand)
def expand(d: Draft, op: ops.Expand, x: Value) -> str:
    return d.expand(x, tuple(1 if old == new else new for old, new in zip(x.shape, op.shape, strict=True)))


@exports(ops.Concat)
def concat(d: Draft, op: ops.Concat, *parts: Value) -> str:
    return d.add("Concat", *parts, axis=op.axis)


@exports(ops.Slice)
def slices(d: Draft, op: ops.Slice, x: Value) -> str:
    """Going backwards, the end is counted from the back, since -1 would mean the last element."""
    end = op.start + (op.count - 1) * op.step + (1 if op.step > 0 else -1 - x.shape[op.axis])
    span = (op.start, end, op.axis, op.step) if op.count != 0 else (0, 0, op.axis, 1)
    return d.add("Slice", x, *(d.sizes([size]) for size in span))


@exports(ops.Gather)
def gather(d: Draft, op: ops.Gather, x: Value, indices: Value) -> str:
    """GatherElements does not broadcast. An x that would have to be repeated is read as a flat table instead."""
    shape, size = op.infer(x.tensor, indices.tensor).shape, x.shape[op.axis]
    others = [axis for axis in range(len(shape)) if axis != op.axis]
    if all(x.shape[axis] == shape[axis] for axis in others):
        return d.add("GatherElements", x, indices if indices.shape == shape else d.expand(indices, shape), axis=op.axis)

    def scaled(index: str, axis: int) -> str:
        return d.add("Mul", index, d.scalar(product(x.shape[axis + 1 :])))

    negative = d.add("Less", indices, d.scalar(0))
    places = scaled(d.add("Where", negative, d.add("Add", indices, d.scalar(size)), indices), op.axis)
    for axis in others:
        if x.shape[axis] != 1:
            column: tuple[Dim, ...] = (x.shape[axis], *(1,) * (len(shape) - axis - 1))
            places = d.add("Add", places, scaled(d.reshape(d.numbers(x.shape[axis]), column), axis))
    return d.add("Gather", d.add("Reshape", x, integers(-1)), places, axis=0)


@exports(ops.Scatter)
def scatter(d: Draft, op: ops.Scatter, *inputs: Value) -> str:
    return d.add("ScatterElements", *inputs, axis=op.axis, reduction=op.kind.replace("set", "none"))


@exports(ops.TopK)
def top(d: Draft, op: ops.TopK, x: Value) -> str:
    return d.add_all("TopK", 2, x, d.sizes([op.count]), axis=op.axis, largest=int(op.largest))[1]


@exports(ops.Range)
def numbers(d: Draft, op: ops.Range, count: Value | None = None) -> str:
    if count:
        d.open_sizes[str(op.count)] = d.unsqueeze(count, 0)
    return d.sizes([op.start]) if op.count == 1 else d.numbers(op.count, op.start)


@exports(ops.Random)
def random(d: Draft, op: ops.Random) -> str:
    attributes: dict[str, Any] = {"dtype": CODES[op.dtype], "seed": None if op.seed is None else float(op.seed)}
    like = d.expand(np.zeros((), op.dtype), op.shape)
    if op.kind == "normal":
        return d.add("RandomNormalLike", like, mean=op.shift, scale=op.scale, **attributes)
    return d.add("RandomUniformLike", like, low=op.shift, high=op.shift + op.scale, **attributes)
