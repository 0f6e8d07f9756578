"""Ops that come down to walking tensors with strides: copies, comparisons and look-ups."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from ....graph import FLOATS, Tensor, known, ops
from ....schedule import Memory
from ...base import Problem
from .. import instruction_sets
from .base import Command, CpuKernel, Operands, Target, extent, last_size

_MOST_AXES = 7


class View(NamedTuple):
    """A reference, and the strides in elements along each axis of the result. By default it has the result's type."""

    data: int
    strides: Sequence[int]
    dtype: str = ""


def strides(tensor: Tensor, rank: int | None = None) -> list[int]:
    """The strides of a tensor that is broadcast to `rank` axes."""
    own = [
        0 if size == 1 else math.prod(map(known, tensor.shape[axis + 1 :])) for axis, size in enumerate(tensor.shape)
    ]
    return [0] * ((tensor.rank if rank is None else rank) - tensor.rank) + own


class Walking(CpuKernel):
    name = "strided"
    panel = 0
    dtypes = ("bool", "int32", "int64", *FLOATS)

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if problem.output.rank > _MOST_AXES:
            return f"it has more than {_MOST_AXES} axes"
        return super().declines(problem, backend)

    def walk(self, operation: str, result: Tensor, y: View, *inputs: View, extra: Sequence[int] = ()) -> Command:
        """y = operation(inputs) over the shape of `result`, with axes merged wherever all views allow it."""
        views = (*inputs, *[View(0, [0] * result.rank)] * (3 - len(inputs)), y)
        axes: list[list[int]] = []
        for axis, size in enumerate(result.sized(1)):
            steps = [view.strides[axis] for view in views]
            if axes and (size == 1 or axes[-1][1:] == [step * size for step in steps]):
                axes[-1] = axes[-1] if size == 1 else [axes[-1][0] * size, *steps]
            elif size > 1 or result.per_event:
                axes.append([size, *steps])
        if not axes or axes[-1][-1] != 1:
            axes.append([1, 0, 0, 0, 1])
        sizes, *steps_of = ([*column, *[0] * (_MOST_AXES + 1 - len(axes))] for column in zip(*axes, strict=True))
        types = [view.dtype or result.dtype for view in views]
        fields = {
            "operation": self.native.OPERATIONS.index(operation),
            "typed": set(types) != {self.real},
            "rank": len(axes),
            "lead": {"fixed": 0, "per_event": sizes[0]} if result.per_event else {"fixed": sizes[0], "per_event": 0},
            "sizes": sizes,
            "operands": [
                {
                    "data": view.data,
                    "type": self.dtypes.index(name),
                    "itemsize": np.dtype(name).itemsize,
                    "strides": own,
                }
                for view, name, own in zip(views, types, steps_of, strict=True)
            ],
            "extra": [*extra, 0, 0, 0][:3],
            "panel": self.panel,
        }
        command: Command = self.native.strided(fields)
        return command

    def broadcast(self, o: Operands, *positions: int) -> list[View]:
        """Views of some inputs."""
        tensors, rank = [self.problem.input(position) for position in positions], self.problem.output.rank
        return [View(o.inputs[i], strides(t, rank), t.dtype) for i, t in zip(positions, tensors, strict=True)]

    def mapped(self, o: Operands, operation: str, *inputs: View, extra: Sequence[int] = ()) -> list[Command]:
        y = self.problem.output
        return [self.walk(operation, y, View(o.outputs[0], strides(y)), *inputs, extra=extra)]

    def copy(self, result: Tensor, y: int, x: int, x_strides: Sequence[int] | None = None) -> Command:
        return self.walk("copy", result, View(y, strides(result)), View(x, x_strides or strides(result)))

    def scaled(self, result: Tensor, y: int, x: View, factor: float) -> Command:
        if factor == 1:
            return self.copy(result, y, x.data, x.strides)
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
    op: ClassVar[type[ops.Op]] = ops.Expand

    def forward(self, o: Operands) -> list[Command]:
        return self.mapped(o, "copy", *self.broadcast(o, 0))


class Cast(Expand):
    op = ops.Cast


class Compare(Walking):
    op = ops.Compare

    def forward(self, o: Operands) -> list[Command]:
        return self.mapped(o, self.problem.op.kind, *self.broadcast(o, 0, 1))


class Where(Walking):
    op = ops.Where

    def forward(self, o: Operands) -> list[Command]:
        return self.mapped(o, "where", *self.broadcast(o, 1, 2, 0))


class Gather(Walking):
    op = ops.Gather

    def forward(self, o: Operands) -> list[Command]:
        axis, (x, indices) = self.problem.op.axis, self.broadcast(o, 0, 1)
        others = x._replace(strides=[0 if i == axis else stride for i, stride in enumerate(x.strides)])
        return self.mapped(o, "gather", others, indices, extra=(self.problem.input(0).sized(1)[axis], x.strides[axis]))


class TopK(CpuKernel):
    op = ops.TopK
    name = "insertion"

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        x, most = problem.input(0), instruction_sets.kernels(backend.instruction_set, "float32").MOST_TOP
        if x.dtype not in FLOATS or not 0 < problem.op.axis == x.rank - 1 or known(problem.op.count) > most:
            return f"it takes up to {most} floating-point numbers from the last of several axes"
        return None if problem.output.count(1) else "a tensor is empty"

    def book(self, memory: Memory) -> None:
        self.real = self.problem.input(0).dtype

    def forward(self, o: Operands) -> list[Command]:
        op, x = self.problem.op, self.problem.input(0)
        sizes = {"rows": extent(x, op.axis), "length": last_size(x), "count": op.count}
        return [self.native.top(sizes | {"largest": op.largest, "x": o.inputs[0], "y": o.outputs[0]})]


class MatMul(Walking):
    op = ops.MatMul
    name = "product"

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if problem.output.dtype not in FLOATS or (problem.output.per_event and problem.output.rank == 2):
            return "it takes matrices of floating-point numbers with a fixed size"
        return super().declines(problem, backend)

    def book(self, memory: Memory) -> None:
        size = min(self.native.PANEL_ELEMENTS, known(self.problem.input(0).shape[-1]) * self.native.PANEL_COLUMNS)
        self.scratch = memory.scratch("panel", (size,), self.dtype, private=True)

    def forward(self, o: Operands) -> list[Command]:
        y, self.panel = self.problem.output, o.at(self.scratch)
        extra = (*map(known, y.shape[-2:]), known(self.problem.input(0).shape[-1]))
        leading = y.shaped(*y.shape[:-2])
        return [self.walk("matmul", leading, View(o.outputs[0], strides(y)), *self.broadcast(o, 0, 1), extra=extra)]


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
