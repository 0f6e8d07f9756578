"""Opens the event count of a graph that was made for one batch size."""

from dataclasses import replace

from ..errors import ShapeError
from . import ops
from .graph import Graph, Node
from .sizes import EVENTS, Dim, has_events


def with_open_events(graph: Graph) -> Graph:
    """The graph for any number of events, if all inputs have the same fixed first size and its rows never meet.

    Otherwise, and where all inputs are mere vectors, the graph as it is.
    """
    shapes = [graph.types[name].shape for name in graph.inputs]
    batches = {shape[0] if shape and not has_events(shape) else 0 for shape in shapes}
    if len(batches) != 1 or not isinstance(batch := batches.pop(), int) or not batch or max(map(len, shapes)) < 2:
        return graph
    if any(0 in tensor.shape for tensor in graph.types.values()):
        return graph
    rows = {name: graph.types[name].shaped(EVENTS, *graph.types[name].shape[1:]) for name in graph.inputs}
    result = replace(graph, types=graph.types | rows).blank()
    try:
        for node in graph.nodes:
            grown = [name for name in node.inputs if name and result.types[name].rank != graph.types[name].rank]
            result.append(_opened(_without_repeats(result, node, batch), batch, grown=bool(grown)))
    except ShapeError:
        return graph
    alike = all(result.types[name].shape[1:] == graph.types[name].shape[1:] for name in graph.outputs)
    return result if alike and result.eventwise and all(graph.types[name].rank for name in graph.outputs) else graph


def _without_repeats(graph: Graph, node: Node, batch: int) -> Node:
    """A constant that an exporter has repeated for each event of the batch, such as a class token, keeps one row."""
    broadcasts = isinstance(node.op, ops.Binary | ops.Compare | ops.Where)
    if not (broadcasts and batch > 1) and not (isinstance(node.op, ops.Concat) and node.op.axis):
        return node
    ranks, rows = {tensor.rank for tensor in graph.typed(node.inputs) if tensor and tensor.per_event}, {}
    for name in node.inputs:
        values = graph.constant(name)
        if values is not None and {values.ndim} == ranks and len(values) == batch and (values == values[:1]).all():
            row = graph.array(f"{name}.row", values[:1].copy())
            rows[name] = row if broadcasts else graph.add(f"{name}.rows", ops.Expand((EVENTS, *values.shape[1:])), row)
    return node.renamed(rows)


def _opened(node: Node, batch: Dim, *, grown: bool) -> Node:
    """A batch of one may have been reshaped away. Such values have `grown` a first axis, which only moves cope with."""
    op = node.op
    if isinstance(op, ops.Reshape):
        op = ops.Reshape((EVENTS, *(op.shape[1:] if op.shape[:1] == (batch,) else op.shape)))
    elif isinstance(op, ops.Transpose) and grown:
        op = ops.Transpose((0, *(axis + 1 for axis in op.order)))
    elif grown:
        raise ShapeError(f"{node.name} has lost the first axis")
    elif isinstance(op, ops.Expand) and op.shape[:1] == (batch,):
        op = ops.Expand((EVENTS, *op.shape[1:]))
    return replace(node, op=op)
