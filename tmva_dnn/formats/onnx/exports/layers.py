"""Dense layers, convolution, pooling and batch normalisation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....errors import UnsupportedError
from ....graph import Size, Window, known, ops
from ..draft import Draft, Value, exports, integers
from .sequences import masked


def _check_unscheduled(op: ops.Op, ending: Sequence[Value | None] = ()) -> None:
    fused = any(ending) or getattr(op, "activation", ops.IDENTITY) != ops.IDENTITY or getattr(op, "pool", None)
    if fused or getattr(op, "channels_last", False):
        raise UnsupportedError("it has been fused or laid out for an architecture")


def _window_attributes(windows: Sequence[Window]) -> dict[str, Any]:
    return {
        "kernel_shape": [window.kernel for window in windows],
        "strides": [window.stride for window in windows],
        "dilations": [window.dilation for window in windows],
        "pads": [window.before for window in windows] + [window.after for window in windows],
    }


def _without_ceil(windows: Sequence[Window], x: Value) -> list[Window]:
    """Runtimes differ on ceil_mode, so its overhang is written as padding."""
    return [
        replace(window, ceil=False, after=window.overhang(size))
        if window.ceil and not isinstance(size, Size)
        else window
        for window, size in zip(windows, x.shape[2:], strict=True)
    ]


@exports(ops.Dense)
def dense(d: Draft, op: ops.Dense, x: Value, weight: Value, bias: Value | None = None, *ending: Value | None) -> str:
    _check_unscheduled(op, ending)
    if x.tensor.rank == 2:
        return d.add("Gemm", x, weight, bias)
    product = d.add("MatMul", x, weight)
    return d.add("Add", product, bias) if bias else product


@exports(ops.Conv)
def conv(d: Draft, op: ops.Conv, x: Value, weight: Value, bias: Value | None = None, *ending: Value | None) -> str:
    _check_unscheduled(op, ending)
    count = len(op.windows)
    filters = d.transpose(weight, count + 1, count, *range(count))
    attributes = _window_attributes(_without_ceil(op.windows, x))
    return d.in_float32("Conv", x.dtype, x, filters, bias, group=op.groups, **attributes)


@exports(ops.Pool)
def pool(d: Draft, op: ops.Pool, x: Value) -> str:
    """Padding becomes a node of its own where onnxruntime finds it too wide, or where only part of it counts."""
    _check_unscheduled(op)
    windows = _without_ceil(op.windows, x)
    too_wide = any(max(window.before, window.after) >= window.kernel for window in windows)
    overhangs = any(new.after > old.after for new, old in zip(windows, op.windows, strict=True))
    apart, name = too_wide or (op.kind == "average" and op.count_padding and overhangs), x.name
    if apart:
        pads = _window_attributes([Window(1), Window(1), *windows])["pads"]
        name = d.add("Pad", x, integers(*pads), np.array(-np.inf if op.kind == "max" else 0, x.dtype))
        windows = [replace(window, before=0, after=0) for window in windows]
    attributes = _window_attributes(windows)
    if op.kind == "max":
        return d.add("MaxPool", name, **attributes)
    y = d.in_float32("AveragePool", x.dtype, name, count_include_pad=int(op.count_padding), **attributes)
    if not apart:
        return y
    taps = math.prod(window.kernel for window in windows)
    return d.add("Mul", y, taps / op.divisors([known(size) for size in x.shape[2:]], x.dtype))


@exports(ops.BatchNorm)
def batch_norm(d: Draft, op: ops.BatchNorm, x: Value, *others: Value | None) -> str:
    order = list(range(x.tensor.rank))
    order[1], order[op.axis] = op.axis, 1
    y = d.transpose(d.add("BatchNormalization", d.transpose(x, *order), *others[:4], epsilon=op.epsilon), *order)
    return masked(d, Value(y, x.tensor), others[4] if others[4:] else None)
