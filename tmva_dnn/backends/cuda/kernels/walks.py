"""Launches of strided.cu, for any kernel that moves or reduces a tensor."""

import math
from collections.abc import Sequence
from typing import Any

from ....graph import FLOATS, ops
from .. import sources
from ..arrays import dense
from ..commands import THREADS, Launch, Ref, Shape
from .base import Family, Settings, function_literal

MOST_AXES = 8
_TURNED_TILE = 1024
_FULL_PROCESSOR = 2048
Strides = Sequence[int]


def stretched(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """The strides of a contiguous operand that is broadcast to `rank` axes."""
    return (0,) * (rank - len(shape)) + tuple(
        stride * (size != 1) for size, stride in zip(shape, dense(shape), strict=True)
    )


def walk(shape: Sequence[int], *operands: Strides, prefix: str = "") -> dict[str, Any]:
    """The fields of a Walk, with axes merged where every operand allows it."""
    axes: list[list[int]] = []
    for size, *strides in reversed([axis for axis in zip(shape, *operands, strict=True) if axis[0] != 1]):
        if axes and all(outer == inner * axes[-1][0] for outer, inner in zip(strides, axes[-1][1:], strict=True)):
            axes[-1][0] *= size
        else:
            axes.append([size, *strides])
    columns = zip(("sizes", "a_strides", "b_strides", "c_strides"), zip(*axes, strict=True), strict=False)
    return {prefix + name: value for name, value in (("count", math.prod(shape)), ("rank", len(axes)), *columns)}


def strided(family: Family, name: str, threads: int, result: str | None = None, /, **arguments: Any) -> Launch:
    total = "double" if family.dtype in FLOATS else "unsigned long long" if family.dtype == "uint64" else "long long"
    settings = {"RESULT": sources.C_TYPES[result or family.dtype], "TOTAL": total}
    return family.each("strided", name, threads, settings, **arguments)


def copy(
    family: Family,
    shape: Sequence[int],
    a: Ref,
    a_strides: Strides | None,
    b: Ref,
    b_strides: Strides | None = None,
    result: str | None = None,
) -> Launch:
    """b = a. Strides that are None are those of C order."""
    whole = dense(tuple(shape))
    return strided(
        family, "copy", math.prod(shape), result, a=a, b=b, **walk(shape, a_strides or whole, b_strides or whole)
    )


def transpose(family: Family, shape: tuple[int, ...], order: Sequence[int], a: Ref, b: Ref) -> Launch:
    if matrices := as_matrices(family, shape, order):
        return turn(family, matrices, a, {"out": b})
    strides = dense(shape)
    return copy(family, [shape[axis] for axis in order], a, [strides[axis] for axis in order], b)


def as_matrices(family: Family, shape: tuple[int, ...], order: Sequence[int]) -> tuple[int, int, int] | None:
    """The count, rows and columns, if the order only turns matrices that are large enough for `turn` to pay."""
    first = next((place for place, axis in enumerate(order) if place != axis), 0)
    split = order[first] if order else 0
    sizes = math.prod(shape[:first]), math.prod(shape[first:split]), math.prod(shape[split:])
    turns = list(order) == [*range(first), *range(split, len(shape)), *range(first, split)]
    large = min(sizes[1:]) > 1 and 2 * math.prod(sizes[1:]) >= _TURNED_TILE
    return sizes if turns and large and family.dtype in FLOATS else None


def turn(family: Family, matrices: Sequence[int], a: Ref, ending: Settings) -> Launch:
    """Transpose each of so many matrices with so many rows and columns, and apply an ending."""
    count, columns, rows = matrices
    narrow = next((size for size in (4, 16) if min(rows, columns) <= size), 32)
    high, wide = (narrow, _TURNED_TILE // narrow)[:: 1 if rows < columns else -1]
    fields = {**ending, "z": a, "rows": rows, "columns": columns, "out_stride": columns}
    settings = {"HIGH": high, "WIDE": wide, "FUNCTION": function_literal(fields.pop("function", ops.IDENTITY))}
    return family.launch(
        "turning", "turn", Shape((count * -(-rows // high) * -(-columns // wide),)), settings, **fields
    )


def fill(family: Family, y: Ref, count: int, value: float = 0) -> Launch:
    return strided(family, "fill", count, y=y, count=count, value=value)


def combine(
    family: Family, kind: str, shape: tuple[int, ...], y: Ref, *operands: tuple[Ref, tuple[int, ...]]
) -> Launch:
    """y = a (kind) b, for two operands with their shapes."""
    (a, _), (b, _) = operands
    fields = walk(shape, *(stretched(own, len(shape)) for _, own in operands))
    return strided(family, "combine", math.prod(shape), a=a, b=b, y=y, kind=arithmetic(kind), **fields)


def reduce(
    family: Family, kind: str, shape: tuple[int, ...], axes: Sequence[int], a: Ref, y: Ref, divisor: float = 1
) -> Launch:
    """`kind` is that of a Binary."""
    strides, kept = dense(shape), [axis for axis in range(len(shape)) if axis not in axes]
    outer = walk([shape[axis] for axis in kept], [strides[axis] for axis in kept])
    inner = walk([shape[axis] for axis in axes], [strides[axis] for axis in axes], prefix="inner_")
    apart, count = inner.get("inner_a_strides", (1,))[0] != 1, inner["inner_count"]
    filling = min(_FULL_PROCESSOR * family.backend.device.processors // max(outer["count"], 1), count // 4)
    lanes = min(filling, THREADS // 8) if apart else min(max(filling, min(count // 4, 32)), THREADS)
    lanes = 1 << max(lanes.bit_length() - 1, 0)
    arguments = {"a": a, "y": y, "divisor": divisor, "kind": arithmetic(kind), "lanes": lanes, "apart": apart}
    return strided(family, "reduce", outer["count"] * lanes, **arguments, **outer, **inner)


def arithmetic(kind: str) -> int:
    return sources.member("strided", "Arithmetic", kind)
