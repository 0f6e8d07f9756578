"""Recurrent inference that reads [steps, events, features] where it lies, and so needs no room for a turned copy."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ....graph import Graph, Tensor, ops
from ....schedule.fusion import prune
from ...base import Problem
from .base import Target
from .recurrent import Recurrent

_TURN = ops.Transpose((1, 0, 2))


@dataclass(frozen=True)
class TurnedInput(ops.Op):
    """`grid` on its first input with the first two axes exchanged. Only plans of `cpu` hold this op."""

    outputs_optional: ClassVar[bool] = True
    grid: ops.Recurrent

    def infer(self, x: Tensor, lengths: Tensor | None, h0: Tensor | None, c0: Tensor | None, *weights: Tensor) -> Any:
        return self.grid.infer(_TURN.infer(x), lengths, h0, c0, *weights)

    def forward(self, call: ops.Call, x: Any, *others: Any) -> Any:
        return self.grid.forward(call, _TURN.forward(call, x), *others)

    def work(self, inputs: Any, outputs: Any, events: int) -> int:
        return self.grid.work(inputs, outputs, events)


def merged(graph: Graph) -> Graph:
    """The graph without the transposes in front of recurrent layers."""
    turned: dict[str | None, str | None] = {
        node.output: node.inputs[0] for node in graph.nodes if node.op == _TURN and graph.types[node.output].count(1)
    }
    if not turned:
        return graph
    nodes = [
        replace(node, op=TurnedInput(node.op), inputs=(turned[node.inputs[0]], *node.inputs[1:]))
        if isinstance(node.op, ops.Recurrent) and node.inputs[0] in turned
        else node
        for node in graph.nodes
    ]
    return prune(graph, nodes)


class TimeFirst(Recurrent):
    op = TurnedInput
    time_first = True

    def __init__(self, problem: Problem, backend: Target) -> None:
        inputs = (_TURN.infer(problem.input(0)), *problem.inputs[1:])
        super().__init__(replace(problem, op=problem.op.grid, inputs=inputs), backend)
