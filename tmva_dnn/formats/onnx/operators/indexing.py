"""Operators that pick or place elements by index."""

from ....errors import ShapeError
from ....graph import Dim, Shape, ops
from ....graph.sizes import product
from ..builder import Builder, fixed
from ..nodes import Node, operator
from ..views import View
from .shapes import without

_REDUCTIONS = ("none", "add", "mul", "max", "min")


def _indices(b: Builder, indices: View) -> View:
    if not indices.dtype.startswith("int"):
        raise ShapeError(f"indices must be integers, not {indices.dtype}")
    return b.cast(indices, "int64")


def _reduction(node: Node) -> str:
    return node.choice("reduction", *_REDUCTIONS).replace("none", "set")


@operator("Gather")
def gather(b: Builder, node: Node, x: View, indices: View) -> View:
    axis, indices = node.axis(x.rank, 0), _indices(b, indices)
    constant = b.known(indices)
    if constant is None or constant.size != 1:
        return b.take(x, axis, indices)
    index = constant.item()
    chosen = b.slice(x, axis, index + x.shape[axis] if isinstance(index, int) and index < 0 else index, 1)
    return b.reshape(chosen, *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@operator("GatherElements")
def gather_elements(b: Builder, node: Node, x: View, indices: View) -> View:
    axis = node.axis(x.rank, 0)
    for other, size in zip(range(x.rank), indices.shape, strict=True):
        x = x if other == axis else b.slice(x, other, 0, size)
    return b.along(axis, ops.Gather, x, _indices(b, indices))


@operator("ScatterElements", "Scatter")
def scatter_elements(b: Builder, node: Node, x: View, indices: View, updates: View) -> View:
    return _scatter(b, x, node.axis(x.rank, 0), _indices(b, indices), updates, _reduction(node))


def _scatter(b: Builder, x: View, axis: int, indices: View, updates: View, kind: str) -> View:
    """Where the indices are shorter than x on another axis, the rest of x stays as it is."""
    for other, (size, used) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis and size != used:
            changed = _scatter(b, b.slice(x, other, 0, used), axis, indices, updates, kind)
            return b.concat([changed, b.slice(x, other, used, size - used)], other)
    return b.along(axis, ops.Scatter, x, indices, updates, kind=kind)


def _flat_index(b: Builder, indices: View, sizes: Shape) -> View:
    """The place in C order that each row of indices names, with the last axis kept."""
    flat = b.filled(0, (*indices.shape[:-1], 1), "int64") if not sizes else None
    for axis, size in enumerate(sizes):
        index = b.slice(_indices(b, indices), indices.rank - 1, axis, 1)
        index = b.each(ops.InRange(f"the indices of {b.label}", -size, size - 1), index)
        index = b.where(b.compare("less", index, 0), b.binary("add", index, b.sizes(size)), index)
        flat = b.binary("add", b.binary("mul", flat, b.sizes(size)), index) if flat else index
    assert flat
    return flat


@operator("GatherND")
def gather_nd(b: Builder, node: Node, x: View, indices: View) -> View:
    shared = node.integer("batch_dims", 0)
    end = shared + fixed(indices.shape[-1])
    flat, outer, inner = _flat_index(b, indices, x.shape[shared:end]), x.shape[:shared], x.shape[end:]
    x = b.reshape(x, *outer, product(x.shape[shared:end]), product(inner))
    flat = b.reshape(flat, *outer, product(indices.shape[shared:-1]), 1)
    return b.reshape(b.along(shared, ops.Gather, x, flat), *indices.shape[:-1], *inner)


@operator("ScatterND")
def scatter_nd(b: Builder, node: Node, x: View, indices: View, updates: View) -> View:
    end = fixed(indices.shape[-1])
    count, inner = product(indices.shape[:-1]), product(x.shape[end:])
    flat = b.expand(b.reshape(_flat_index(b, indices, x.shape[:end]), count, 1), (count, inner))
    rows, updates = b.reshape(x, product(x.shape[:end]), inner), b.reshape(updates, count, inner)
    return b.reshape(_scatter(b, rows, 0, flat, updates, _reduction(node)), *x.shape)


@operator("TopK")
def top(b: Builder, node: Node, x: View, k: View | None = None) -> list[View]:
    node.moot("sorted")  # Unsorted results may come in any order.
    axis = node.axis(x.rank, -1)
    (count,) = node.sizes("k", k) if k else [node.integer("k")]
    indices = b.along(axis, ops.TopK, x, count=count, largest=node.flag("largest", True))
    return [b.along(axis, ops.Gather, x, indices), indices]


@operator("ArgMax", "ArgMin")
def best(b: Builder, node: Node, x: View) -> View:
    axis, from_end = node.axis(x.rank, 0), node.flag("select_last_index")
    last: Dim = x.shape[axis] - 1
    x = b.slice(x, axis, last, last + 1, -1) if from_end else x
    index = b.along(axis, ops.TopK, x, count=1, largest=node.kind == "ArgMax")
    index = b.binary("sub", b.sizes(last), index) if from_end else index
    return index if node.flag("keepdims", True) else without(b, index, [axis])
