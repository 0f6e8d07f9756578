"""Dense layers and the products of computed tensors."""

import numpy as np

from ....graph import FLOATS, Dim, Node, Shape, Size, ops
from ....graph.settling import is_open
from ....graph.sizes import product
from ..loops import Formula, Nest, View, compute, reduce, value, whole
from ..program import Program, writes
from ..text import call
from .arithmetic import BINARY, fold, function
from .packing import Layout, block_size

_SPARSE_BYTES = 1 << 15  # Smaller matrices stay in the first cache, where finding the zeros costs more than it saves.
_SPARSE_BLOCKS = 20


def count(p: Program, rows: Dim) -> str:
    """A number of rows as product.h takes it."""
    return p.size(rows, bare=True) if isinstance(rows, Size) else f"Fixed<{rows}>{{}}"


def finish(p: Program, node: Node, *, biased: bool = True, activated: bool = False) -> None:
    """What is left of a Dense's or a Conv's ending, in place on its output."""
    assert isinstance(node.op, ops.Affine)
    tensor, y = p.type(node.output), value(p, node.output)
    bias, scale, shift = (*node.inputs[2:], None, None, None)[:3]
    if bias and not biased:
        compute(p, tensor.shape, tensor.dtype, BINARY["add"], y, y, value(p, bias, tensor.rank))
    if node.op.activation != ops.IDENTITY and not activated:
        p.call("activate", function(p, node.op.activation, tensor.dtype), product(tensor.shape), y.pointer, y.pointer)
    if scale and shift:
        operands = (value(p, name, tensor.rank) for name in (scale, shift))
        compute(p, tensor.shape, tensor.dtype, Formula(None, "v_fma({0}, {1}, {2})"), y, y, *operands)


@writes(ops.Dense)
def dense(p: Program, node: Node, op: ops.Dense) -> None:
    source, weight, bias = (*node.inputs, None)[:3]
    x, y, matrix = p.pointer(source), p.pointer(node.output), p.type(weight)
    rows, dtype = product(p.shape(source)[:-1]), matrix.dtype
    if p.graph.constant(weight) is None or dtype not in FLOATS or is_open(matrix) or 0 in matrix.shape:
        _multiply(p, node, (), (rows, *matrix.shape), View(x, ()), View(p.pointer(weight), ()))
        finish(p, node, biased=False)
        return
    inputs, outputs = matrix.sized(1)
    narrow = 4 * outputs <= block_size(dtype) <= inputs
    sparse = matrix.nbytes(1) > _SPARSE_BYTES and _rectified(p, source) and p.is_finite(weight)
    sparse &= product(p.shape(source)[1:-1]) == 1
    layout = Layout(outputs, dtype, _SPARSE_BLOCKS) if sparse else Layout(outputs, dtype)
    result = f"{{{y}, {outputs}, {p.arranged(bias, layout.pad)}}}"
    p.use("dense" if narrow or sparse else "product", dtype)
    if narrow:
        p.call(f"multiply_narrow<{inputs}, {outputs}>", rows, x, p.arranged(weight, np.transpose), result)
    else:
        packed = f"{layout.type}{{{p.arranged(weight, layout.pack)}}}"
        if sparse:
            places = p.scratch(f"{node.name}.places", [inputs], "int32")
            p.call(f"multiply_sparse<{inputs}>", rows, x, packed, result, places)
        else:
            p.call(f"{packed}.multiply", count(p, rows), f"Rows<{inputs}>{{{x}}}", result)
    finish(p, node)


def _rectified(p: Program, name: str | None) -> bool:
    """Whether a value comes from a ReLU, so that it is never negative and often zero."""
    node = p.producers.get(name)
    while node and isinstance(node.op, ops.Reshape | ops.Transpose | ops.Pool):
        node = p.producers.get(node.inputs[0])
    if node and isinstance(node.op, ops.Affine):
        return node.op.activation.kind == "relu" and len(node.inputs) <= 3
    return node is not None and node.op == ops.Activation("relu")


@writes(ops.MatMul)
def matmul(p: Program, node: Node, op: ops.MatMul) -> None:
    a, b = (value(p, name) for name in node.inputs)
    sizes = (*p.shape(node.inputs[0])[-2:], p.shape(node.output)[-1])
    _multiply(p, node, p.shape(node.output)[:-2], sizes, *(View(view.pointer, view.strides[:-2]) for view in (a, b)))


def _multiply(p: Program, node: Node, batch: Shape, sizes: Shape, a: View, b: View) -> None:
    """The views step from matrix to matrix."""
    (rows, depth, columns), dtype = sizes, p.type(node.output).dtype
    y = whole(p.pointer(node.output), (*batch, rows, columns))
    if dtype not in FLOATS or columns == 1:
        a, b = a._replace(strides=(*a.strides, depth, 0, 1)), b._replace(strides=(*b.strides, 0, 1, columns))
        reduce(p, (*batch, rows, columns), (depth,), dtype, fold("add", dtype), y, a, b, term=BINARY["mul"])
        return
    panel = 2 * block_size(dtype) if isinstance(columns, Size) else Layout(columns, dtype).panel
    room, nest = p.scratch(f"{node.name}.panel", [depth + rows, panel], dtype), Nest(p, batch, (y, a, b))
    p.use("matmul", dtype)
    p.emit(*nest.around([call(f"matmul<{panel}>", *map(p.size, sizes), *map(nest.address, (1, 2, 0)), room) + ";"]))
