"""Removes the sorting of events by length that PyTorch writes around packed sequences.

Our recurrent ops take lengths in any order. Without the sorting, events are independent again.
"""

from dataclasses import replace

from ...graph import EVENTS, Graph, Node, ops
from ...graph.settling import reduced
from ...graph.sizes import has_events


def without_event_sorting(graph: Graph) -> Graph:
    """The graph as it is, unless everything that gets sorted is worked on event by event and then sorted back."""
    if not graph.holds(ops.TopK):
        return graph
    kinds = {name: "plain" for name in graph.inputs if graph.types[name].per_event}
    nodes, sorts = [], 0
    for node in graph.nodes:
        given = [kinds.get(name or "") for name in node.inputs]
        kind = _kind(graph, node, given)
        sorts += kind == "order" and isinstance(node.op, ops.TopK)
        if isinstance(node.op, ops.Gather) and given[1] in ("order", "inverse") and kind != "mixed":
            node = replace(node, op=ops.Reshape(graph.types[node.output].shape), inputs=node.inputs[:1])
        nodes.append(node)
        kinds.update((name, kind) for name in node.outputs if name and kind)
    if sorts != 1 or any(kinds.get(name) not in ("plain", "alike") for name in graph.outputs):
        return graph
    return reduced(graph, nodes)


def _kind(graph: Graph, node: Node, given: list[str | None]) -> str | None:
    """What a node's results are; None if they do not depend on the events.

    Rows of events in the "plain" or the "sorted" order, or all "alike"; the "order" or its "inverse"; the "numbers" of
    the events; or something "mixed" that the rewrite cannot vouch for.
    """
    op, tensor = node.op, graph.types[node.output]
    kinds = set(filter(None, given))
    one_each = tensor.per_event and set(tensor.shape[1:]) <= {1}
    if op == ops.Range(EVENTS):
        return "numbers"
    if one_each and isinstance(op, ops.TopK) and op.axis == 0 and given == ["plain"]:
        return "order"
    if one_each and op == ops.Scatter(0) and given[1:] == ["order", "numbers"]:
        return "inverse"
    if one_each and isinstance(op, ops.Reshape) and kinds & {"order", "inverse", "numbers"}:
        return given[0]
    if op == ops.Gather(0) and graph.types[str(node.inputs[0])] == tensor:
        moves = {("plain", "order"): "sorted", ("sorted", "inverse"): "plain", ("alike", "order"): "alike"}
        return moves.get((str(given[0]), str(given[1])), "mixed")
    if not kinds and not has_events(tensor.shape):
        return None
    if op.mixes_events or not tensor.per_event or has_events(tensor.shape[1:]) or isinstance(op, ops.Random):
        return "mixed"
    rows = kinds - {"alike"} or {"alike"}
    return rows.pop() if len(rows) == 1 and rows <= {"plain", "sorted", "alike"} else "mixed"
