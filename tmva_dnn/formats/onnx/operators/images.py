"""Convolution and pooling."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....errors import FormatError, ShapeError
from ....graph import FLOATS, Dim, Size, Window, ops
from ....graph.sizes import product
from .. import limits
from ..builder import Builder, fixed
from ..nodes import Node, operator
from ..views import View


def _declared(node: Node, x: View, kernel: Sequence[Dim] | None = None) -> tuple[list[Window], str]:
    """The windows with their explicit padding, and auto_pad."""
    count = x.rank - 2
    sizes = node.integers("kernel_shape") if kernel is None else list(map(fixed, kernel))
    if node.integers("kernel_shape", sizes) != sizes:
        raise ShapeError(f"kernel_shape differs from the weight's {sizes}")
    pads = node.integers("pads", [0] * 2 * count)
    columns = [
        sizes,
        *(node.integers(name, [1] * count) for name in ("strides", "dilations")),
        pads[:count],
        pads[count:],
    ]
    if count < 1 or any(len(column) != count for column in columns):
        raise ShapeError(f"the kernel, strides, dilations and pads do not fit an input of the shape {x.shape}")
    if max(map(max, columns)) > limits.WINDOW:
        raise FormatError(f"a kernel, stride, dilation or padding is past the limit of {limits.WINDOW}")
    mode = node.choice("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    if mode != "NOTSET" and any(pads):
        raise FormatError("pads and auto_pad exclude each other")
    return [Window(*axis) for axis in zip(*columns, strict=True)], mode


def _windows(node: Node, x: View, kernel: Sequence[Dim] | None = None) -> tuple[Window, ...]:
    windows, mode = _declared(node, x, kernel)
    ceil = kernel is None and node.flag("ceil_mode") and mode == "NOTSET"
    for axis, (window, size) in enumerate(zip(windows, x.shape[2:], strict=True)):
        if mode.startswith("SAME"):
            any_size = isinstance(size, Size) and window.stride == 1
            window = window.same(1 if any_size else fixed(size), lower=mode == "SAME_LOWER")
        windows[axis] = replace(window, ceil=True) if ceil else window
    return tuple(windows)


@operator("Conv")
def conv(b: Builder, node: Node, x: View, weight: View, bias: View | None = None) -> View:
    op = ops.Conv(_windows(node, x, weight.shape[2:]), node.integer("group", 1))
    return b.add(op, x, b.transpose(weight, *range(2, weight.rank), 1, 0), bias)


@operator("ConvTranspose")
def conv_transpose(b: Builder, node: Node, x: View, weight: View, bias: View | None = None) -> View:
    """A plain convolution with one set of filters for each phase of the stride, whose results are interleaved."""
    (windows, mode), groups = _declared(node, x, weight.shape[2:]), node.integer("group", 1)
    count, filters = len(windows), weight.shape[1] * groups
    phased = _phase_filters(b, weight, windows, groups)
    full = tuple(Window(taps, before=taps - 1, after=taps - 1) for taps in map(fixed, phased.shape[:count]))
    y = b.add(ops.Conv(full, groups), x, phased, None)
    places, strides = y.shape[2:], [window.stride for window in windows]
    y = b.reshape(y, x.shape[0], filters, *strides, *places)
    y = b.transpose(y, 0, 1, *(2 + axis + shift for axis in range(count) for shift in (count, 0)))
    y = b.reshape(y, *y.shape[:2], *(size * stride for size, stride in zip(places, strides, strict=True)))
    extras = node.integers("output_padding", [0] * count)
    asked = node.integers("output_shape", [None] * count)[-count:]
    for axis, (window, size, extra, wanted) in enumerate(zip(windows, x.shape[2:], extras, asked, strict=True), 2):
        before, whole = window.before, (size - 1) * window.stride + window.extent + extra
        if wanted is None and not mode.startswith("SAME"):
            wanted = whole - window.before - window.after
        else:
            wanted = size * window.stride if wanted is None else wanted
            before = (max(fixed(whole - wanted), 0) + (mode != "SAME_UPPER")) // 2
        y = b.pad(y, axis, -before, fixed(before + wanted - y.shape[axis]), b.literal(0, y.dtype))
    return b.binary("add", y, b.reshape(bias, filters, *(1,) * count)) if bias else y


def _phase_filters(b: Builder, weight: View, windows: Sequence[Window], groups: int) -> View:
    """From [channels, filters / groups, *kernel] to [*taps, channels / groups, filters * phases]."""
    count = len(windows)
    for axis, window in reversed(list(enumerate(windows, 2))):
        taps = -(-window.extent // window.stride)
        b.spend(32 * taps * window.stride)
        offsets = np.arange(taps * window.stride).reshape(taps, window.stride)[::-1]
        met = (offsets % window.dilation == 0) & (offsets < window.extent)
        sources = b.literal(np.where(met, offsets // window.dilation, window.kernel), "int64")
        weight = b.take(b.pad(weight, axis, 0, 1, b.literal(0, weight.dtype)), axis, sources)
    weight = b.reshape(weight, groups, b.divided(weight.shape[0], groups), *weight.shape[1:])
    weight = b.transpose(weight, *range(3, weight.rank, 2), 1, 0, 2, *range(4, weight.rank, 2))
    return b.reshape(weight, *weight.shape[: count + 1], product(weight.shape[count + 1 :]))


@operator("AveragePool")
def average_pool(b: Builder, node: Node, x: View) -> View:
    return b.add(ops.Pool("average", _windows(node, x), node.flag("count_include_pad")), x)


@operator("MaxPool")
def max_pool(b: Builder, node: Node, x: View) -> list[View]:
    windows, column_major = _windows(node, x), node.flag("storage_order")
    floats = x if x.dtype in FLOATS else b.cast(x, "float32")
    y = b.cast(b.add(ops.Pool("max", windows), floats), x.dtype)
    return [y, _maximum_places(b, x, y, windows, column_major)] if node.wants(1) else [y]


def _maximum_places(b: Builder, x: View, y: View, windows: Sequence[Window], column_major: bool) -> View:
    """Where in the flattened x each maximum lies. A tap on padding reads its window's nearest real tap instead."""
    sizes, outputs = list(map(fixed, x.shape[2:])), fixed(product(y.shape[2:]))
    b.spend(64 * outputs * math.prod(window.kernel for window in windows))
    sources = []
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True)):
        real = [(output, window.taps(size, output)) for output in range(window.outputs(size))]
        table = [[window.source(o, min(max(k, taps[0]), taps[-1])) for k in range(window.kernel)] for o, taps in real]
        others = [other for other in range(2 * len(sizes)) if other % len(sizes) != axis]
        sources.append(np.expand_dims(table, others))
    flat = functools.partial(np.ravel_multi_index, tuple(sources), sizes)
    read = b.literal(flat(order="C").reshape(outputs, -1), "int64")
    named = b.literal(flat(order="F" if column_major else "C").reshape(1, 1, outputs, -1), "int64")
    taps = b.along(3, ops.TopK, b.take(b.reshape(x, *x.shape[:2], product(sizes)), 2, read), count=1)
    images = b.reshape(b.add(ops.Range(product(x.shape[:2]))), *x.shape[:2], 1, 1)
    places = b.binary("add", b.along(3, ops.Gather, named, taps), b.binary("mul", images, math.prod(sizes)))
    return b.reshape(places, *y.shape)


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, node: Node, x: View) -> View:
    kind = "average" if node.kind == "GlobalAveragePool" else "max"
    sizes = [size for size in x.shape[2:] if isinstance(size, int) and size]
    if len(sizes) == x.rank - 2 and len(sizes) in (1, 2) and x.dtype in FLOATS:
        return b.add(ops.Pool(kind, tuple(map(Window, sizes))), x)
    return b.reduce(kind.replace("average", "mean"), x, range(2, x.rank))
