"""Ops that move, pick or make elements."""

from ....graph import Dim, Node, ops
from ....graph.sizes import product
from ..loops import Nest, View, copy, strides, value, whole
from ..program import Program, writes
from ..text import call, literal, string
from .arithmetic import BINARY


def _copy_from(p: Program, node: Node, x: View) -> None:
    y = p.type(node.output)
    copy(p, y.shape, y.dtype, value(p, node.output), x)


@writes(ops.Reshape)
def reshape(p: Program, node: Node, op: ops.Op) -> None:
    _copy_from(p, node, whole(p.pointer(node.inputs[0]), p.shape(node.output)))


@writes(ops.Expand)
def expand(p: Program, node: Node, op: ops.Expand) -> None:
    _copy_from(p, node, value(p, node.inputs[0]))


@writes(ops.Transpose)
def transpose(p: Program, node: Node, op: ops.Transpose) -> None:
    x = value(p, node.inputs[0])
    _copy_from(p, node, x._replace(strides=tuple(x.strides[axis] for axis in op.order)))


@writes(ops.Slice)
def part(p: Program, node: Node, op: ops.Slice) -> None:
    x, size = value(p, node.inputs[0]), p.shape(node.inputs[0])[op.axis]
    last = op.start + (op.count - 1) * op.step
    if op.count != 0:
        p.demand(op.start, last, size - 1 - op.start, size - 1 - last, unless_zero=op.count)
    _copy_from(p, node, x.moved(op.axis, op.start).strided(op.axis, x.strides[op.axis] * op.step))


@writes(ops.Concat)
def concat(p: Program, node: Node, op: ops.Concat) -> None:
    y = value(p, node.output)
    for name in node.inputs:
        tensor = p.type(name)
        copy(p, tensor.shape, tensor.dtype, y, value(p, name))
        y = y.moved(op.axis, tensor.shape[op.axis])


def _indexed(p: Program, nest: Nest, view: int, indices: int, size: Dim, stride: Dim) -> str:
    """The element of a view, which does not move along the indexed axis, that the indices pick."""
    p.use("elements")
    place = f"wrapped({nest.element(indices)}, {p.size(size)}) * {p.size(stride)}"
    return f"{nest.views[view].pointer}[{nest.index(view)} + {place}]"


@writes(ops.Gather)
def gather(p: Program, node: Node, op: ops.Gather) -> None:
    (x, indices), shape = (value(p, name) for name in node.inputs), p.shape(node.inputs[0])
    nest = Nest(p, p.shape(node.output), (value(p, node.output), x.strided(op.axis, 0), indices))
    p.emit(*nest.around([nest.store(_indexed(p, nest, 1, 2, shape[op.axis], strides(shape)[op.axis]), None)]))


@writes(ops.Scatter)
def scatter(p: Program, node: Node, op: ops.Scatter) -> None:
    (x, indices, updates), shape = (value(p, name) for name in node.inputs), p.shape(node.output)
    _copy_from(p, node, x)
    nest = Nest(p, p.shape(node.inputs[1]), (value(p, node.output).strided(op.axis, 0), indices, updates))
    place, update = _indexed(p, nest, 0, 1, shape[op.axis], strides(shape)[op.axis]), nest.element(2)
    p.emit(
        *nest.around(
            [f"{place} = {update if op.kind == 'set' else str(BINARY[op.kind].scalar).format(place, update)};"]
        )
    )


@writes(ops.TopK)
def top(p: Program, node: Node, op: ops.TopK) -> None:
    shape = p.shape(node.inputs[0])
    size, order = shape[op.axis], p.scratch(f"{node.name}.order", [shape[op.axis]], "int64")
    p.demand(size - op.count)
    p.use("top")
    nest = Nest(p, (*shape[: op.axis], 1, *shape[op.axis + 1 :]), (value(p, node.output), value(p, node.inputs[0])))
    sizes = map(p.size, (size, strides(shape)[op.axis], op.count))
    p.emit(
        *nest.around([call(f"top<{str(op.largest).lower()}>", nest.address(1), *sizes, order, nest.address(0)) + ";"])
    )


@writes(ops.InRange)
def in_range(p: Program, node: Node, op: ops.InRange) -> None:
    p.use("elements")
    p.call("check_range", p.pointer(node.inputs[0]), product(p.shape(node.output)), op.low, op.high, string(op.what))
    reshape(p, node, op)


@writes(ops.Range)
def numbers(p: Program, node: Node, op: ops.Range) -> None:
    p.emit(f"for (size i = 0; i < {p.size(op.count)}; i++) {p.pointer(node.output)}[i] = {p.size(op.start)} + i;")


@writes(ops.Random)
def random(p: Program, node: Node, op: ops.Random) -> None:
    source = p.parts.names.fresh("random", node.name)
    p.use("random")
    p.parts.members.append(f"Random {source}{{{'' if op.seed is None else f'{op.seed % 2**64}u'}}};")
    constants = (literal(constant, op.dtype) for constant in (op.shift, op.scale))
    p.call(f"{source}.{op.kind}", p.pointer(node.output), product(op.shape), *constants)
