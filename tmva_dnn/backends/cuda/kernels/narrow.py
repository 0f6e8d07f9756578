"""Dense layers with few outputs, and the loss that follows the last of them."""

from dataclasses import replace
from typing import Any, NamedTuple

from ....graph import ops
from ....schedule import Memory
from ...base import Problem
from ..commands import THREADS, Command, Ref
from .base import Commands, Operands, function_literal, kind_of
from .dense import Dense, dense_sizes

_FEW_OUTPUTS, _MOST_OUTPUTS, _MOST_INPUTS = 4, 16, 8192
_MOST_READS = 1 << 23
"""A warp touches a line of the weights for each output to read one column, which must not outlast a tile's start."""


class Judgement(NamedTuple):
    """A Loss and its tensors."""

    kind: str
    targets: Ref
    weights: Ref
    losses: Ref


class NarrowDense(Dense):
    """Given a `judgement`, its forward pass waits for the backward one, and one launch makes both and the loss."""

    name = "cuda, narrow"
    judgement: Judgement | None = None

    @classmethod
    def applies(cls, problem: Problem, backend: Any) -> bool:
        rows, inputs, outputs = dense_sizes(problem, problem.capacity)
        if backend.prefers_libraries or not (0 < inputs <= _MOST_INPUTS and 0 < outputs <= _MOST_OUTPUTS):
            return False
        return outputs <= _FEW_OUTPUTS or max(rows, backend.device.processors) * inputs * outputs**2 <= _MOST_READS

    def book(self, memory: Memory) -> None:
        self.book_backward(memory)

    def forward(self, o: Operands) -> Commands:
        if not self.judgement:
            ending = self.ending(o)
            yield self._launch(o, "narrow_forward", ending.pop("function"), "squared_error", **ending)

    def backward(self, o: Operands) -> Commands:
        if self.judgement:
            kind, targets, weights, losses = self.judgement
            given = {"bias": o.x[2], "targets": targets, "event_weights": weights}
            results = {"losses": losses, "dz": o.dy[0], "dx": o.dx[0]}
            slope = kind_of(self.slope or ops.IDENTITY)
            yield self._launch(o, "narrow_loss", ops.IDENTITY, kind, sloped_kind=slope, **given, **results)
            o = replace(o, dx=[None, *o.dx[1:]])
        yield from super().backward(o)

    def _launch(self, o: Operands, name: str, function: ops.Activation, loss: str, **arguments: Any) -> Command:
        rows, inputs, outputs = dense_sizes(self.problem, o.events)
        lanes = 8 if inputs * outputs <= 32 and outputs <= 8 else 32 if inputs * outputs <= 512 else THREADS
        settings = {"OUTPUTS": outputs, "SHARERS": lanes, "FUNCTION": function_literal(function), "LOSS": loss.upper()}
        layer = {"x": o.x[0], "weights": o.x[1], "rows": rows, "inputs": inputs}
        return self.family.each("narrow", name, rows * lanes, settings, **layer, **arguments)
