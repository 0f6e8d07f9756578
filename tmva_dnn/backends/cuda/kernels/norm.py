"""Batch normalisation along the last axis, and the column sums that its kernels also give."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ....graph import ops
from ....schedule import Memory
from ..arrays import DeviceArray
from ..commands import THREADS, Command, Ref, Shape, absolute
from .base import Commands, Family, GpuKernel, Operands, kind_of

_NARROW, _FEW_ROWS = 8, 256
"""The channels of a block that is alone with all their rows, and the most rows for which that beats two launches."""
_MOST_ACROSS = 1 << 12
"""Beyond so many blocks of 32 channels, those of `_NARROW` would come near the limit of a grid's second axis."""


class Table:
    """How blocks share out a matrix of up to `rows` rows. `scratch` counts the elements that their sums need."""

    def __init__(self, family: Family, rows: int, channels: int) -> None:
        self.family, self.channels, self.across = family, channels, -(-channels // 32)
        self.part_count = self._blocks(rows, 1)
        self.scratch = self.part_count * channels * 24 // family.item

    def launch(
        self, name: str, rows: int, parts: Ref | None, blocks: int | None = None, /, **arguments: Any
    ) -> Command:
        sizes = {
            "parts": parts,
            "part_count": self.part_count,
            "rows": rows,
            "channels": self.channels,
            "stride": self.channels,
        }
        shape = Shape((blocks or self._blocks(rows, 4), self.across))
        if arguments.get("alone"):
            shape = Shape((1, -(-self.channels // _NARROW)))
        return self.family.launch("normalization", name, shape, **sizes | arguments)

    def summed(self, name: str, rows: int, parts: Ref, /, **arguments: Any) -> tuple[list[Command], dict[str, Any]]:
        """The first launch if one is needed, and what the second must be told."""
        if rows <= _FEW_ROWS and self.across < _MOST_ACROSS:
            return [], {"alone": 1}
        return [self.launch(name, rows, parts, self.part_count, **arguments)], {}

    def column_sums(self, rows: int, matrix: Ref, parts: Ref, sums: Ref, stride: int) -> Commands:
        first, told = self.summed("sum_gradients", rows, parts, dy=matrix, stride=stride)
        return [*first, self.launch("finish_gradients", rows, parts, 1, dy=matrix, stride=stride, dbeta=sums, **told)]

    def _blocks(self, rows: int, per_processor: int) -> int:
        lines = THREADS // max(min(self.channels, 32), 1)
        return max(
            1,
            min(-(-rows // (4 * lines)), per_processor * self.family.backend.device.processors // max(self.across, 1)),
        )


class Parts(NamedTuple):
    """Sums that another kernel leaves, and how many of them there are for a number of events."""

    array: DeviceArray
    counts: Callable[[int], int]


class BatchNorm(GpuKernel):
    """If it `takes_parts`, the convolutions next to it may be asked for its `moments` and its `gradient_parts`."""

    op = ops.BatchNorm
    can_slope = True
    moments: Parts | None = None
    gradient_parts: Parts | None = None

    @property
    def takes_parts(self) -> bool:
        return type(self) is BatchNorm and not self.problem.has(5)

    def book(self, memory: Memory) -> None:
        problem = self.problem
        *leading, channels = problem.input(0).sized(problem.capacity)
        self.table = Table(self.family, math.prod(leading), channels)
        self.saved = memory.workspace("moments", (2, channels), self.dtype) if problem.training else None
        self.sums = self.scratch(memory, "sums", self.table.scratch * problem.training)
        self.gradient_sums = self.scratch(
            memory, "gradient sums", self.table.scratch * any(problem.gradients), "backward"
        )

    def forward(self, o: Operands) -> Commands:
        table, rows, parts = self.table, self.rows(o), self.at(o, self.sums)
        operands = dict(zip(("x", "gamma", "beta", "mean", "variance"), o.x, strict=False))
        operands |= {"y": o.y[0], "epsilon": self.problem.op.epsilon, **self._padding(o)}
        if self.moments:
            operands |= {"about_zero": 1, **self._left(o, self.moments)}
        elif self.saved:
            first, told = table.summed("sum_moments", rows, parts, x=o.x[0], **self._padding(o))
            operands |= told
            yield from first
        if self.saved:
            operands |= {"saved": self.at(o, self.saved), "momentum": self.momentum(o)}
        yield table.launch("normalise_batch" if self.saved else "normalise_running", rows, parts, **operands)

    def backward(self, o: Operands) -> Commands:
        table, rows, parts = self.table, self.rows(o), self.at(o, self.gradient_sums)
        operands = {"dy": o.dy[0], "x": o.x[0], "saved": self.at(o, self.saved), **self._padding(o)}
        if self.gradient_parts:
            operands |= self._left(o, self.gradient_parts)
        else:
            first, told = table.summed("sum_gradients", rows, parts, **operands)
            operands |= told
            yield from first
        operands |= {"gamma": o.x[1], "dx": o.dx[0], "dgamma": o.dx[1], "dbeta": o.dx[2]}
        yield table.launch("finish_gradients", rows, parts, sloped_kind=kind_of(self.slope or ops.IDENTITY), **operands)

    def rows(self, o: Operands) -> int:
        return math.prod(self.shape(o)[:-1])

    def momentum(self, o: Operands) -> float:
        events = self.shape(o)[0]
        return float(self.problem.op.momentum * events / max(o.batch, events))

    def _left(self, o: Operands, parts: Parts) -> dict[str, Any]:
        return {"parts": absolute(parts.array), "part_count": parts.counts(self.shape(o)[0])}

    def _padding(self, o: Operands) -> dict[str, Any]:
        return {"lengths": o.x[5], "steps": self.shape(o)[1]} if o.x[5] else {}
