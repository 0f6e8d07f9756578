"""Pooling, and the description of windows that it shares with convolution."""

import math
from typing import Any

import numpy as np

from ....graph import Window, ops
from ....schedule import Memory
from ...base import Problem
from ..sources import C_TYPES
from . import walks
from .base import Commands, GpuKernel, Operands
from .pointwise import SequencePool


def window_settings(problem: Problem) -> dict[str, Any]:
    """The three axes of window.cuh."""
    axes = list(zip(problem.input(0).sized(1)[1:-1], problem.op.windows, strict=True))
    return {
        f"AXIS_{i}": ", ".join(map(str, (size, w.outputs(size), w.kernel, w.stride, w.dilation, w.before, w.after)))
        for i, (size, w) in enumerate([(1, Window(1))] * (3 - len(axes)) + axes)
    }


class Windowed(GpuKernel):
    can_slope = True

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        if not problem.input(0).count(1):
            return "the image is empty"
        return "it takes at most three spatial axes" if len(problem.op.windows) > 3 else None


class WholePool(SequencePool):
    """One window that is the whole image. Its pixels are as the steps of a sequence, and threads share them out."""

    op = ops.Pool

    @classmethod
    def applies(cls, problem: Problem, backend: Any) -> bool:
        axes = zip(problem.input(0).sized(1)[1:-1], problem.op.windows, strict=True)
        whole = all(w.kernel == size and w.dilation == 1 and w.before == w.after == 0 for size, w in axes)
        return whole and set(problem.output.sized(1)[1:-1]) == {1} and problem.input(0).count(1) > 0

    def sizes(self, o: Operands) -> dict[str, Any]:
        events, *pixels, channels = self.shape(o)
        return {"events": events, "steps": math.prod(pixels), "features": channels}

    def forward(self, o: Operands) -> Commands:
        shape = tuple(self.sizes(o).values())
        kind, divisor = ("max", 1) if self.problem.op.kind == "max" else ("add", shape[1])
        yield walks.reduce(self.family, kind, shape, [1], o.x[0], o.y[0], divisor)


class Pool(Windowed):
    op = ops.Pool

    def book(self, memory: Memory) -> None:
        problem, op = self.problem, self.problem.op
        channels = problem.output.sized(1)[-1]
        winner = np.min_scalar_type(math.prod(window.kernel for window in op.windows)).name
        self.run = self.family.width(channels)
        self.settings = window_settings(problem) | {"CHANNELS": channels, "RUN": self.run, "WINNER": C_TYPES[winner]}
        self.settings |= {"MAXIMUM": op.kind == "max", "COUNT_PADDING": op.count_padding}
        kept = op.kind == "max" and any(problem.gradients)
        self.winners = memory.workspace("winners", problem.output.sized(problem.capacity), winner) if kept else None

    def forward(self, o: Operands) -> Commands:
        count = self.problem.output.count(o.events) // self.run
        operands = {"x": o.x[0], "y": o.y[0], "winners": self.at(o, self.winners), "count": count}
        yield self.family.each("pool", "pool_forward", count, self.settings, **operands)

    def backward(self, o: Operands) -> Commands:
        count = math.prod(self.shape(o)) // self.run
        operands = {"dy": o.dy[0], "dx": o.dx[0], "winners": self.at(o, self.winners), "count": count}
        yield self.family.each("pool", "pool_backward", count, self.settings, **operands, **self.slope_arguments(o))
