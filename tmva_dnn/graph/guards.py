"""Keeps indices and lengths that are out of range away from kernels."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from . import ops
from .graph import Graph, Node
from .settling import is_open, reduced
from .sizes import Dim, known

_MOST_MOVES = 8  # copies through which a proof is followed
_TAKE_LENGTHS = ops.Recurrent, ops.Int8Recurrent, ops.Mask, ops.SequencePool, ops.BatchNorm


def guarded(graph: Graph) -> Graph:
    """The graph with an `InRange` in front of all indices and lengths that are not known to be in range."""
    if not any(_demand(graph, node) for node in graph.nodes):
        return graph
    result = graph.blank()
    names = Graph(types=dict(graph.types))
    producers: dict[str | None, Node] = {}
    made: dict[tuple[str, Dim, Dim], str] = {}

    def append(node: Node) -> str:
        result.append(node)
        names.types.update((name, result.types[name]) for name in node.outputs if name)
        producers.update(dict.fromkeys(node.outputs, node))
        return str(node.outputs[0])

    def checked(value: str, check: ops.InRange, reader: str) -> str:
        """The check goes in front of integer casts, which could wrap a wild number into the range."""
        key, producer = (value, check.low, check.high), producers.get(value)
        if key in made or _proven(result, value, producers, check):
            return made.get(key, value)
        node = Node(f"{reader}.check", check, (value,), ())
        if producer and _keeps_integers(result, producer):
            source = str(producer.inputs[0])
            if (inner := checked(source, check, reader)) == source:
                return value
            node = replace(producer, inputs=(inner,))
        elif value in graph.inputs:
            node = replace(node, op=replace(check, what=value))
        made[key] = append(replace(node, outputs=(names.fresh(f"{value}.checked"),)))
        return made[key]

    for node in graph.nodes:
        inputs = list(node.inputs)
        if (demand := _demand(graph, node)) and (value := inputs[demand[0]]):
            inputs[demand[0]] = checked(value, demand[1], node.name)
        append(replace(node, inputs=tuple(inputs)))
    return reduced(result) if made else graph


class Unguarded(NamedTuple):
    """A graph without `InRange`, and the checks that its caller has to make instead.

    `before` are on inputs, by position. `after` are on outputs that have been added behind the graph's own.
    """

    graph: Graph
    before: list[tuple[int, ops.InRange]]
    after: list[ops.InRange]


def unguarded(graph: Graph, unseen: Collection[str] = ()) -> Unguarded:
    """Values that cannot be checked before the run, which includes the `unseen` inputs, are clamped into range.

    With such inputs the outputs are unseen too, so that nothing is left to check after the run.
    """
    if not graph.holds(ops.InRange):
        return Unguarded(graph, [], [])
    result = Unguarded(replace(graph, types=dict(graph.types), arrays=dict(graph.arrays), nodes=[]), [], [])
    new, origins = result.graph, {name: name for name in graph.inputs if name not in unseen}
    new.outputs = list(graph.outputs)
    for node in graph.nodes:
        value = node.inputs[0] if node.inputs else None
        if value in origins and isinstance(node.op, ops.Reshape | ops.Transpose | ops.InRange):
            origins[node.output] = origins[value]
        if value and isinstance(node.op, ops.InRange):
            tensor, check = graph.types[value], node.op
            if value in origins:
                result.before.append((graph.inputs.index(origins[value]), replace(check, what=origins[value])))
            else:
                if not unseen:
                    result.after.append(check)
                    new.outputs.append(value)
                info = np.iinfo(tensor.dtype)
                for kind, bound in (
                    ("max", max(known(check.low), info.min)),
                    ("min", min(known(check.high), info.max)),
                ):
                    limit = new.array(f"{node.name}.limit", np.array(bound, tensor.dtype))
                    value = new.add(f"{node.name}.{kind}", ops.Binary(kind), value, limit)
            node = replace(node, op=ops.Reshape(tensor.shape), inputs=(value,))
        new.nodes.append(node)
    return result._replace(graph=reduced(new))


def _demand(graph: Graph, node: Node) -> tuple[int, ops.InRange] | None:
    """Which input of a node must be in what range."""
    shape = graph.types[node.inputs[0]].shape if node.inputs and node.inputs[0] else ()
    if isinstance(node.op, ops.Gather | ops.Scatter):
        return 1, ops.InRange(f"the indices of {node.name}", -shape[node.op.axis], shape[node.op.axis] - 1)
    position = 5 if isinstance(node.op, ops.BatchNorm) else 1
    if isinstance(node.op, _TAKE_LENGTHS) and any(node.inputs[position : position + 1]):
        return position, ops.InRange(f"the lengths of {node.name}", 0, shape[1])
    return None


def _keeps_integers(graph: Graph, node: Node) -> bool:
    moves = isinstance(node.op, ops.Cast | ops.Reshape | ops.Transpose)
    return moves and np.dtype(graph.types[str(node.inputs[0])].dtype).kind in "iu"


def _proven(graph: Graph, value: str, producers: Mapping[str | None, Node], check: ops.InRange) -> bool:
    """Constants are checked on the spot."""
    if (constant := graph.constant(value)) is not None and not is_open(check):
        check.forward(ops.Call(), constant)
        return True
    producer = producers.get(value)
    for _ in range(_MOST_MOVES):
        if producer and isinstance(producer.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Expand):
            producer = producers.get(producer.inputs[0])
    if producer and isinstance(producer.op, ops.TopK):
        return graph.types[str(producer.inputs[0])].shape[producer.op.axis] - 1 == check.high
    op = producer and producer.op
    return isinstance(op, ops.InRange) and (op.low, op.high) == (check.low, check.high)
