"""Computes, with the ops' NumPy definitions, the parts of a graph that need no back end."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DataError
from ..records import Array, Record
from . import ops
from .graph import Graph, Node
from .sizes import Size
from .tensor import Tensor

_MOST_COUNTED = 1 << 29
_STRIP, _CACHED_ELEMENTS = 32, 1 << 15


def is_open(value: Any) -> bool:
    """Whether a shape, a tensor type or an op holds an open size."""
    if isinstance(value, Size):
        return True
    if isinstance(value, Record):
        return any(map(is_open, vars(value).values()))
    return isinstance(value, tuple) and any(map(is_open, value))


def evaluate(op: ops.Op, inputs: Sequence[Array | None], types: Sequence[Tensor | None]) -> list[Any]:
    with np.errstate(all="ignore"):
        results = op.forward(ops.Call(), *inputs)
        pairs = zip(results if isinstance(results, tuple) else (results,), types, strict=True)
        return [tensor and _contiguous(np.asarray(result, tensor.dtype)) for result, tensor in pairs]


def _contiguous(values: Array) -> Array:
    return values if values.flags.c_contiguous else copy_in_strips(values, np.empty(values.shape, values.dtype))


def copy_in_strips(source: Array, target: Array) -> Array:
    """A whole row of a transposed matrix would read more cache lines than stay in cache."""
    if source.size < _CACHED_ELEMENTS or source.ndim < 2 or source.strides[-1] <= abs(source.strides[-2]):
        target[...] = source
    else:
        for first in range(0, source.shape[-1], _STRIP):
            target[..., first : first + _STRIP] = source[..., first : first + _STRIP]
    return target


def ancestors(nodes: Sequence[Node], names: Iterable[str]) -> set[str]:
    """The values, and all that they are computed from."""
    found = set(names)
    for node in reversed(nodes):
        if not found.isdisjoint(node.outputs):
            found.update(filter(None, node.inputs))
    return found


def reduced(graph: Graph, nodes: Sequence[Node] | None = None) -> Graph:
    """A graph of the parameters, and of those nodes and constants that the outputs need.

    Other `nodes` than the graph's own must leave the type of each value as it is.
    """
    nodes = graph.nodes if nodes is None else nodes
    needed = ancestors(nodes, graph.outputs)
    arrays = {name: values for name, values in graph.arrays.items() if name in needed or name in graph.roles}
    result = Graph(graph.inputs, graph.outputs, [], graph.types, arrays, graph.roles).blank()
    for node in nodes:
        if not needed.isdisjoint(node.outputs):
            result.adopt(node, graph)
    return result


def folded(graph: Graph, values: Mapping[str, Array] | None = None) -> Graph:
    """The graph with constants for what depends on constants alone, or on the given `values` of inputs, or is empty."""
    data, kept = {**graph.arrays, **(values or {})}, []
    for node in graph.nodes:
        types = graph.typed(node.outputs)
        if isinstance(node.op, ops.Range):
            node = dataclasses.replace(node, inputs=())
        empty = all(tensor is None or 0 in tensor.shape for tensor in types)
        settled = empty or data.keys() >= {*filter(None, node.inputs)}
        if not settled or is_open(types) or is_open(node.op) or isinstance(node.op, ops.Random):
            kept.append(node)
        elif empty:
            tensors = {name: graph.types[name] for name in filter(None, node.outputs)}
            data.update((name, np.zeros(tensor.sized(0), tensor.dtype)) for name, tensor in tensors.items())
        else:
            results = evaluate(node.op, [data[name] if name else None for name in node.inputs], types)
            data.update((name, result) for name, result in zip(node.outputs, results, strict=True) if name)
    inputs = [name for name in graph.inputs if name not in data]
    return reduced(dataclasses.replace(graph, inputs=inputs, arrays=data), kept)


def measures(graph: Graph) -> list[tuple[str, Graph]]:
    """For each open size that a call's values settle, in running order: its name and the graph that computes it."""
    return [
        (str(node.op.count), reduced(dataclasses.replace(graph, outputs=[node.inputs[0]])))
        for node in graph.nodes
        if isinstance(node.op, ops.Range) and node.inputs and node.inputs[0] and is_open(node.op.count)
    ]


def measure(name: str, graph: Graph, arrays: Mapping[str, Array], sizes: Mapping[str, int]) -> int:
    """Run one of `measures` on a call's inputs."""
    result = folded(graph.bound(sizes), arrays).constant(graph.outputs[0])
    if result is None or not 0 <= result <= _MOST_COUNTED:
        raise DataError(f"the inputs must settle the size {name} to at most {_MOST_COUNTED}, but give {result}")
    return int(result)
