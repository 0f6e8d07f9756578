"""Convolution and pooling, on channels-last images with any number of axes."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ....graph import FLOATS, Dim, Node, Shape, Size, Window, known, ops
from ....graph.sizes import product
from ....records import Array
from ....schedule.memory import round_up
from ..loops import Formula, Nest, View, compute, copy, reduce, strides, value
from ..program import Program, writes
from ..text import block, call, ctype, literal
from .arithmetic import BINARY, fold, function
from .packing import Layout, block_size
from .products import count, finish

_WINOGRAD_BATCH = 24
_WINOGRAD_CHANNELS = 16  # With fewer channels or filters, the transforms cost what they save.
_WINOGRAD_FILTERS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


def _overhang(window: Window, size: Dim) -> int:
    return window.after if isinstance(size, Size) else window.overhang(size)


def _slid(p: Program, node: Node, windows: Sequence[Window], filler: str) -> View:
    """The node's input, copied into a frame if it needs one, with the axes [events, *outputs, channels, *taps]."""
    tensor, x = p.type(node.inputs[0]), p.pointer(node.inputs[0])
    sizes = (w.before + size + _overhang(w, size) for w, size in zip(windows, tensor.shape[1:], strict=False))
    shape = (tensor.shape[0], *sizes, tensor.shape[-1])
    p.demand(*(size - 1 for size in p.shape(node.output)[1:-1]))
    if shape != tensor.shape:
        x = p.scratch(f"{node.name}.padded", shape, tensor.dtype)
        inside = View(x, strides(shape))
        for axis, window in enumerate(windows):
            inside = inside.moved(axis + 1, window.before)
        p.call("std::fill_n", x, product(shape), filler)
        copy(p, tensor.shape, tensor.dtype, inside, value(p, node.inputs[0]))
    event, *spatial, channel = strides(shape)
    pairs = list(zip(windows, spatial, strict=True))
    return View(x, (event, *(w.stride * step for w, step in pairs), channel, *(w.dilation * step for w, step in pairs)))


@writes(ops.Pool)
def pool(p: Program, node: Node, op: ops.Pool) -> None:
    assert op.channels_last
    tensor, y = p.type(node.output), value(p, node.output)
    how, kernel = fold("max" if op.kind == "max" else "add", tensor.dtype), tuple(w.kernel for w in op.windows)
    reduce(p, tensor.shape, kernel, tensor.dtype, how, y, _slid(p, node, op.windows, how.start))
    if op.kind == "average":
        full, tables = 1, []
        for axis, (window, size) in enumerate(zip(op.windows, p.shape(node.inputs[0])[1:], strict=False), 1):
            start, end = (0, size + window.before + window.after) if op.count_padding else (-window.before, size)
            if start == 0 and _overhang(window, size) <= window.after * op.count_padding:
                full *= window.kernel
                continue
            table, outputs = p.scratch(f"{node.name}.taps", [tensor.shape[axis]], tensor.dtype), tensor.shape[axis]
            p.use("elements")
            p.call("count_taps", outputs, window.kernel, window.stride, window.dilation, start, end, table)
            tables.append(View(table, (0,) * tensor.rank).strided(axis, 1))
        divisor = " * ".join(
            [f"static_cast<{ctype(tensor.dtype)}>({full})", *(f"{{{i + 1}}}" for i in range(len(tables)))]
        )
        formula = f"{{0}} / ({divisor})"
        compute(p, tensor.shape, tensor.dtype, Formula(formula, formula), y, y, *tables)


@writes(ops.Conv)
def conv(p: Program, node: Node, op: ops.Conv) -> None:
    assert op.channels_last and not op.pool
    weight = p.type(node.inputs[1])
    *kernel, channels, filters = weight.sized(1)
    plain = op.groups == 1 and [(w.kernel, w.stride, w.dilation) for w in op.windows] == [(3, 1, 1)] * 2
    large = product(p.shape(node.output)[1:-1]) not in range(16) and min(channels, filters) >= _WINOGRAD_CHANNELS
    if plain and large and weight.dtype in FLOATS and p.is_finite(node.inputs[1]):
        _winograd(p, node, op, channels, filters)
    elif channels == 1 and filters == op.groups:
        tensor, x = p.type(node.output), _slid(p, node, op.windows, literal(0, weight.dtype))
        taps = View(p.pointer(node.inputs[1]), (*[0] * (tensor.rank - 1), 1, *strides(weight.shape)[:-2]))
        how, y = fold("add", tensor.dtype), value(p, node.output)
        reduce(p, tensor.shape, tuple(kernel), tensor.dtype, how, y, x, taps, term=BINARY["mul"])
        finish(p, node, biased=False)
    else:
        _direct(p, node, op, kernel, channels, Layout(filters // op.groups, weight.dtype))


def _direct(p: Program, node: Node, op: ops.Conv, kernel: list[int], channels: int, layout: Layout) -> None:
    """Each line of the output is a product whose rows are the patches, read where they lie."""
    _, weight, bias = (*node.inputs, None)[:3]
    shape, depth = p.shape(node.output), math.prod(kernel) * channels
    x = _slid(p, node, op.windows, literal(0, layout.dtype))
    steps, run = x.strides[len(shape) :], channels
    if steps[-1] == channels:
        run *= kernel.pop()
    taps = itertools.product(*map(range, kernel))
    starts = [sum((k * step for k, step in zip(tap, steps, strict=False)), start=0) for tap in taps]

    def grouped(array: Array) -> Array:
        return array.reshape(-1, op.groups, layout.columns).swapaxes(0, 1)

    lines: Shape = (*shape[:-2], op.groups)
    still = (0,) * (len(lines) - 1)
    views = (
        View(p.pointer(node.output), (*strides(shape)[:-2], layout.columns)),
        View(x.pointer, (*x.strides[: len(still)], channels)),
        View(p.arranged(weight, lambda w: layout.pack(grouped(w))), (*still, depth * layout.width)),
        View(p.arranged(bias, lambda b: layout.pad(grouped(b))), (*still, layout.width if bias else 0)),
    )
    nest = Nest(p, lines, views)
    patches = f"Rows<{run}, {known(x.strides[len(still)])}, {len(starts)}>{{{nest.address(1)}, starts}}"
    result = f"{{{nest.address(0)}, {shape[-1]}, {nest.address(3)}}}"
    line = call(f"{layout.type}{{{nest.address(2)}}}.multiply", count(p, shape[-2]), patches, result)
    p.use("product", layout.dtype)
    p.emit(*block("", [f"const size starts[] = {{{', '.join(map(p.size, starts))}}};", *nest.around([f"{line};"])]))
    finish(p, node)


def _winograd(p: Program, node: Node, op: ops.Conv, channels: int, filters: int) -> None:
    x, weight, bias = (*node.inputs, None)[:3]
    dtype = p.type(x).dtype
    layout, line = Layout(filters, dtype), block_size(dtype)
    points = np.einsum(
        "ik,jl,klcf->ijcf", _WINOGRAD_FILTERS, _WINOGRAD_FILTERS, p.graph.arrays[str(weight)], optimize=True
    )
    room = p.scratch(
        f"{node.name}.planes", [16, _WINOGRAD_BATCH * (round_up(channels, line) + layout.width) + 2 * line], dtype
    )
    images = (f"{{{', '.join(map(p.size, p.shape(name)[1:3]))}}}" for name in (x, node.output))
    arrays = p.constant(str(weight), layout.pack(points.astype(dtype))), p.arranged(bias, layout.pad)
    fields = ", ".join([*arrays, *images, *(str(window.before) for window in op.windows)])
    p.demand(*(size - 1 for size in p.shape(node.output)[1:-1]))
    p.use("winograd", dtype)
    kernel = f"Winograd<{channels}, {filters}, {_WINOGRAD_BATCH}, {layout.type}>{{{fields}}}"
    p.call(
        f"{kernel}.run", function(p, op.activation, dtype), p.shape(x)[0], p.pointer(x), p.pointer(node.output), room
    )
    finish(p, node, activated=True)
