"""Ops that take one launch of a kernel with no settings."""

import math
from typing import Any

from ....graph import ops
from .. import sources
from ..commands import Command, Ref
from .base import Commands, GpuKernel, Operands, function_arguments


class Activation(GpuKernel):
    op = ops.Activation

    def forward(self, o: Operands) -> Commands:
        count, function = math.prod(self.shape(o)), function_arguments(self.problem.op)
        yield self.family.each("activation", "activation_forward", count, x=o.x[0], y=o.y[0], count=count, **function)

    def backward(self, o: Operands) -> Commands:
        op, count = self.problem.op, math.prod(self.shape(o))
        operands = {"kept": o.y[0] if op.from_output else o.x[0], "dy": o.dy[0], "dx": o.dx[0], "count": count}
        yield self.family.each("activation", "activation_backward", count, **operands, **function_arguments(op))


class Softmax(GpuKernel):
    """The axis is the last, as the rewrite to channels-last sees to."""

    op = ops.Softmax

    def forward(self, o: Operands) -> Commands:
        yield self._launch(o, "softmax_forward", x=o.x[0], y=o.y[0])

    def backward(self, o: Operands) -> Commands:
        yield self._launch(o, "softmax_backward", y=o.y[0], dy=o.dy[0], dx=o.dx[0])

    def _launch(self, o: Operands, name: str, **operands: Ref) -> Command:
        *leading, columns = self.shape(o)
        rows = math.prod(leading)
        return self.family.each("activation", name, 32 * rows, rows=rows, columns=columns, **operands)


class Dropout(GpuKernel):
    op = ops.Dropout

    def forward(self, o: Operands) -> Commands:
        yield self._launch(o, o.x[0], o.y[0])

    def backward(self, o: Operands) -> Commands:
        yield self._launch(o, o.dy[0], o.dx[0])

    def _launch(self, o: Operands, x: Ref, y: Ref) -> Command:
        op, count = self.problem.op, math.prod(self.shape(o))
        draw = {"gain": 1 / (1 - op.rate), "threshold": op.threshold, "stream": op.stream % 2**32, "state": o.state}
        return self.family.each("dropout", "dropout", count, x=x, y=y, count=count, **draw)


class Interpolate(GpuKernel):
    op = ops.Interpolate

    def forward(self, o: Operands) -> Commands:
        count, (columns, points) = math.prod(self.shape(o)), self.shape(o, 1)
        table = {"knots": o.x[1], "values": o.x[2], "columns": columns, "points": points}
        yield self.family.each("interpolate", "interpolate", count, x=o.x[0], y=o.y[0], count=count, **table)


class Loss(GpuKernel):
    op = ops.Loss

    def forward(self, o: Operands) -> Commands:
        (events, outputs), kind = self.shape(o), sources.member("loss", "Loss", self.problem.op.kind)
        operands = {"z": o.x[0], "targets": o.x[1], "weights": o.x[2], "losses": o.y[0], "dz": o.y[1]}
        yield self.family.each("loss", "loss", 32 * events, kind=kind, events=events, outputs=outputs, **operands)


class _Padded(GpuKernel):
    def sizes(self, o: Operands) -> dict[str, Any]:
        return {"lengths": o.x[1], **dict(zip(("events", "steps", "features"), self.shape(o), strict=True))}


class Mask(_Padded):
    op = ops.Mask

    def forward(self, o: Operands) -> Commands:
        yield self.family.each("sequence", "mask", math.prod(self.shape(o)), x=o.x[0], y=o.y[0], **self.sizes(o))

    def backward(self, o: Operands) -> Commands:
        yield self.family.each("sequence", "mask", math.prod(self.shape(o)), x=o.dy[0], y=o.dx[0], **self.sizes(o))


class SequencePool(_Padded):
    op = ops.SequencePool

    def forward(self, o: Operands) -> Commands:
        yield self._launch(o, "pool_steps")

    def backward(self, o: Operands) -> Commands:
        yield self._launch(o, "pool_steps_backward", dy=o.dy[0], dx=o.dx[0])

    def _launch(self, o: Operands, name: str, **gradients: Ref) -> Command:
        kind, count = sources.member("sequence", "Pooling", self.problem.op.kind), self.problem.output.count(o.events)
        return self.family.each("sequence", name, count, x=o.x[0], y=o.y[0], kind=kind, **gradients, **self.sizes(o))
