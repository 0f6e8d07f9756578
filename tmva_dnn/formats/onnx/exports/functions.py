"""Functions of one argument: activations and interpolated tables."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....errors import UnsupportedError
from ....graph import ops
from ..draft import Draft, Value, exports
from ..operators.elementwise import ACTIVATIONS, constant_names

_OPERATORS = {kind: name for name, kind in ACTIVATIONS.items()} | {"relu": "Relu", "symmetric_relu": "Abs"}
_FLOAT32_ONLY = ("Elu", "Erf", "HardSigmoid", "LeakyRelu", "Selu", "Softplus", "Softsign", "ThresholdedRelu")
_COMPOSED: dict[str, Callable[[Draft, str, Any, Any], str]] = {
    "identity": lambda d, x, a, b: x,
    "square": lambda d, x, a, b: d.add("Mul", x, x),
    "gauss": lambda d, x, a, b: d.add("Exp", d.add("Neg", d.add("Mul", x, x))),
    "silu": lambda d, x, a, b: d.add("Mul", x, d.add("Sigmoid", x)),
    "affine": lambda d, x, a, b: d.add("Add", d.add("Mul", x, a), b),
    "scaled_tanh": lambda d, x, a, b: d.add("Mul", d.add("Tanh", d.add("Mul", x, b)), a),
}


def activated(d: Draft, op: ops.Activation, x: str, dtype: str) -> str:
    if op.kind in _COMPOSED:
        return _COMPOSED[op.kind](d, x, *(np.array(constant, dtype) for constant in op.constants))
    if op.kind in ("gelu", "gelu_tanh"):
        return d.in_float32("Gelu", dtype, x, approximate="none" if op.kind == "gelu" else "tanh")
    kind = _OPERATORS[op.kind]
    constants = dict(zip(constant_names(kind), (op.alpha, op.beta), strict=True))
    return d.in_float32(kind, dtype, x, **constants) if kind in _FLOAT32_ONLY else d.add(kind, x)


@exports(ops.Activation)
def activation(d: Draft, op: ops.Activation, x: Value) -> str:
    return activated(d, op, x.name, x.dtype)


@exports(ops.Interpolate)
def interpolate(d: Draft, op: ops.Interpolate, x: Value, *tables: Value) -> str:
    """A binary search through all columns' tables, laid end to end. NaN fails every comparison and stays NaN."""
    if not all(table.name in d.arrays for table in tables):
        raise UnsupportedError("the tables of an interpolation must be constant")
    columns, points = d.arrays[tables[0].name].shape
    levels = (points - 1).bit_length()
    knots, values = (np.pad(d.arrays[t.name], ((0, 0), (0, 2**levels - points)), "edge") for t in tables)
    widths, rises = (np.diff(table, append=table[:, -1:]) for table in (knots, values))
    knot, value, width, rise = (d.constant(t.ravel()) for t in (knots, values, np.where(widths, widths, 1), rises))
    place = d.constant(np.arange(columns, dtype=np.int64) << levels)
    for level in reversed(range(levels)):
        further = d.add("Add", place, np.array(1 << level, np.int64))
        place = d.add("Where", d.add("LessOrEqual", d.add("Gather", knot, further), x), further, place)
    share = d.add("Div", d.add("Sub", x, d.add("Gather", knot, place)), d.add("Gather", width, place))
    for comparison, bound in (("Less", np.zeros((), x.dtype)), ("Greater", np.ones((), x.dtype))):
        share = d.add("Where", d.add(comparison, share, bound), bound, share)
    return d.add("Add", d.add("Gather", value, place), d.add("Mul", share, d.add("Gather", rise, place)))
