"""Pooling, and the two-axis view of images that it shares with convolution."""

from collections.abc import Sequence

import numpy as np

from ....graph import Tensor, Window, ops
from ....schedule import Memory
from ...base import Problem
from .base import Command, CpuKernel, Fields, Operands, Target, extent

_MOST_PIXELS = 1 << 24  # pixel numbers are kept as floating-point numbers


def planar(windows: Sequence[Window], image: Tensor) -> tuple[tuple[Window, ...], tuple[int, ...]]:
    """The windows and the (height, width, channels) of an image; one with a single axis has a height of 1."""
    missing = 2 - len(windows)
    return (*[Window(1)] * missing, *windows), (*[1] * missing, *image.sized(1)[1:])


class OnImages(CpuKernel):
    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if len(problem.op.windows) > 2 or not problem.op.channels_last:
            return "it takes channels-last images with one or two axes"
        if problem.input(0).shaped(*problem.input(0).shape[1:-1]).count(1) > _MOST_PIXELS:
            return f"it takes at most {_MOST_PIXELS} pixels"
        return super().declines(problem, backend)

    def pooling(self, op: ops.Pool, image: Tensor, *, backward: bool = False) -> Fields:
        windows, (*sizes, channels) = planar(op.windows, image)
        links, divisors = [], []
        for window, size in zip(windows, sizes, strict=True):
            outputs = range(window.outputs(size))
            divisors.append([window.divisor(size, output, count_padding=op.count_padding) for output in outputs])
            sources: list[list[int]] = [[] for _ in range(size if backward else len(outputs))]
            for output in outputs:
                for source in (window.source(output, tap) for tap in window.taps(size, output)):
                    sources[source if backward else output].append(output if backward else source)
            starts = self.table(np.cumsum([0, *map(len, sources)]), "int32")
            links.append(
                {
                    "count": len(sources),
                    "starts": starts,
                    "sources": self.table([i for own in sources for i in own], "int32"),
                }
            )
        height, width = map(len, divisors) if backward else sizes
        factors = 0 if op.kind == "max" else self.table(1 / np.outer(*divisors), self.dtype)
        sizes_read = {"channels": channels, "source_height": height, "source_width": width}
        return {"maximum": op.kind == "max", **sizes_read, "rows": links[0], "columns": links[1], "factors": factors}


class Pool(OnImages):
    op = ops.Pool
    name = "channels last"

    def book(self, memory: Memory) -> None:
        problem = self.problem
        needed = problem.gradients and problem.op.kind == "max"
        self.winners = (
            memory.workspace("winners", problem.output.sized(problem.capacity), self.dtype) if needed else None
        )

    def forward(self, o: Operands) -> list[Command]:
        return self._run(o, o.inputs[0], o.outputs[0], backward=False)

    def backward(self, o: Operands) -> list[Command]:
        return self._run(o, o.output_gradients[0], o.input_gradients[0], backward=True)

    def _run(self, o: Operands, source: int, target: int, *, backward: bool) -> list[Command]:
        x = self.problem.input(0)
        fields = {
            "pool": self.pooling(self.problem.op, x, backward=backward),
            "events": extent(x, 1),
            "backward": backward,
        }
        return [self.native.pool(fields | {"source": source, "target": target, "winners": o.at(self.winners)})]
