"""Arithmetic on two tensors, and reductions, which also undo broadcasting in the gradients of the former."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from ....graph import FLOATS, Tensor, ops
from ....schedule import Booking, Memory
from ...base import Problem
from .. import instruction_sets
from .base import Command, Operands, Target, extent
from .strided import View, Walking, strides

_FEWEST_OWN_ROWS = 16
_REDUCTIONS = {"max": ("max", -math.inf), "min": ("min", math.inf), "prod": ("mul", 1)}


class _Stage(NamedTuple):
    """Reduces the neighbouring axes of x from `first` to before `end`. Only the last may lack a `result` of its own."""

    x: Tensor
    first: int
    end: int
    parts: Booking | None
    result: Booking | None


class _Reducing(Walking):
    def _book_stages(self, memory: Memory, x: Tensor, axes: Sequence[int], during: Any, *, keep: bool) -> list[_Stage]:
        """One for each run of axes, the last run first. With `keep`, the final result goes to scratch too.

        Threads that split the columns of many rows would each pull most of the tensor into their caches.
        """
        runs: list[tuple[int, int]] = []
        for axis in axes:
            joins = runs and all(size == 1 for size in x.shape[runs[-1][1] : axis])
            runs.append((runs.pop()[0] if joins else axis, axis + 1))
        stages, threads = [], self.backend.threads
        for first, end in reversed(runs):
            y, parts, result = ops.Reduce("sum", tuple(range(first, end))).infer(x), None, None
            if threads > 1 and extent(x, first)["fixed"] == 1 and x.count(1) >= _FEWEST_OWN_ROWS * threads * y.count(1):
                parts = memory.scratch("parts", (threads, y.count(1)), self.dtype, during=during)
            if keep or first != runs[0][0]:
                result = memory.scratch("reduced", y.sized(self.problem.capacity), self.dtype, during=during)
            stages.append(_Stage(x, first, end, parts, result))
            x = y
        return stages

    def _reduce(self, o: Operands, kind: str, stages: Sequence[_Stage], source: int, target: int) -> list[Command]:
        operation, start = _REDUCTIONS.get(kind, ("add", 0))
        commands: list[Command] = []
        for x, first, end, parts, result in stages:
            middle, inner = (math.prod(x.sized(1)[part]) for part in (slice(first, end), slice(end, None)))
            fields = {"operation": self.native.OPERATIONS.index(operation), "start": start, "by_rows": False}
            fields |= {"outer": extent(x, first), "middle": middle, "inner": inner, "x": source}
            if parts:
                shared = self.native.reduction(fields | {"y": o.at(parts), "gain": 1, "by_rows": True})
                commands += [shared, *self._meeting]
                fields |= {"x": o.at(parts), "middle": self.backend.threads}
            source = o.at(result) or target
            commands.append(self.native.reduction(fields | {"y": source, "gain": 1 / middle if kind == "mean" else 1}))
            commands += self._meeting if result else []
        return commands

    @property
    def _meeting(self) -> list[Command]:
        """What must come between two commands, unless each thread keeps to its events."""
        return [] if self.problem.output.per_event else [instruction_sets.runtime().BARRIER]


class Reduce(_Reducing):
    op: ClassVar[type[ops.Op]] = ops.Reduce

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if not problem.op.axes:
            return "it has no axis to reduce"
        if problem.output.dtype not in FLOATS and (problem.op.kind == "mean" or not problem.output.per_event):
            return "it reduces integers only within an event, and not to their mean"
        return super().declines(problem, backend)

    def book(self, memory: Memory) -> None:
        axes = self.problem.op.axes if self.dtype in FLOATS else ()
        self.stages = self._book_stages(memory, self.problem.input(0), axes, "forward", keep=False)

    def forward(self, o: Operands) -> list[Command]:
        kind, x, y = self.problem.op.kind, self.problem.input(0), self.problem.output
        if self.stages:
            return self._reduce(o, kind, self.stages, o.inputs[0], o.outputs[0])
        operation, start = _REDUCTIONS.get(kind, ("add", 0))
        result, (given,) = View(o.outputs[0], strides(y)), self.broadcast(o, 0)
        first = given if math.isinf(start) else View(self.table([start], self.dtype), [0] * y.rank)
        return [self.walk("copy", y, result, first), self.walk(operation, x, result, result, given)]

    def backward(self, o: Operands) -> list[Command]:
        x, y = self.problem.input(0), self.problem.output
        gain = y.count(1) / x.count(1) if self.problem.op.kind == "mean" else 1
        return [self.scaled(x, o.input_gradients[0], View(o.output_gradients[0], strides(y)), gain)]


class Binary(_Reducing):
    """The gradient of an operand that is broadcast is first taken in the result's shape, and then summed."""

    op = ops.Binary

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if problem.output.dtype not in FLOATS and problem.op.kind == "div":
            return "it does not divide integers"
        return super().declines(problem, backend)

    def book(self, memory: Memory) -> None:
        problem, y = self.problem, self.problem.output
        self.sums: dict[int, tuple[Booking | None, list[_Stage]]] = {}
        for position in filter(problem.wants, range(2)):
            operand, whole = problem.input(position), None
            shape = (1,) * (y.rank - operand.rank) + operand.shape
            if shape == y.shape:
                continue
            if problem.op.kind != "add":
                whole = memory.scratch("gradient", y.sized(problem.capacity), self.dtype, during="backward")
            if shared := y.per_event and not operand.per_event:
                self.book_partials(memory, position, self.backend.threads)
            axes = [axis for axis in range(y.per_event, y.rank) if shape[axis] != y.shape[axis]]
            self.sums[position] = whole, self._book_stages(memory, y, axes, "backward", keep=shared)

    def forward(self, o: Operands) -> list[Command]:
        return self.mapped(o, self.problem.op.kind, *self.broadcast(o, 0, 1))

    def backward(self, o: Operands) -> list[Command]:
        wholes = [o.at(self.sums[i][0]) if i in self.sums else o.input_gradients[i] for i in range(2)]
        commands = self._gradients(o, *wholes)
        for position, (whole, stages) in self.sums.items():
            source = o.at(whole) or o.output_gradients[0]
            commands += self._meeting + self._reduce(o, "sum", stages, source, o.input_gradients[position])
            if position in self.partials:
                fields = {"rows": extent(self.problem.output, 1), "columns": self.partials[position].size}
                fields |= {"x": o.at(stages[-1].result) if stages else source, "sums": self.partial(o, position)}
                commands.append(self.native.column_sums(fields))
        return commands

    def _gradients(self, o: Operands, *targets: int) -> list[Command]:
        kind, result, (a, b) = self.problem.op.kind, self.problem.output, self.broadcast(o, 0, 1)
        y, dy, da, db = (View(data, strides(result)) for data in (o.outputs[0], o.output_gradients[0], *targets))
        if kind == "add" and da.data and db.data:
            return [self.walk("copy_twice", result, da, dy, db)]
        commands = []
        if da.data:
            commands.append(
                self.walk(kind, result, da, dy, b) if kind in ("mul", "div") else self.walk("copy", result, da, dy)
            )
        if db.data and kind == "mul":
            commands.append(self.walk("mul", result, db, dy, a))
        elif db.data:
            commands.append(self.scaled(result, db.data, dy, 1 if kind == "add" else -1))
            for operation, other in (("mul", y), ("div", b)) if kind == "div" else ():
                commands += [*self._meeting, self.walk(operation, result, db, db, other)]
        return commands
