"""The rewrite to channels-last images, for back ends that keep channels in vector lanes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..graph import Graph, Node, ops
from .fusion import prune

Stays = Callable[[Graph, Node, bool], bool]


def channels_last(graph: Graph, stays: Stays | None = None) -> Graph:
    """Make every op's channel axis its last, with as few transposes between them as possible.

    `stays(graph, node, moved)` may keep a node as it is; `moved` tells whether its input has its channels last by now.
    """
    return _fold_into_dense(prune(_Mover(graph, stays).graph))


def has_layouts(graph: Graph) -> bool:
    """Whether `channels_last` has anything to move."""
    ranks = ((node.op, graph.types[x].rank) for node in graph.nodes for x in node.inputs[:1] if x)
    return graph.holds(ops.Transpose) or any(_moved(op, rank) for op, rank in ranks)


def _moved(op: ops.Op, rank: int) -> tuple[ops.Op, int] | None:
    """The op's channels-last form and where its channels were, if it has another."""
    if isinstance(op, ops.Conv | ops.Pool) and not op.channels_last:
        return replace(op, channels_last=True), 1
    if isinstance(op, ops.BatchNorm | ops.Dropout | ops.Softmax) and op.axis != rank - 1:
        return replace(op, axis=rank - 1), op.axis
    return None


class _Mover:
    """Wraps ops in transposes, and lets these sink through element-wise ops and reductions until they cancel."""

    def __init__(self, graph: Graph, stays: Stays | None) -> None:
        self.graph, self._stays = graph.blank(), stays
        self._sources: dict[str | None, tuple[str, tuple[int, ...]]] = {}
        self._given = graph
        for node in graph.nodes:
            self._add(node)

    def _add(self, node: Node) -> None:
        x = node.inputs[0] if node.inputs else None
        rank = self.graph.types[x].rank if x else 0
        if self._stays and self._stays(self.graph, node, x in self._sources):
            self.graph.adopt(node, self._given)
        elif x and (found := _moved(node.op, rank)):
            move = ops.Transpose((*(axis for axis in range(rank) if axis != found[1]), found[1]))
            inner = self._transpose(node.name, move.order, x, self._fresh(f"{node.output}/in"))
            self._wrap(replace(node, op=found[0], inputs=(inner, *node.inputs[1:])), move.inverse.order)
        elif x and isinstance(node.op, ops.Transpose):
            self._transpose(node.name, node.op.order, x, node.output)
        elif isinstance(node.op, ops.Activation | ops.Binary) and (order := self._common_order(node)):
            self._wrap(replace(node, inputs=tuple(self._untransposed(str(name), order) for name in node.inputs)), order)
        elif isinstance(node.op, ops.Reduce) and x in self._sources:
            self._reduce(node, node.op, *self._sources[x])
        else:
            self.graph.adopt(node, self._given)

    def _common_order(self, node: Node) -> tuple[int, ...] | None:
        """The transposition that all inputs but constants have come from."""
        varying = [name for name in node.inputs if name in self._sources or self.graph.constant(name) is None]
        orders = {self._sources[name][1] if name in self._sources else None for name in varying}
        order = orders.pop() if len(orders) == 1 else None
        return order if order and len(order) == self._given.types[node.output].rank else None

    def _untransposed(self, name: str, order: tuple[int, ...]) -> str:
        if name in self._sources:
            return self._sources[name][0]
        values = self.graph.arrays[name]
        values = values.reshape((1,) * (len(order) - values.ndim) + values.shape)
        return self.graph.array(self._fresh(f"{name}/in"), values.transpose(ops.Transpose(order).inverse.order))

    def _reduce(self, node: Node, op: ops.Reduce, source: str, order: tuple[int, ...]) -> None:
        """Reduce first and transpose what is left, if the axes stay neighbours, as the fast kernels need them."""
        axes = sorted(order[axis] for axis in op.axes)
        if axes and axes[-1] - axes[0] == len(axes) - 1:
            self._wrap(replace(node, op=replace(op, axes=tuple(axes)), inputs=(source,)), order)
        else:
            self.graph.adopt(node, self._given)

    def _wrap(self, node: Node, order: tuple[int, ...]) -> None:
        inner = self._fresh(f"{node.output}/out")
        self.graph.append(replace(node, outputs=(inner,)))
        self._transpose(node.name, order, inner, node.output)

    def _transpose(self, name: str, order: tuple[int, ...], x: str, y: str) -> str:
        if x in self._sources:
            x, earlier = self._sources[x]
            order = tuple(earlier[axis] for axis in order)
        shape = self.graph.types[x].shape
        moving = [axis for axis in order if shape[axis] != 1]
        op = ops.Reshape(tuple(shape[axis] for axis in order)) if moving == sorted(moving) else ops.Transpose(order)
        self.graph.append(Node(f"{name}/layout", op, (x,), (y,)))
        self._sources[y] = x, order
        return y

    def _fresh(self, name: str) -> str:
        while name in self._given.types or name in self.graph.types:
            name += "'"
        return name


def _fold_into_dense(graph: Graph) -> Graph:
    """Where a transposed image is flattened into a Dense with constant weights, reorder the weights instead."""
    graph = graph.copy()
    producers = {node.outputs[0]: node for node in graph.nodes}
    nodes = []
    for node in graph.nodes:
        flatten = producers.get(node.inputs[0]) if isinstance(node.op, ops.Dense) else None
        move = producers.get(flatten.inputs[0]) if flatten and isinstance(flatten.op, ops.Reshape) else None
        if flatten and move and isinstance(move.op, ops.Transpose) and move.op.order[0] == 0:
            weight, image = graph.constant(node.inputs[1]), graph.types[move.output]
            if weight is not None and graph.types[flatten.output].shape == (image.shape[0], len(weight)):
                rows = np.arange(len(weight)).reshape(1, *image.sized(1)[1:]).transpose(move.op.inverse.order)
                flat = graph.fresh(f"{node.output}/flat")
                graph.types[flat] = graph.types[flatten.output]
                nodes.append(replace(flatten, inputs=move.inputs, outputs=(flat,)))
                reordered = graph.array(f"{node.name}.weight", weight.take(rows.ravel(), 0))
                node = replace(node, inputs=(flat, reordered, *node.inputs[2:]))
        nodes.append(node)
    return prune(graph, nodes)
