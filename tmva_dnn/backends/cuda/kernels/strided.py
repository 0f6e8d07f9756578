"""Ops that move, combine or reduce elements of any type."""

import math
from typing import Any

import numpy as np

from ....graph import FLOATS, ops
from ....schedule import Memory
from ...base import Problem
from .. import sources
from ..arrays import dense
from ..commands import Command, Ref
from . import walks
from .base import Commands, GpuKernel, Operands, function_arguments


class Strided(GpuKernel):
    floats_only = False

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        axes = max(sum(size != 1 for size in tensor.shape) for tensor in (problem.input(0), problem.output))
        return (
            f"a tensor has more than {walks.MOST_AXES} axes that are longer than 1" if axes > walks.MOST_AXES else None
        )

    def result(self, o: Operands) -> tuple[int, ...]:
        return self.problem.output.sized(o.events)

    def broadcast(self, o: Operands) -> dict[str, Any]:
        """The walk over the result, with all inputs as its operands."""
        shape = self.result(o)
        return walks.walk(
            shape, *(walks.stretched(self.shape(o, i), len(shape)) for i in range(len(self.problem.inputs)))
        )

    def scaled(self, y: Ref, count: int, factor: float) -> Command:
        function = function_arguments(ops.Activation("affine", factor, 0))
        return self.family.each("activation", "activation_forward", count, x=y, y=y, count=count, **function)


class Reshape(Strided):
    op = ops.Reshape

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        return None

    def forward(self, o: Operands) -> Commands:
        yield walks.copy(self.family, self.shape(o), o.x[0], None, o.y[0])

    def backward(self, o: Operands) -> Commands:
        yield walks.copy(self.family, self.shape(o), o.dy[0], None, o.dx[0])


class Cast(Strided):
    op = ops.Cast

    def forward(self, o: Operands) -> Commands:
        yield walks.copy(self.family, self.shape(o), o.x[0], None, o.y[0], result=self.problem.op.dtype)


class Transpose(Strided):
    op = ops.Transpose

    def book(self, memory: Memory) -> None:
        """What suits tiles with one event suits them with any number."""
        self.can_slope = bool(self._matrices(1))

    def forward(self, o: Operands) -> Commands:
        yield walks.transpose(self.family, self.shape(o), self.problem.op.order, o.x[0], o.y[0])

    def backward(self, o: Operands) -> Commands:
        if matrices := self._matrices(o.events):
            yield walks.turn(self.family, matrices, o.dy[0], {"out": o.dx[0], **self.slope_arguments(o)})
        else:
            yield walks.transpose(self.family, self.result(o), self.problem.op.inverse.order, o.dy[0], o.dx[0])

    def _matrices(self, events: int) -> tuple[int, int, int] | None:
        """Of the gradient that arrives."""
        return walks.as_matrices(self.family, self.problem.output.sized(events), self.problem.op.inverse.order)


class Expand(Strided):
    op = ops.Expand

    def forward(self, o: Operands) -> Commands:
        shape = self.result(o)
        yield walks.copy(self.family, shape, o.x[0], walks.stretched(self.shape(o), len(shape)), o.y[0])


class Slice(Strided):
    op = ops.Slice

    def forward(self, o: Operands) -> Commands:
        op, strides = self.problem.op, list(dense(self.shape(o)))
        first = o.x[0] + op.start * strides[op.axis]
        strides[op.axis] *= op.step if op.count != 1 else 1
        yield walks.copy(self.family, self.result(o), first, strides, o.y[0])


class Concat(Strided):
    op = ops.Concat

    def forward(self, o: Operands) -> Commands:
        for position, shape, start, strides in self._parts(o):
            yield walks.copy(self.family, shape, o.x[position], None, o.y[0] + start, strides)

    def backward(self, o: Operands) -> Commands:
        for position, shape, start, strides in self._parts(o):
            if o.dx[position]:
                yield walks.copy(self.family, shape, o.dy[0] + start, strides, o.dx[position])

    def _parts(self, o: Operands) -> Any:
        axis, strides, start = self.problem.op.axis, dense(self.result(o)), 0
        for position in range(len(self.problem.inputs)):
            shape = self.shape(o, position)
            yield position, shape, start, strides
            start += shape[axis] * strides[axis]


class Compare(Strided):
    op = ops.Compare

    def forward(self, o: Operands) -> Commands:
        kind, fields = sources.member("strided", "Comparison", self.problem.op.kind), self.broadcast(o)
        yield walks.strided(self.family, "compare", fields["count"], a=o.x[0], b=o.x[1], y=o.y[0], kind=kind, **fields)


class Where(Strided):
    op = ops.Where

    def forward(self, o: Operands) -> Commands:
        family, fields = type(self.family)(self.backend, self.problem.output.dtype), self.broadcast(o)
        yield walks.strided(family, "choose", fields["count"], a=o.x[0], b=o.x[1], c=o.x[2], y=o.y[0], **fields)


class Binary(Strided):
    op = ops.Binary

    def book(self, memory: Memory) -> None:
        problem = self.problem
        needed = any(problem.gradients) and problem.op.kind in ("mul", "div")
        self.terms = self.scratch(memory, "terms", needed * problem.output.count(problem.capacity), "backward")

    def forward(self, o: Operands) -> Commands:
        operands = ((o.x[position], self.shape(o, position)) for position in range(2))
        yield walks.combine(self.family, self.problem.op.kind, self.result(o), o.y[0], *operands)

    def backward(self, o: Operands) -> Commands:
        kind, shape, family = self.problem.op.kind, self.result(o), self.family
        for position in (position for position in range(2) if o.dx[position]):
            own, terms = self.shape(o, position), self.at(o, self.terms) or o.dy[0]
            if self.terms:
                other = 1 if kind == "div" else 1 - position
                yield walks.combine(family, kind, shape, terms, (o.dy[0], shape), (o.x[other], self.shape(o, other)))
            if kind == "div" and position:
                yield walks.combine(family, "mul", shape, terms, (terms, shape), (o.y[0], shape))
            axes = [axis for axis, stride in enumerate(walks.stretched(own, len(shape))) if not stride]
            sign = -1 if position and kind in ("sub", "div") else 1
            yield walks.reduce(family, "add", shape, axes, terms, o.dx[position], sign)


class Reduce(Strided):
    op = ops.Reduce

    def book(self, memory: Memory) -> None:
        """Axes that are neighbours are as the steps of a sequence, whose kernel gives the gradient in one pass."""
        axes = self.problem.op.axes
        self.can_slope = self.dtype in FLOATS and bool(axes) and axes[-1] - axes[0] == len(axes) - 1

    def forward(self, o: Operands) -> Commands:
        op = self.problem.op
        if any(self.shape(o)[axis] == 0 for axis in op.axes):
            value = (
                math.nan
                if op.kind == "mean"
                else ops.Reduce(op.kind, (0,)).forward(ops.Call(), np.empty(0, self.dtype))[0]
            )
            yield walks.fill(self.family, o.y[0], math.prod(self.result(o)), float(value))
            return
        kind = {"sum": "add", "mean": "add", "prod": "mul"}.get(op.kind, op.kind)
        yield walks.reduce(self.family, kind, self.shape(o), op.axes, o.x[0], o.y[0], self._divisor(o))

    def backward(self, o: Operands) -> Commands:
        op, shape = self.problem.op, self.shape(o)
        if self.can_slope:
            first, end = op.axes[0], op.axes[-1] + 1
            parts = {"events": shape[:first], "steps": shape[first:end], "features": shape[end:]}
            given = {name: math.prod(part) for name, part in parts.items()} | self.slope_arguments(o)
            kind = sources.member("sequence", "Pooling", op.kind)
            yield self.family.each(
                "sequence", "share_steps", math.prod(shape), dy=o.dy[0], dx=o.dx[0], kind=kind, **given
            )
            return
        yield walks.copy(self.family, shape, o.dy[0], walks.stretched(self.result(o), len(shape)), o.dx[0])
        if self._divisor(o) > 1:
            yield self.scaled(o.dx[0], math.prod(shape), 1 / self._divisor(o))

    def _divisor(self, o: Operands) -> int:
        op = self.problem.op
        return math.prod(self.shape(o)[axis] for axis in op.axes) if op.kind == "mean" else 1
