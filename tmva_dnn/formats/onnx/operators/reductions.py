"""Reductions, and the normalisations that are made of them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ....errors import UnsupportedError
from ....graph import FLOATS, ops
from ....graph.sizes import product
from ..builder import Builder
from ..files import element_type
from ..nodes import Node, axes, operator
from ..views import View
from .elementwise import magnitude
from .shapes import without


def _in_floats(b: Builder, kind: str, x: View) -> View:
    return b.cast(b.function(kind, x if x.dtype in FLOATS else b.cast(x, "float64")), x.dtype)


def _sum_of_squares(b: Builder, x: View, over: Sequence[int]) -> View:
    return b.reduce("sum", b.binary("mul", x, x), over)


def _log_sum_exp(b: Builder, x: View, over: Sequence[int]) -> View:
    most = b.reduce("max", x, over)
    shift = b.where(b.compare("less", magnitude(b, most), math.inf), most, 0)
    return b.binary(
        "add", b.function("log", b.reduce("sum", b.function("exp", b.binary("sub", x, shift)), over)), shift
    )


_COMPOSED: dict[str, Callable[[Builder, View, Sequence[int]], View]] = {
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda b, x, over: b.reduce("sum", magnitude(b, x), over),
    "ReduceL2": lambda b, x, over: _in_floats(b, "sqrt", _sum_of_squares(b, x, over)),
    "ReduceLogSum": lambda b, x, over: _in_floats(b, "log", b.reduce("sum", x, over)),
    "ReduceLogSumExp": _log_sum_exp,
}


@operator("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin", *_COMPOSED)
def reduce(b: Builder, node: Node, x: View, which: View | None = None) -> View:
    every = [] if node.flag("noop_with_empty_axes") else list(range(x.rank))
    over = axes(node.sizes("axes", which, []), x.rank) or every
    if node.kind in _COMPOSED:
        y = _COMPOSED[node.kind](b, x, over)
    else:
        y = b.reduce(node.kind.removeprefix("Reduce").lower(), x, over)
    return y if node.flag("keepdims", True) else without(b, y, over)


@operator("Softmax", "LogSoftmax")
def softmax(b: Builder, node: Node, x: View) -> View:
    """Before operator set 13, these run over `axis` and all later axes together."""
    shape, axis = x.shape, node.axis(x.rank, -1 if node.opset >= 13 else 1)
    if node.opset < 13:
        x = b.reshape(x, *shape[:axis], product(shape[axis:]))
    if node.kind == "Softmax":
        return b.reshape(b.along(axis, ops.Softmax, x), *shape)
    x = b.binary("sub", x, b.reduce("max", x, [axis]))
    return b.reshape(b.binary("sub", x, b.function("log", b.reduce("sum", b.function("exp", x), [axis]))), *shape)


def _inverse_spread(b: Builder, node: Node, x: View, over: Sequence[int]) -> View:
    variance = b.reduce("mean", b.function("square", x), over)
    return b.function("reciprocal", b.function("sqrt", b.binary("add", variance, node.number("epsilon", 1e-5))))


def _standardized(b: Builder, node: Node, x: View, over: Sequence[int]) -> list[View]:
    """The result, the mean and the inverse of the standard deviation."""
    mean = b.reduce("mean", x, over)
    centred = b.binary("sub", x, mean)
    inverse = _inverse_spread(b, node, centred, over)
    return [b.binary("mul", centred, inverse), mean, inverse]


def _stashed(b: Builder, node: Node, x: View) -> tuple[View, str]:
    """x in at least the precision that the statistics are asked for in, and that precision."""
    stash = element_type(node.integer("stash_type", 1))
    if stash not in FLOATS:
        raise UnsupportedError(f"a stash_type of {stash} is not supported")
    return b.cast(x, np.promote_types(x.dtype, stash).name), stash


def _per_channel(b: Builder, vector: View, x: View) -> View:
    return b.reshape(vector, *vector.shape, *(1,) * (x.rank - 1 - vector.rank))


@operator("LayerNormalization")
def layer_norm(b: Builder, node: Node, x: View, scale: View, bias: View | None = None) -> list[View]:
    wide, stash = _stashed(b, node, x)
    y, *statistics = _standardized(b, node, wide, range(node.axis(x.rank, -1), x.rank))
    y = b.binary("mul", b.cast(y, x.dtype), scale)
    return [b.binary("add", y, bias) if bias else y, *(b.cast(statistic, stash) for statistic in statistics)]


@operator("RMSNormalization")
def root_mean_square_norm(b: Builder, node: Node, x: View, scale: View) -> View:
    wide = _stashed(b, node, x)[0]
    y = b.binary("mul", wide, _inverse_spread(b, node, wide, range(node.axis(x.rank, -1), x.rank)))
    return b.binary("mul", b.cast(y, scale.dtype), scale)


@operator("InstanceNormalization")
def instance_norm(b: Builder, node: Node, x: View, scale: View, bias: View) -> View:
    y = _standardized(b, node, x, range(2, x.rank))[0]
    return b.binary("add", b.binary("mul", y, _per_channel(b, scale, x)), _per_channel(b, bias, x))


@operator("BatchNormalization")
def batch_norm(b: Builder, node: Node, x: View, *vectors: View) -> View:
    node.moot("momentum")
    node.only("spatial", 1)
    if node.flag("training_mode") or any(node.outputs[1:]):
        raise UnsupportedError("training_mode is not supported; export the model in evaluation mode")
    channels = b.reshape(x, *x.shape, 1) if x.rank == 1 else x
    layout = b.layout([channels], whole=(1,))
    op = ops.BatchNorm(layout.axes(1)[0], node.number("epsilon", 1e-5))
    return b.reshape(b.apply(layout, op, channels, *(b.plain(b.cast(v, x.dtype)) for v in vectors)), *x.shape)
