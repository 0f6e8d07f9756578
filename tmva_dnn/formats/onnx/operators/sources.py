"""Operators that make values: constants, ranges and random numbers."""

import zlib

import numpy as np
import onnx
from onnx import AttributeProto

from ....errors import ShapeError
from ....graph import FLOATS, Shape, ops
from ....graph.sizes import product, sign
from .. import files
from ..builder import Builder
from ..nodes import REQUIRED, Node, operator
from ..views import View

_LITERALS = {
    "value_float": (AttributeProto.FLOAT, np.float32),
    "value_floats": (AttributeProto.FLOATS, np.float32),
    "value_int": (AttributeProto.INT, np.int64),
    "value_ints": (AttributeProto.INTS, np.int64),
}


def from_sparse(b: Builder, sparse: onnx.SparseTensorProto) -> View:
    tensor, values, places = files.dense(sparse)
    zeros = b.filled(0, (product(tensor.shape),), tensor.dtype)
    parts = (b.view(b.stored(b.label, array)) for array in (places, values))
    return b.reshape(b.add(ops.Scatter(0), zeros, *parts), *tensor.shape)


@operator("Constant")
def constant(b: Builder, node: Node) -> View:
    if node.has("sparse_value"):
        return from_sparse(b, node.attribute("sparse_value", REQUIRED, AttributeProto.SPARSE_TENSOR))
    for name, (kind, dtype) in _LITERALS.items():
        if node.has(name):
            return b.view(b.stored(b.label, np.array(node.attribute(name, REQUIRED, kind), dtype)))
    return b.view(b.stored(b.label, files.array(node.attribute("value", REQUIRED, AttributeProto.TENSOR))))


@operator("ConstantOfShape")
def constant_of_shape(b: Builder, node: Node, shape: View) -> View:
    given = node.attribute("value", None, AttributeProto.TENSOR)
    value = np.zeros((), np.float32) if given is None else files.array(given)
    return b.filled(value.item(), tuple(node.sizes("shape", shape)), value.dtype.name)


@operator("ConstantFill")
def constant_fill(b: Builder, node: Node, given: View | None = None) -> View:
    """An operator that ONNX has withdrawn. PyTorch writes it for the initial states in operator sets 7 and 8."""
    node.only("input_as_shape", int(given is not None))
    shape = (*node.sizes("shape", given), *node.integers("extra_shape", []))
    return b.filled(node.number("value", 0), shape, files.element_type(node.integer("dtype", 1)))


def _diagonals(b: Builder, shape: Shape) -> View:
    """For each element of a matrix, its column less its row."""
    rows, columns = (b.add(ops.Range(size)) for size in shape)
    return b.binary("sub", columns, b.reshape(rows, *rows.shape, 1))


@operator("EyeLike")
def eye(b: Builder, node: Node, x: View) -> View:
    dtype = files.element_type(node.integer("dtype", files.CODES[x.dtype]))
    return b.cast(b.compare("equal", _diagonals(b, x.shape), node.integer("k", 0)), dtype)


@operator("Trilu")
def triangle(b: Builder, node: Node, x: View, k: View | None = None) -> View:
    pair = [_diagonals(b, x.shape[-2:]), b.reshape(k) if k else b.sizes(0)]
    return b.where(b.compare("less_equal", *(pair[::-1] if node.flag("upper", True) else pair)), x, 0)


@operator("Range")
def numbers(b: Builder, node: Node, *operands: View) -> View:
    """A count that only a call can tell becomes an open size of its own."""
    node.moot("stash_type")  # It concerns 16-bit floats, which are refused.
    start, limit, delta = map(b.reshape, operands)
    span = b.binary("sub", limit, start)
    known_span, known_delta = b.known(span), b.known(delta)
    if known_span is not None and known_delta == 1 and span.dtype not in FLOATS and sign(known_span.item() + 1) == 1:
        counted = b.add(ops.Range(known_span.item()))
    else:
        count = _count(b, span, delta)
        if (known_count := b.known(count)) is not None:
            counted = b.add(ops.Range(known_count.item()))
        else:
            counted = b.add(ops.Range(b.measured(node.outputs[0])), count)
    y = b.cast(counted, start.dtype)
    y = y if known_delta == 1 else b.binary("mul", y, delta)
    return y if start.name in b.zeros else b.binary("add", y, start)


def _count(b: Builder, span: View, delta: View) -> View:
    """max(ceil(span / delta), 0) as int64."""
    if b.known(delta) == 0:
        raise ShapeError("delta must not be 0")
    ratio = b.binary("div", b.cast(span, "float64"), b.cast(delta, "float64"))
    ratio = b.where(b.compare("less", 0, ratio), b.binary("min", ratio, 2.0**62), 0)
    whole = b.cast(ratio, "int64")
    return b.binary("add", whole, b.cast(b.compare("less", b.cast(whole, "float64"), ratio), "int64"))


@operator("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike")
def random(b: Builder, node: Node, like: View | None = None) -> View:
    shape = like.shape if like else tuple(node.integers("shape"))
    dtype = files.element_type(node.integer("dtype", files.CODES[like.dtype if like else "float32"]))
    if "Normal" in node.kind:
        kind, shift, scale = "normal", node.number("mean", 0), node.number("scale", 1)
    else:
        kind, shift, scale = "uniform", node.number("low", 0), node.number("high", 1) - node.number("low", 0)
    seed = node.number("seed", None)
    if seed is not None and not (seed >= 0 and float(seed).is_integer() and seed < 2**32):
        seed = zlib.crc32(np.float32(seed).tobytes())
    return b.add(ops.Random(kind, shape, dtype, float(shift), float(scale), None if seed is None else int(seed)))
