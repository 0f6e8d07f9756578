"""Kernels that need no more than their operands: activations, dropout, tables, softmax, losses and sequence pooling."""

from typing import ClassVar

from ....graph import ops
from ....schedule import Memory
from ...base import Problem
from .base import Command, CpuKernel, Fields, Operands, Target, extent, last_size


class Activation(CpuKernel):
    op = ops.Activation
    name = "vector"

    def forward(self, o: Operands) -> list[Command]:
        return self._map(o.inputs[0], o.outputs[0], 0)

    def backward(self, o: Operands) -> list[Command]:
        source = o.outputs[0] if self.problem.op.from_output else o.inputs[0]
        return self._map(source, o.input_gradients[0], o.output_gradients[0])

    def _map(self, x: int, y: int, dy: int) -> list[Command]:
        fields = {"elements": extent(self.problem.output), "function": self.function(self.problem.op)}
        return [self.native.activation(fields | {"x": x, "y": y, "dy": dy})]


class AlongLastAxis(CpuKernel):
    """`schedule.optimized` has moved the op's axis to the end."""

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if problem.op.axis != problem.output.rank - 1:
            return "its axis is not the last"
        return super().declines(problem, backend)


class Dropout(AlongLastAxis):
    op = ops.Dropout
    name = "counter-based"
    chunkable = False

    def forward(self, o: Operands) -> list[Command]:
        return self._drop(o.inputs[0], o.outputs[0])

    def backward(self, o: Operands) -> list[Command]:
        return self._drop(o.output_gradients[0], o.input_gradients[0])

    def _drop(self, x: int, y: int) -> list[Command]:
        op = self.problem.op
        threshold, gain = (op.threshold, 1 / (1 - op.rate)) if self.problem.training else (0, 1)
        fields = {"elements": extent(self.problem.output), "stream": op.stream, "threshold": threshold, "gain": gain}
        return [self.native.dropout(fields | {"x": x, "y": y})]


class Softmax(AlongLastAxis):
    op = ops.Softmax
    name = "vector"

    def forward(self, o: Operands) -> list[Command]:
        y = self.problem.output
        tensors = {"x": o.inputs[0], "y": o.outputs[0], "dy": o.output_gradients[0], "dx": o.input_gradients[0]}
        return [self.native.softmax({"rows": extent(y, -1), "columns": last_size(y), **tensors})]

    backward = forward


class Interpolate(CpuKernel):
    op = ops.Interpolate
    name = "binary search"

    def forward(self, o: Operands) -> list[Command]:
        columns, points = self.problem.input(1).sized(1)
        tensors = {"x": o.inputs[0], "knots": o.inputs[1], "values": o.inputs[2], "y": o.outputs[0]}
        return [
            self.native.interpolation(
                {"rows": extent(self.problem.output, -1), "columns": columns, "points": points, **tensors}
            )
        ]


class Loss(CpuKernel):
    op = ops.Loss
    name = "with its gradient"

    def book(self, memory: Memory) -> None:
        problem = self.problem
        self.unread = [
            None if output else memory.scratch("unread", like.sized(problem.capacity), self.dtype)
            for output, like in zip(problem.outputs, (problem.input(2), problem.input(0)), strict=True)
        ]

    def forward(self, o: Operands) -> list[Command]:
        z = self.problem.input(0)
        fields: Fields = {
            "kind": self.native.LOSS_KINDS.index(self.problem.op.kind),
            "events": extent(z, 1),
            "outputs": last_size(z),
        }
        fields |= {"z": o.inputs[0], "targets": o.inputs[1], "weights": o.inputs[2]}
        return [
            self.native.loss(
                fields | {"loss": o.outputs[0] or o.at(self.unread[0]), "dz": o.outputs[1] or o.at(self.unread[1])}
            )
        ]


class SequencePool(CpuKernel):
    op: ClassVar[type[ops.Op]] = ops.SequencePool
    name = "real steps only"

    def forward(self, o: Operands) -> list[Command]:
        return self._run(
            self.problem.op.kind, o.inputs[0], o.inputs[1], o.outputs[0], o.output_gradients[0], o.input_gradients[0]
        )

    backward = forward

    def _run(self, kind: str, x: int, lengths: int, y: int, dy: int = 0, dx: int = 0) -> list[Command]:
        sequence = self.problem.input(0)
        _, steps, features = sequence.sized(1)
        sizes = {
            "kind": self.native.SEQUENCE_KINDS.index(kind),
            "events": extent(sequence, 1),
            "steps": steps,
            "features": features,
        }
        return [self.native.sequence(sizes | {"x": x, "lengths": lengths, "y": y, "dy": dy, "dx": dx})]


class Mask(SequencePool):
    op = ops.Mask

    def forward(self, o: Operands) -> list[Command]:
        return self._run("mask", o.inputs[0], o.inputs[1], o.outputs[0])

    def backward(self, o: Operands) -> list[Command]:
        return self._run("mask", o.output_gradients[0], o.inputs[1], o.input_gradients[0])
