"""Pooling and depthwise convolution, and the two-axis view of images that they share with convolution."""

import itertools
import math
from collections.abc import Sequence

from ....graph import Tensor, Window, ops
from ....schedule import Memory
from ...base import Problem
from . import conv_tables
from .base import Command, CpuKernel, Fields, Operands, Target, extent

_MOST_TAPS = 1 << 24  # places in a window are kept as floating-point numbers
_POINT = Window(1)


def two_axes(windows: Sequence[Window], image: Tensor) -> tuple[tuple[Window, ...], tuple[int, ...]]:
    """The windows and the (height, width, channels) of an image; one with a single axis has a height of 1."""
    missing = 2 - len(windows)
    return (*[_POINT] * missing, *windows), (*[1] * missing, *image.sized(1)[1:])


def _axis(window: Window, size: int, op: ops.Pool, *, backward: bool) -> conv_tables.Axis:
    """For an average, a link has its window's divisor in place of the tap."""
    outputs = range(window.outputs(size))
    axis: conv_tables.Axis = [[] for _ in range(size if backward else len(outputs))]
    for output in outputs:
        divisor = 0 if op.kind == "max" else window.divisor(size, output, count_padding=op.count_padding)
        for tap in window.taps(size, output):
            label, source = divisor or tap, window.source(output, tap)
            axis[source if backward else output].append((label, output if backward else source))
    return axis


def _taps(image: conv_tables.Source, down: conv_tables.Run, across: conv_tables.Run) -> conv_tables.Segments:
    """(offset in the source, place in the window, divisor); `_axis` gives meaning to one of the last two."""
    return [
        (row * image.row + column * image.pixel, i * image.kernel_width + j, i * j)
        for (i, row), (j, column) in itertools.product(down.links, across.links)
    ]


class OnImages(CpuKernel):
    @classmethod
    def applies(cls, problem: Problem, backend: Target) -> bool:
        return bool(problem.op.channels_last)

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if len(problem.op.windows) > 2:
            return "it takes images with one or two axes"
        if math.prod(window.kernel for window in problem.op.windows) > _MOST_TAPS:
            return f"it takes windows of at most {_MOST_TAPS} pixels"
        return super().declines(problem, backend)

    def pooling(self, op: ops.Pool, image: Tensor, mode: int, *, backward: bool = False) -> Fields:
        """`mode` counts for a maximum only."""
        windows, (*sizes, channels) = two_axes(op.windows, image)
        rows, columns = (
            _axis(window, size, op, backward=backward) for window, size in zip(windows, sizes, strict=True)
        )
        height, width = map(Window.outputs, windows, sizes) if backward else sizes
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
