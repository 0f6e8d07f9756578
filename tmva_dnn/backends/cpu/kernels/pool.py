"""Pooling and depthwise convolution, and the two-axis view of images that they share with convolution."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from ....graph import Tensor, Window, ops
from ....graph.ops.images import slid
from ....schedule import Memory
from ...base import Problem
from . import conv_tables
from .base import Command, CpuKernel, Fields, Operands, Target, extent

_MOST_TAPS = 1 << 24  # places in a window are kept as floating-point numbers
_POINT = Window(1)


def two_axes(windows: Sequence[Window], image: Tensor) -> tuple[tuple[Window, ...], tuple[int, ...]]:
    """The windows and the (height, width, channels) of an image; one with a single axis has a height of 1.

    The layers of a volume lie one below the other. The window down them has only the right number of taps, and a stride
    that keeps away the algorithms that do not go by `linked`.
    """
    sizes = image.sized(1)[1:]
    if len(windows) == 3:
        return (Window(windows[0].kernel * windows[1].kernel, 2), windows[2]), (sizes[0] * sizes[1], *sizes[2:])
    missing = 2 - len(windows)
    return (*[_POINT] * missing, *windows), (*[1] * missing, *sizes)


def linked(
    axis: Callable[[Window, int], conv_tables.Axis], windows: Sequence[Window], x: Tensor, read: Tensor
) -> list[conv_tables.Axis]:
    """What `axis` gives for the windows on x, as the rows and columns of `two_axes`. The links lead into `read`."""
    axes = [*[axis(_POINT, 1)] * (2 - len(windows)), *map(axis, windows, x.sized(1)[1:])]
    if len(axes) == 2:
        return axes
    depth, height = read.sized(1)[1:3]
    rows = [
        [
            (_joint_label(i, j, windows[1].kernel), layer * height + row)
            for (i, layer), (j, row) in itertools.product(*pair)
            if 0 <= layer < depth and 0 <= row < height
        ]
        for pair in itertools.product(*axes[:2])
    ]
    return [rows, axes[2]]


def _joint_label(outer: int, inner: int, kernel: int) -> int:
    """A link's label is its tap, plus `_MOST_TAPS` times the divisor of an average."""
    divisor = (outer // _MOST_TAPS) * (inner // _MOST_TAPS)
    return divisor * _MOST_TAPS + outer % _MOST_TAPS * kernel + inner % _MOST_TAPS


def _axis(op: ops.Pool, window: Window, size: int, *, backward: bool) -> conv_tables.Axis:
    """An average leaves the taps out of its labels, for longer runs, unless they must tell a volume's edges apart."""
    outputs, with_taps = range(window.outputs(size)), op.kind == "max" or len(op.windows) == 3
    axis: conv_tables.Axis = [[] for _ in range(size if backward else len(outputs))]
    for output in outputs:
        divisor = 0 if op.kind == "max" else window.divisor(size, output, count_padding=op.count_padding)
        start = window.source(output, 0)
        for tap in window.taps(size, output):
            label, source = divisor * _MOST_TAPS + tap * with_taps, start + tap * window.dilation
            axis[source if backward else output].append((label, output if backward else source))
    return axis


def _taps(image: conv_tables.Source, down: conv_tables.Run, across: conv_tables.Run) -> conv_tables.Segments:
    """(offset in the source, place in the window, divisor)"""
    return [
        (row * image.row + column * image.pixel, *divmod(_joint_label(i, j, image.kernel_width), _MOST_TAPS)[::-1])
        for (i, row), (j, column) in itertools.product(down.links, across.links)
    ]


class OnImages(CpuKernel):
    @classmethod
    def applies(cls, problem: Problem, backend: Target) -> bool:
        return bool(problem.op.channels_last)

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if len(problem.op.windows) > 3:
            return "it takes images with up to three axes"
        if math.prod(window.kernel for window in problem.op.windows) > _MOST_TAPS:
            return f"it takes windows of at most {_MOST_TAPS} pixels"
        return super().declines(problem, backend)

    def pooling(self, op: ops.Pool, image: Tensor, mode: int, *, backward: bool = False) -> Fields:
        """`mode` counts for a maximum only."""
        read = slid(image, op.windows, image.shape[-1], channels_last=True) if backward else image
        windows, (height, width, channels) = two_axes(op.windows, read)
        rows, columns = linked(functools.partial(_axis, op, backward=backward), op.windows, image, read)
        source = conv_tables.Source(rows, columns, windows[1].kernel, channels, channels, width * channels, 0)
        tables = conv_tables.gathering(source, channels, _taps)
        values = [place if op.kind == "max" else 1 / divisor for _, place, divisor in tables.segments]
        return {
            "mode": mode if op.kind == "max" else self.native.AVERAGE,
            "channels": channels,
            "source_size": height * width * channels,
            "target_size": len(rows) * len(columns) * channels,
            "tasks": self.table(tables.tasks),
            "task_count": len(tables.tasks),
            "taps": self.table(tables.segments),
            "values": self.table(values, self.dtype),
        }


class Pool(OnImages):
    op = ops.Pool
    name = "channels last"

    def book(self, memory: Memory) -> None:
        problem, self.winners = self.problem, None
        if problem.gradients and problem.op.kind == "max":
            self.winners = memory.workspace("winners", problem.output.sized(problem.capacity), self.dtype)

    def forward(self, o: Operands) -> list[Command]:
        mode = self.native.MAXIMUM_AND_WINNER if self.winners else self.native.MAXIMUM
        return self._run(o, o.inputs[0], o.outputs[0], mode, backward=False)

    def backward(self, o: Operands) -> list[Command]:
        return self._run(o, o.output_gradients[0], o.input_gradients[0], self.native.MAXIMUM_BACKWARD, backward=True)

    def images(self) -> tuple[Tensor, int]:
        """The input as channels-last images, and how many of its axes count those."""
        return self.problem.input(0), 1

    def _run(self, o: Operands, source: int, target: int, mode: int, *, backward: bool) -> list[Command]:
        image, axes = self.images()
        fields = {"pool": self.pooling(self.problem.op, image, mode, backward=backward)}
        fields["events"] = extent(self.problem.input(0), axes)
        return [self.native.pool(fields | {"source": source, "target": target, "winners": o.at(self.winners)})]


class Depthwise(OnImages):
    """A convolution with a group for each channel, which would leave all lanes of a product but one idle."""

    op = ops.Conv
    name = "depthwise"

    @classmethod
    def applies(cls, problem: Problem, backend: Target) -> bool:
        options = backend.options
        chosen = {options.conv_forward, options.conv_backward_data, options.conv_backward_filter} != {"auto"}
        fits = not problem.op.pool and problem.input(1).shape[-2:] == (1, problem.op.groups)
        return fits and not chosen and super().applies(problem, backend)

    def book(self, memory: Memory) -> None:
        self.book_partials(memory, 1, self.backend.threads)
        self.book_partials(memory, 2, self.backend.threads)

    def forward(self, o: Operands) -> list[Command]:
        return [self.native.depthwise(self._fields(o))]

    def backward(self, o: Operands) -> list[Command]:
        fields: Fields = {"layer": self._fields(o), "data": self._tables_for(backward=True)}
        fields |= {
            "weight_size": self.problem.input(1).count(1),
            "dy": o.output_gradients[0],
            "dx": o.input_gradients[0],
        }
        return [self.native.depthwise_backward(fields | {"dweight": self.partial(o, 1), "dbias": self.partial(o, 2)})]

    def _tables_for(self, *, backward: bool) -> Fields:
        return self.pooling(ops.Pool("max", self.problem.op.windows), self.problem.input(0), 0, backward=backward)

    def _fields(self, o: Operands) -> Fields:
        fields = {"pool": self._tables_for(backward=False), "events": extent(self.problem.output, 1)}
        return (
            fields
            | dict(zip(("x", "weight", "bias"), o.inputs, strict=False))
            | {"ending": self.ending(o), "y": o.outputs[0]}
        )
