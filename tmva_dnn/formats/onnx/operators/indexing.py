"""Operators that pick or place elements by index."""

from ....errors import ShapeError
from ....graph import EVENTS, FLOATS, Dim, Shape, ops
from ....graph.sizes import has_events, product, quotient
from ..builder import Builder, fixed
from ..nodes import Node, operator
from ..views import View
from .shapes import without

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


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
    if constant is None and axis == 0 and (rows := _own_rows_of_flat(b, x, indices)):
        return rows
    if constant is None or constant.size != 1:
        return b.take(x, axis, indices)
    index = constant.item()
    chosen = b.slice(x, axis, index + x.shape[axis] if isinstance(index, int) and index < 0 else index, 1)
    return b.reshape(chosen, *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def _is_event_numbers(b: Builder, name: str | None) -> bool:
    node = b.origin(name)
    return node is not None and node.op == ops.Range(EVENTS)


def _is_size(b: Builder, name: str | None, size: Dim) -> bool:
    node, constant = b.origin(name), b.graph.constant(name)
    return node.op == ops.Range(1, size) if node else constant is not None and constant.ravel().tolist() == [size]


def _own_rows_of_flat(b: Builder, x: View, indices: View) -> View | None:
    """PyTorch's x[arange(events), i], which one exporter writes as flat x[i + arange(events) * steps].

    Read as it was meant, it keeps the events independent.
    """
    total, steps = b.origin(indices.name), quotient(x.shape[0], EVENTS)
    if indices.shape != (EVENTS,) or not total or total.op != ops.Binary("add") or not steps or has_events((steps,)):
        return None
    own, offsets = total.inputs[0], b.origin(total.inputs[1])
    if not offsets or offsets.op != ops.Binary("mul") or b.view(str(own)).shape != (EVENTS,):
        return None
    if not _is_event_numbers(b, offsets.inputs[0]) or not _is_size(b, offsets.inputs[1], steps):
        return None
    rows, places = b.reshape(x, EVENTS, steps, product(x.shape[1:])), b.reshape(b.view(str(own)), EVENTS, 1, 1)
    return b.reshape(b.along(1, ops.Gather, rows, places), EVENTS, *x.shape[1:])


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
    if kind != "mean":
        return b.along(axis, ops.Scatter, x, indices, updates, kind=kind)
    wide = x.dtype if x.dtype in FLOATS else "int64"
    total = _scatter(b, b.cast(x, wide), axis, indices, b.cast(updates, wide), "add")
    count = _scatter(b, b.filled(1, x.shape, wide), axis, indices, b.filled(1, updates.shape, wide), "add")
    mean = b.binary("div", total, count)
    if wide not in FLOATS:
        mean = b.binary("sub", mean, b.cast(b.compare("less", total, b.binary("mul", mean, count)), wide))
    return b.cast(mean, x.dtype)


def _flat_index(b: Builder, indices: View, sizes: Shape) -> View:
    """The place in C order that each row of indices names, with the last axis kept."""
    if len(sizes) == 1:
        return _indices(b, indices)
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
    """Indices that begin with the number of their own event keep the events independent."""
    shared = node.integer("batch_dims", 0)
    if not shared and x.shape[:1] == (EVENTS,) and indices.shape == (EVENTS, 2):
        joined = b.origin(b.plain(indices))
        if joined and joined.op == ops.Concat(1) and len(joined.inputs) == 2 and _is_event_numbers(b, joined.inputs[0]):
            shared, indices = 1, b.reshape(b.view(str(joined.inputs[1])), EVENTS, 1)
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
