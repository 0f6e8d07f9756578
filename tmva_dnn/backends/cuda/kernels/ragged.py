"""Rewrites that spare the GPU work on the lengths and the padding of sequences, at inference."""

from dataclasses import replace

from ....graph import Graph, Node, ops
from ....schedule import prune
from .chain import DenseChain


def unclamped(graph: Graph) -> Graph:
    """Skip the ops that bring lengths into range, in front of kernels that do so themselves."""
    producers = {node.outputs[0]: node for node in graph.nodes}

    def given(lengths: str | None, steps: int) -> str | None:
        node = producers.get(lengths)
        if not (node and isinstance(node.op, ops.Binary) and (limit := graph.constant(node.inputs[1])) is not None):
            return lengths
        idle = (node.op.kind == "max" and (limit <= 0).all()) or (node.op.kind == "min" and (limit >= steps).all())
        alike = graph.types[str(node.inputs[0])] == graph.types[node.output]
        return given(node.inputs[0], steps) if idle and alike else lengths

    def direct(node: Node) -> Node:
        if not (isinstance(node.op, ops.Mask | ops.SequencePool | ops.Recurrent) and any(node.inputs[1:2])):
            return node
        x, lengths, *others = node.inputs
        steps = graph.types[str(x)].shape[1]
        return replace(node, inputs=(x, given(lengths, steps), *others)) if isinstance(steps, int) else node

    nodes = [*map(direct, graph.nodes)]
    return graph if nodes == graph.nodes else prune(graph, nodes)


def without_padding(graph: Graph) -> Graph:
    """A chain whose steps are only pooled takes the lengths, to pass over padding, and then needs no mask."""
    readers, producers = graph.readers(), {node.outputs[0]: node for node in graph.nodes}

    def skipping(node: Node) -> Node:
        pool, *others = readers.get(str(node.outputs[0])) or [None]
        if not (isinstance(node.op, DenseChain) and pool and isinstance(pool.op, ops.SequencePool)):
            return node
        (x, *arrays), lengths = node.inputs, (*pool.inputs, None)[1]
        if others or lengths not in graph.inputs:
            return node
        if (mask := producers.get(x)) and isinstance(mask.op, ops.Mask) and mask.inputs[1] == lengths:
            x = mask.inputs[0]
        return replace(node, op=replace(node.op, ragged=True), inputs=(x, *arrays, lengths))

    nodes = [*map(skipping, graph.nodes)]
    return graph if nodes == graph.nodes else prune(graph, nodes)
