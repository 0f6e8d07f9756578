"""Layer normalisation at inference, which graphs spell out in up to ten ops, as one step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....graph import FLOATS, Graph, Node, Tensor, ops
from ....records import Array
from ....schedule.fusion import prune
from .base import Command, CpuKernel, Operands, extent, last_size

_ROOT = ops.Activation("sqrt")


@dataclass(frozen=True)
class NormedRows(ops.Op):
    """y = gamma (x - mean) / sqrt(variance + epsilon) + beta along the last axis. Only plans of `cpu` hold this op."""

    epsilon: float

    def infer(self, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return x

    def forward(self, call: ops.Call, x: Array, gamma: Array, beta: Array) -> Any:
        return gamma * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self.epsilon) + beta


class LayerNorm(CpuKernel):
    op = NormedRows
    name = "vector"

    def forward(self, o: Operands) -> list[Command]:
        y = self.problem.output
        fields = {"rows": extent(y, -1), "columns": last_size(y), "epsilon": self.problem.op.epsilon, "y": o.outputs[0]}
        return [self.native.layer_norm(fields | dict(zip(("x", "gamma", "beta"), o.inputs, strict=False)))]


def merged(graph: Graph) -> Graph:
    """The graph with each layer normalisation as one node. Parts of it that others read are computed as well."""
    if not any(node.op == _ROOT for node in graph.nodes):
        return graph
    finder = _Finder(graph.copy())
    nodes = [finder.merged(node) for node in graph.nodes]
    return prune(finder.graph, nodes)


class _Finder:
    """Looks back from each node, in running order, at those before it."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._readers = graph, graph.readers()
        self._producers: dict[str | None, Node] = {}

    def merged(self, node: Node) -> Node:
        if isinstance(node.op, ops.Binary):
            y = self.graph.types[node.output]
            if y.dtype in FLOATS and y.rank > 1 and y.count(1):
                node = self._normalization(node, y) or self._with_row(node, y) or node
        self._producers[node.outputs[0]] = node
        return node

    def _normalization(self, node: Node, y: Tensor) -> Node | None:
        """The centred rows over their spread, or times its reciprocal."""
        centred, spread = node.inputs
        if node.op == ops.Binary("mul"):
            spread = self._sources(spread, ops.Activation("reciprocal"))[0]
        elif node.op != ops.Binary("div"):
            return None
        average = ops.Reduce("mean", (y.rank - 1,))
        x, mean = self._sources(centred, ops.Binary("sub"))
        variance, added = self._sources(self._sources(spread, _ROOT)[0], ops.Binary("add"))
        squared = self._sources(self._sources(variance, average)[0], ops.Activation("square"))[0]
        epsilon = self.graph.constant(added)
        if not x or self.graph.types[x] != y or (self._sources(mean, average)[0], squared) != (x, centred):
            return None
        if epsilon is None or epsilon.size != 1:
            return None
        gamma, beta = (self._row(node, y, np.array(value)) for value in (1, 0))
        return replace(node, op=NormedRows(epsilon.item()), inputs=(x, gamma, beta))

    def _with_row(self, node: Node, y: Tensor) -> Node | None:
        """A constant row that scales or shifts a normalisation, which nobody else reads, becomes its gamma or beta."""
        norm, row = self._producers.get(node.inputs[0]), self.graph.constant(node.inputs[1])
        if not norm or not isinstance(norm.op, NormedRows) or len(self._readers[norm.output]) > 1:
            return None
        if row is None or row.shape[-1:] != (row.size,) or self.graph.types[norm.output] != y:
            return None
        x, gamma, beta = norm.inputs
        unscaled, unshifted = (self.graph.arrays[str(gamma)] == 1).all(), not self.graph.arrays[str(beta)].any()
        if node.op == ops.Binary("mul") and unscaled and unshifted:
            gamma = self._row(node, y, row)
        elif node.op == ops.Binary("add") and unshifted:
            beta = self._row(node, y, row)
        else:
            return None
        return replace(norm, inputs=(x, gamma, beta), outputs=node.outputs, fused=(*norm.fused, node.name))

    def _sources(self, name: str | None, op: ops.Op) -> tuple[str | None, ...]:
        """Two inputs of the node that made a value, if it did so with this op. Those that are not there are None."""
        node = self._producers.get(name) if name else None
        return (*node.inputs, None)[:2] if node and node.op == op else (None, None)

    def _row(self, node: Node, y: Tensor, values: Array) -> str:
        return self.graph.array(f"{node.name}.row", np.full(last_size(y), values.ravel(), y.dtype))
