"""Rewrites of a freshly translated graph into the one that our own layers would have built."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...graph import Dim, Graph, Node, ops
from ...graph.settling import reduced
from .sorting import without_event_sorting


class _Rewriter:
    """Rules look back from a node at those that are already in `nodes`, and may return another in its place."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.readers = graph, graph.readers()
        self.nodes: list[Node] = []
        self._producers: dict[str | None, Node] = {}
        self._same: dict[str | None, str | None] = {}

    def rewritten(self, rule: "Callable[[_Rewriter, Node], Node | None]") -> Graph:
        for node in self.graph.nodes:
            node = node.renamed(self._same)
            node = rule(self, node) or node
            if isinstance(node.op, ops.Reshape):
                source = self.root(node.inputs[0])
                node = replace(node, inputs=(source,))
                if self.graph.types[source] == self.graph.types[node.output]:
                    self._same[node.output] = source
                    continue
            self.append(node)
        self.graph.outputs = [str(self._same.get(name, name)) for name in self.graph.outputs]
        return reduced(self.graph, self.nodes)

    def append(self, node: Node) -> None:
        self.nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))

    def add(self, like: Node, op: ops.Op, *inputs: str | None) -> tuple[str, ...]:
        outputs = self.graph.add_all(like.name, op, *inputs)
        self.append(self.graph.nodes.pop())
        return outputs

    def made_by(self, name: str | None, kind: type[ops.Op]) -> Node | None:
        node = self._producers.get(name)
        return node if node and name and isinstance(node.op, kind) else None

    def root(self, name: str | None) -> str:
        """The value, or the one that it is a reshape of."""
        reshape = self.made_by(name, ops.Reshape)
        return str(reshape.inputs[0] if reshape else name)

    def uses(self, *names: str | None) -> int:
        """How often the values were read before this pass. Newer ones count as shared."""
        return sum(len(self.readers.get(name, (None, None))) for name in names if name)

    def as_reshape(self, node: Node, source: str | None) -> Node:
        return replace(node, op=ops.Reshape(self.graph.types[node.output].shape), inputs=(source,))


def simplified(graph: Graph) -> Graph:
    graph = without_event_sorting(reduced(graph))
    for rule, kind in (
        (_slice_of_concat, ops.Concat),
        (_concat_of_slices, ops.Concat),
        (_bias, ops.Op),  # It always runs, for each pass also merges reshapes.
        (_silu, ops.Binary),
        (_last_step, ops.Recurrent),
        (_final_states, ops.Recurrent),
        (_stack, ops.Recurrent),
    ):
        if graph.holds(kind):
            graph = _Rewriter(graph).rewritten(rule)
    return graph


def _slice_of_concat(rewriter: _Rewriter, node: Node) -> Node | None:
    """Read a slice from the one part that holds it."""
    op, types = node.op, rewriter.graph.types
    concat = isinstance(op, ops.Slice) and op.step == 1 and rewriter.made_by(node.inputs[0], ops.Concat)
    if not concat or not isinstance(op, ops.Slice) or concat.op != ops.Concat(op.axis):
        return None
    start = op.start
    for part in concat.inputs[:64]:
        size = types[str(part)].shape[op.axis]
        if (start, op.count) == (0, size):
            return rewriter.as_reshape(node, part)
        room = size - start - op.count
        if isinstance(start, int) and isinstance(room, int) and min(start, room) >= 0:
            return replace(node, op=replace(op, start=start), inputs=(part,))
        start -= size
    return None


def _concat_of_slices(rewriter: _Rewriter, node: Node) -> Node | None:
    """Slices that are put together again in order are the whole."""
    if not isinstance(node.op, ops.Concat):
        return None
    axis, types = node.op.axis, rewriter.graph.types
    source = None
    covered: Dim = 0
    for name in node.inputs:
        part = rewriter.made_by(rewriter.root(name), ops.Slice)
        if not part or not isinstance(part.op, ops.Slice) or part.op != ops.Slice(axis, covered, part.op.count):
            return None
        if source not in (None, part.inputs[0]) or types[part.output].shape[:axis] != types[str(name)].shape[:axis]:
            return None
        source, covered = part.inputs[0], covered + part.op.count
    return rewriter.as_reshape(node, source) if covered == types[str(source)].shape[axis] else None


def _bias(rewriter: _Rewriter, node: Node) -> Node | None:
    """A constant row that is added to a product is its bias."""
    graph = rewriter.graph
    for value, other in (node.inputs, node.inputs[::-1]) if node.op == ops.Binary("add") else ():
        dense, row = rewriter.made_by(value, ops.Dense), graph.constant(other)
        if not dense or dense.inputs[2] or rewriter.uses(value) > 1 or row is None:
            continue
        shape = graph.types[node.output].shape
        if shape == graph.types[dense.output].shape and row.size == row.shape[-1]:
            bias = graph.array(f"{dense.name}.bias", np.resize(row, graph.types[str(dense.inputs[1])].sized(0)[1]))
            return replace(dense, inputs=(*dense.inputs[:2], bias), outputs=node.outputs)
    return None


def _silu(rewriter: _Rewriter, node: Node) -> Node | None:
    for x, other in (node.inputs, node.inputs[::-1]) if node.op == ops.Binary("mul") else ():
        gate = rewriter.made_by(other, ops.Activation)
        if gate and gate.op == ops.Activation("sigmoid") and gate.inputs == (x,):
            return replace(node, op=ops.Activation("silu"), inputs=(x,))
    return None


def _last_step(rewriter: _Rewriter, node: Node) -> Node | None:
    """The last step of a forward layer without lengths is its final state."""
    layer = isinstance(node.op, ops.Slice) and rewriter.made_by(node.inputs[0], ops.Recurrent)
    if not layer or not isinstance(layer.op, ops.Recurrent) or node.inputs[0] != layer.outputs[0]:
        return None
    last = ops.Slice(1, rewriter.graph.types[layer.output].shape[1] - 1, 1)
    fits = node.op == last and layer.op.direction == "forward" and layer.inputs[1] is None
    return rewriter.as_reshape(node, layer.outputs[1]) if fits else None


def _final_states(rewriter: _Rewriter, node: Node) -> Node | None:
    """A layer whose steps nobody reads need not write them."""
    if not isinstance(node.op, ops.Recurrent) or rewriter.uses(node.outputs[0]):
        return None
    y, _, *cells = rewriter.add(node, replace(node.op, sequence=False), *node.inputs)
    for cell, name in zip(cells, node.outputs[2:], strict=True):
        rewriter.append(rewriter.as_reshape(replace(node, outputs=(name,)), cell))
    return rewriter.as_reshape(replace(node, outputs=node.outputs[1:2]), y)


def _stack(rewriter: _Rewriter, node: Node) -> Node | None:
    """Like layers, of which one feeds only the other, are one op."""
    below = isinstance(node.op, ops.Recurrent) and rewriter.made_by(node.inputs[0], ops.Recurrent)
    if not below or not isinstance(below.op, ops.Recurrent) or not isinstance(node.op, ops.Recurrent):
        return None
    alike = replace(below.op, layers=1) == replace(node.op, sequence=True) and below.inputs[1] == node.inputs[1]
    stateless = not any((*below.inputs[2:4], *node.inputs[2:4], rewriter.uses(*below.outputs[1:], *node.outputs[1:])))
    if not alike or not stateless or rewriter.uses(below.output) > 1 or below.op.layers >= 64:
        return None
    op = replace(node.op, layers=below.op.layers + 1)
    inputs = (*below.inputs, *node.inputs[4:])
    given: Any = rewriter.graph.typed(inputs)
    rewriter.graph.types.update(zip(map(str, node.outputs), op.infer(*given), strict=True))  # It has more states.
    return replace(node, op=op, inputs=inputs)
