"""Ops that come down to walking tensors with strides: copies, arithmetic and reductions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ....graph import Shape, Tensor, known, ops
from ...base import Problem
from .base import Command, CpuKernel, Operands, Target, extent

_MOST_AXES = 7


class View(NamedTuple):
    """A reference, and the strides in elements along each axis of the result."""

    data: int
    strides: Sequence[int]


def strides(tensor: Tensor, rank: int | None = None) -> list[int]:
    """The strides of a tensor that is broadcast to `rank` axes."""
    own = [
        0 if size == 1 else math.prod(map(known, tensor.shape[axis + 1 :])) for axis, size in enumerate(tensor.shape)
    ]
    return [0] * ((tensor.rank if rank is None else rank) - tensor.rank) + own


class Walking(CpuKernel):
    name = "strided"

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        return (
            f"it has more than {_MOST_AXES} axes"
            if problem.output.rank > _MOST_AXES
            else super().declines(problem, backend)
        )

    def walk(self, operation: str, result: Tensor, y: View, a: View, b: View | None = None) -> Command:
        """y = a (operation) b over the shape of `result`, with axes merged wherever all three allow it."""
        views = (a, b or View(0, [0] * result.rank), y)
        axes: list[list[int]] = []
        for axis, size in enumerate(result.sized(1)):
            steps = [view.strides[axis] for view in views]
            if axes and (size == 1 or axes[-1][1:] == [step * size for step in steps]):
                axes[-1] = axes[-1] if size == 1 else [axes[-1][0] * size, *steps]
            elif size > 1 or result.per_event:
                axes.append([size, *steps])
        if not axes or axes[-1][3] != 1:
            axes.append([1, 0, 0, 1])
        lead = {"fixed": 0, "per_event": axes[0][0]} if result.per_event else {"fixed": axes[0][0], "per_event": 0}
        sizes, *steps_of = ([*column, *[0] * (_MOST_AXES + 1 - len(axes))] for column in zip(*axes, strict=True))
        operands = {
            name: {"data": view.data, "strides": own} for name, view, own in zip("aby", views, steps_of, strict=True)
        }
        fields = {"operation": self.native.OPERATIONS.index(operation), "rank": len(axes), "lead": lead, "sizes": sizes}
        command: Command = self.native.strided(fields | operands)
        return command

    def copy(self, result: Tensor, y: int, x: int, x_strides: Sequence[int] | None = None) -> Command:
        return self.walk("copy", result, View(y, strides(result)), View(x, x_strides or strides(result)))

    def scaled(self, result: Tensor, y: int, x: View, factor: float) -> Command:
        return self.walk(
            "mul", result, View(y, strides(result)), x, View(self.table([factor], self.dtype), [0] * result.rank)
        )


class Reshape(Walking):
    op = ops.Reshape

    def forward(self, o: Operands) -> list[Command]:
        return [self.copy(self.problem.output, o.outputs[0], o.inputs[0])]

    def backward(self, o: Operands) -> list[Command]:
        return [self.copy(self.problem.output, o.input_gradients[0], o.output_gradients[0])]


class Transpose(Walking):
    op = ops.Transpose

    def forward(self, o: Operands) -> list[Command]:
        own = strides(self.problem.input(0))
        return [
            self.copy(self.problem.output, o.outputs[0], o.inputs[0], [own[axis] for axis in self.problem.op.order])
        ]

    def backward(self, o: Operands) -> list[Command]:
        own, order = strides(self.problem.output), self.problem.op.inverse.order
        return [
            self.copy(self.problem.input(0), o.input_gradients[0], o.output_gradients[0], [own[axis] for axis in order])
        ]


class Expand(Walking):
    op = ops.Expand

    def forward(self, o: Operands) -> list[Command]:
        y = self.problem.output
        return [self.copy(y, o.outputs[0], o.inputs[0], strides(self.problem.input(0), y.rank))]


class Slice(Walking):
    op = ops.Slice

    def forward(self, o: Operands) -> list[Command]:
        op, own = self.problem.op, strides(self.problem.input(0))
        start = o.inputs[0] + known(op.start) * own[op.axis] * self.itemsize
        own[op.axis] *= op.step
        return [self.copy(self.problem.output, o.outputs[0], start, own)]


class Concat(Walking):
    op = ops.Concat

    def forward(self, o: Operands) -> list[Command]:
        return [
            self.walk("copy", part, inside, View(x, strides(part)))
            for (part, inside), x in zip(self._parts(o.outputs[0]), o.inputs, strict=False)
        ]

    def backward(self, o: Operands) -> list[Command]:
        parts = zip(self._parts(o.output_gradients[0]), o.input_gradients, strict=False)
        return [self.walk("copy", part, View(dx, strides(part)), inside) for (part, inside), dx in parts if dx]

    def _parts(self, whole: int) -> list[tuple[Tensor, View]]:
        parts, steps, axis = [], strides(self.problem.output), self.problem.op.axis
        for part in filter(None, self.problem.inputs):
            parts.append((part, View(whole, steps)))
            whole += part.sized(1)[axis] * steps[axis] * self.itemsize
        return parts


class Binary(Walking):
    op = ops.Binary

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if any(problem.wants(position) and problem.input(position) != problem.output for position in range(2)):
            return "it has no gradient for an operand that is broadcast"
        return super().declines(problem, backend)

    def forward(self, o: Operands) -> list[Command]:
        y = self.problem.output
        return [self.walk(self.problem.op.kind, y, View(o.outputs[0], strides(y)), *self._operands(o))]

    def backward(self, o: Operands) -> list[Command]:
        kind, result, (a, b) = self.problem.op.kind, self.problem.output, self._operands(o)
        y, dy, da, db = (
            View(data, strides(result)) for data in (o.outputs[0], o.output_gradients[0], *o.input_gradients[:2])
        )
        commands = []
        if da.data:
            commands.append(
                self.walk(kind, result, da, dy, b) if kind in ("mul", "div") else self.walk("copy", result, da, dy)
            )
        if db.data and kind == "mul":
            commands.append(self.walk("mul", result, db, dy, a))
        elif db.data:
            commands.append(self.scaled(result, db.data, dy, 1 if kind == "add" else -1))
            commands += (
                [self.walk("mul", result, db, db, y), self.walk("div", result, db, db, b)] if kind == "div" else []
            )
        return commands

    def _operands(self, o: Operands) -> list[View]:
        return [View(o.inputs[i], strides(self.problem.input(i), self.problem.output.rank)) for i in range(2)]


class Reduce(Walking):
    op = ops.Reduce

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        axes = problem.op.axes
        if not axes or any(size != 1 for size in problem.output.shape[axes[0] : axes[-1]]):
            return "its axes are not neighbours"
        return super().declines(problem, backend)

    def forward(self, o: Operands) -> list[Command]:
        op, x = self.problem.op, self.problem.input(0)
        operation, start = {"max": ("max", -math.inf), "min": ("min", math.inf), "prod": ("mul", 1)}.get(
            op.kind, ("add", 0)
        )
        inner: Shape = x.shape[op.axes[-1] + 1 :]
        sizes = {"outer": extent(x, op.axes[0]), "middle": self._middle, "inner": x.shaped(*inner).count(1)}
        fields = {"operation": self.native.OPERATIONS.index(operation), "start": start, "gain": self._gain}
        return [self.native.reduction(fields | sizes | {"x": o.inputs[0], "y": o.outputs[0]})]

    def backward(self, o: Operands) -> list[Command]:
        dy = View(o.output_gradients[0], strides(self.problem.output))
        return [self.scaled(self.problem.input(0), o.input_gradients[0], dy, self._gain)]

    @property
    def _middle(self) -> int:
        return self.problem.input(0).count(1) // self.problem.output.count(1)

    @property
    def _gain(self) -> float:
        return 1 / self._middle if self.problem.op.kind == "mean" else 1
