"""Ops that take one launch for each pass."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ....graph import Graph, Node, Tensor, ops
from ....schedule import Memory
from ....schedule.fusion import merge_pairs
from .. import sources
from ..commands import Command, Ref
from .base import Commands, GpuKernel, Operands, function_arguments, function_literal, kind_of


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
    op: ClassVar[type[ops.Op]] = ops.Dropout
    can_slope = True
    _EACH = 4

    def parts(self) -> tuple[ops.Activation, ops.Dropout]:
        return ops.IDENTITY, self.problem.op

    def forward(self, o: Operands) -> Commands:
        yield self._launch(o, "dropout_forward", x=o.x[0], y=o.y[0])

    def backward(self, o: Operands) -> Commands:
        x = o.x[0] if self.slope or self.parts()[0] != ops.IDENTITY else None
        slope = kind_of(self.slope or ops.IDENTITY)
        yield self._launch(o, "dropout_backward", dy=o.dy[0], x=x, dx=o.dx[0], sloped_kind=slope)

    def _launch(self, o: Operands, name: str, **operands: Any) -> Command:
        (function, op), count = self.parts(), math.prod(self.shape(o))
        draw = {"gain": 1 / (1 - op.rate), "threshold": op.threshold, "stream": op.stream % 2**32, "state": o.state}
        settings = {"FUNCTION": function_literal(function)}
        return self.family.each("dropout", name, -(-count // self._EACH), settings, count=count, **draw, **operands)


@dataclass(frozen=True)
class Thinned(ops.Op):
    """An activation and the dropout behind it."""

    function: ops.Activation
    dropout: ops.Dropout

    def infer(self, x: Tensor) -> Tensor:
        return x

    def differentiable(self, position: int) -> bool:
        return True


def with_dropouts(graph: Graph) -> Graph:
    """Merge dropout with the activation in front of it, which is one that no product has taken."""

    def rule(graph: Graph, first: Node, second: Node) -> Node | None:
        if isinstance(first.op, ops.Activation) and isinstance(second.op, ops.Dropout):
            return replace(first, op=Thinned(first.op, second.op))
        return None

    return merge_pairs(graph, rule) if graph.holds(ops.Dropout) else graph


class ActivatedDropout(Dropout):
    op = Thinned

    def parts(self) -> tuple[ops.Activation, ops.Dropout]:
        return self.problem.op.function, self.problem.op.dropout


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
    op: ClassVar[type[ops.Op]] = ops.SequencePool

    def book(self, memory: Memory) -> None:
        self.kind = sources.member("sequence", "Pooling", self.problem.op.kind.replace("average", "mean"))
        self.can_slope = self.problem.op.kind != "max"

    def forward(self, o: Operands) -> Commands:
        count = self.problem.output.count(o.events)
        yield self.family.each("sequence", "pool_steps", count, x=o.x[0], y=o.y[0], kind=self.kind, **self.sizes(o))

    def backward(self, o: Operands) -> Commands:
        given = {"dy": o.dy[0], "dx": o.dx[0], **self.sizes(o)}
        if self.problem.op.kind == "max":
            yield self.family.each(
                "sequence", "claim_steps", self.problem.output.count(o.events), x=o.x[0], y=o.y[0], **given
            )
        else:
            given |= self.slope_arguments(o)
            yield self.family.each("sequence", "share_steps", math.prod(self.shape(o)), kind=self.kind, **given)
