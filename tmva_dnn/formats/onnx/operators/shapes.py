"""Operators that read shapes, or move elements without looking at them."""

import numpy as np

from ....errors import ShapeError
from ....graph import Dim, Size
from ....graph.sizes import product, sign
from ..builder import Builder, fixed
from ..folding import NotYetKnown
from ..nodes import Node, axes, operator
from ..views import View

_ENDLESS = (1 << 31) - 1
"""Files write "to the end" as the largest int32 or int64."""


@operator("Shape")
def shape(b: Builder, node: Node, x: View) -> View:
    return b.sizes(x.shape[node.integer("start", 0) : node.integer("end", None)])


@operator("Size")
def size(b: Builder, node: Node, x: View) -> View:
    return b.sizes(product(x.shape))


@operator("Reshape")
def reshape(b: Builder, node: Node, x: View, shape: View) -> View:
    sizes = node.sizes("shape", shape)
    if not node.flag("allowzero"):
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if -1 in sizes:
        sizes[sizes.index(-1)] = b.divided(product(x.shape), -product(sizes))
    return b.reshape(x, *sizes)


@operator("Flatten")
def flatten(b: Builder, node: Node, x: View) -> View:
    axis = node.integer("axis", 1)
    if abs(axis) > x.rank:
        raise ShapeError(f"there is no axis {axis} in the shape {x.shape}")
    return b.reshape(x, product(x.shape[:axis]), product(x.shape[axis:]))


@operator("Squeeze")
def squeeze(b: Builder, node: Node, x: View, which: View | None = None) -> View:
    """Without axes, an open size stays even in a call where it is 1, so that the rank does not depend on the call."""
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    return without(b, x, axes(node.sizes("axes", which, ones), x.rank))


def without(b: Builder, x: View, dropped: list[int]) -> View:
    return b.reshape(x, *(size for axis, size in enumerate(x.shape) if axis not in dropped))


@operator("Unsqueeze")
def unsqueeze(b: Builder, node: Node, x: View, which: View | None = None) -> View:
    added, sizes = node.sizes("axes", which), list(x.shape)
    for axis in sorted(axes(added, x.rank + len(added))):
        sizes.insert(axis, 1)
    return b.reshape(x, *sizes)


@operator("Transpose")
def transpose(b: Builder, node: Node, x: View) -> View:
    return b.transpose(x, *node.integers("perm", range(x.rank)[::-1]))


@operator("Concat")
def concat(b: Builder, node: Node, *parts: View) -> View:
    return b.concat(parts, node.axis(parts[0].rank))


@operator("Split")
def split(b: Builder, node: Node, x: View, given: View | None = None) -> list[View]:
    axis, count = node.axis(x.rank, 0), len(node.outputs)
    size, sizes = x.shape[axis], node.sizes("split", given, None)
    node.only("num_outputs", count)
    if sizes is None:
        each = b.divided(size, count) if isinstance(size, Size) else -(-size // count)
        sizes = [*[each] * (count - 1), size - each * (count - 1)]
    if len(sizes) != count or sum(sizes) != size:
        problem = NotYetKnown if isinstance(size - sum(sizes), Size) else ShapeError
        raise problem(f"cannot split {size} elements into {count} parts of the sizes {sizes}")
    starts = np.cumsum(np.array([0, *sizes[:-1]], object))
    return [b.slice(x, axis, start, length) for start, length in zip(starts, sizes, strict=True)]


@operator("Slice")
def slices(
    b: Builder,
    node: Node,
    x: View,
    starts: View | None = None,
    ends: View | None = None,
    which: View | None = None,
    steps: View | None = None,
) -> View:
    first, last = node.sizes("starts", starts), node.sizes("ends", ends)
    chosen = axes(node.sizes("axes", which, range(len(first))), x.rank)
    for axis, start, end, step in zip(chosen, first, last, node.sizes("steps", steps, [1] * len(first)), strict=True):
        x = b.slice(x, axis, *_span(x.shape[axis], start, end, fixed(step)))
    return x


def _span(size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim, int]:
    """The start, count and step. With open sizes, a slice that would have to be cut short is an error in that call."""
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        kept = range(size)[max(start, -size) if size else 0 : end : step]
        return (kept.start, len(kept), step if len(kept) > 1 else 1) if kept else (0, 0, 1)
    if abs(step) != 1:
        raise NotYetKnown(f"it takes steps of {step} through {size} elements")
    lowest = min(step, 0)
    begin, stop = (_position(size, index, lowest) for index in (start, end))
    count = (stop - begin) * step
    if isinstance(size, Size) and isinstance(count, int) and count > 1 and isinstance(start + end, int):
        raise NotYetKnown(f"it takes at most {count} of {size} elements")
    return (0, 0, 1) if sign(count - 1) == -1 else (begin, count, step)


def _position(size: Dim, index: Dim, lowest: int) -> Dim:
    if isinstance(index, Size):
        return index + size if sign(index - 1) == -1 else index
    if abs(index) >= _ENDLESS or (isinstance(size, int) and not -size <= index < size):
        return size + lowest if index > 0 else lowest
    return index + size if index < 0 else index


@operator("Expand")
def expand(b: Builder, node: Node, x: View, shape: View) -> View:
    return b.expand(x, tuple(node.sizes("shape", shape)))


@operator("Tile")
def tile(b: Builder, node: Node, x: View, repeats: View) -> View:
    for axis, count in zip(range(x.rank), node.sizes("repeats", repeats), strict=True):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        x = b.expand(b.reshape(x, *before, 1, size, *after), (*before, count, size, *after))
        x = b.reshape(x, *before, count * size, *after)
    return x


@operator("Pad")
def pad(
    b: Builder, node: Node, x: View, pads: View | None = None, value: View | None = None, which: View | None = None
) -> View:
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    chosen, amounts = axes(node.sizes("axes", which, range(x.rank)), x.rank), node.sizes("pads", pads)
    value = b.reshape(value) if value else b.literal(node.number("value", 0), x.dtype)
    for axis, before, after in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        if mode == "constant" or before == after == 0:
            x = b.pad(x, axis, before, after, value)
            continue
        before, after = fixed(before), fixed(after)
        x = b.pad(x, axis, min(before, 0), min(after, 0), value)
        size, added = fixed(x.shape[axis]), (max(before, 0), max(after, 0))
        b.spend(8 * (size + sum(added)))
        x = b.take(x, axis, b.literal(np.pad(np.arange(size), added, mode), "int64"))  # type: ignore[call-overload]
    return x
