"""Walks an ONNX graph and has each node translated."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping, MutableMapping
from dataclasses import replace

import numpy as np
import onnx

from ...errors import Error, FormatError, UnsupportedError
from ...graph import Graph, Tensor, ops
from ...graph.guards import guarded
from ...records import Array
from . import files, limits
from .builder import Builder
from .folding import NotYetKnown
from .nodes import OPERATORS, Node
from .operators.sources import from_sparse
from .simplification import simplified
from .views import View

OLDEST_OPSET, NEWEST_OPSET = 7, 29
_DOMAINS = ("", "ai.onnx")
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_NAMES_SHOWN = 20


def checked_opset(model: onnx.ModelProto) -> int:
    """The version of the standard operator set, once it and all the model's operators are known to be supported."""
    nodes = [node for graph in files.graphs(model.graph) for node in graph.node]
    if len(nodes) > limits.NODES:
        raise FormatError(f"it has {len(nodes)} nodes, and the limit is {limits.NODES}")
    missing = defaultdict(list)
    for node in nodes:
        standard = node.domain in _DOMAINS
        if not standard or node.op_type not in OPERATORS:
            missing[f"{node.op_type}" if standard else f"{node.domain}.{node.op_type}"].append(repr(_label(node)))
    if missing:
        lines = (f"{kind} (in {_listed(names)})" for kind, names in sorted(missing.items()))
        raise UnsupportedError(f"these operators are not supported: {'; '.join(lines)}")
    version = max((entry.version for entry in model.opset_import if entry.domain in _DOMAINS), default=None)
    if version is None:
        raise FormatError("it does not name the version of ONNX's operator set")
    if version < OLDEST_OPSET or (version > NEWEST_OPSET and _changed_since({node.op_type for node in nodes}, version)):
        raise UnsupportedError(f"it uses operator set {version}; supported are {OLDEST_OPSET} to {NEWEST_OPSET}")
    return int(version)


def _changed_since(kinds: set[str], version: int) -> bool:
    """Whether an operator may mean something else in a later operator set, as far as the onnx package can tell."""
    if version > onnx.defs.onnx_opset_version():
        return True
    return any(onnx.defs.get_schema(kind, version).since_version > NEWEST_OPSET for kind in kinds)


def translate(model: onnx.ModelProto, opset: int, inputs: Mapping[str, Tensor], settled: Mapping[str, Array]) -> Graph:
    """The graph for inputs of the given types. Those in `settled` are taken to hold these values in every call."""
    walker = _Walker(opset)
    builder, scope = walker.builder, {}
    for name, tensor in inputs.items():
        builder.graph.input(name, tensor.shape, tensor.dtype)
    for name in inputs:
        scope[name] = builder.view(builder.stored(name, settled[name]) if name in settled else name)
    builder.single_event = {tensor.shape[:1] for tensor in inputs.values()} == {(1,)}
    builder.size_names.update(_declared_size_names(model.graph))
    with np.errstate(all="ignore"):
        results = walker.walk(model.graph, scope)
        builder.label = "output"
        builder.graph.outputs = [builder.real(builder.plain(result)) for result in results]
    return _named(guarded(simplified(builder.graph)), [output.name for output in model.graph.output])


class _Walker:
    def __init__(self, opset: int) -> None:
        self.builder, self.opset = Builder(), opset

    def walk(self, graph: onnx.GraphProto, scope: MutableMapping[str, View]) -> list[View]:
        builder = self.builder
        for tensor in graph.initializer:
            scope[tensor.name] = builder.view(builder.stored(str(tensor.name) or "constant", files.array(tensor)))
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = from_sparse(builder, sparse)
        for node in graph.node:
            where = f"node {_label(node)!r} ({node.op_type})"
            try:
                self._add(node, scope)
            except NotYetKnown as error:
                raise NotYetKnown(f"{where}: {error}", error.inputs, error.same) from None
            except UnsupportedError as error:
                raise UnsupportedError(f"{where}: {error}") from None
            except Error as error:
                raise FormatError(f"{where}: {error}") from None
            except _MALFORMED as error:
                raise FormatError(f"{where}: its inputs and attributes do not fit together ({error})") from error
        return [_found(output.name, scope) for output in graph.output]

    def _add(self, proto: onnx.NodeProto, scope: MutableMapping[str, View]) -> None:
        inputs = [_found(name, scope) if name else None for name in proto.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        node = Node(proto, self.opset, self.builder, lambda body: self.walk(body, ChainMap({}, scope)))
        self.builder.label = _label(proto)
        results = OPERATORS[proto.op_type](self.builder, node, *inputs)
        if node.unread:
            raise UnsupportedError(f"the attribute {', '.join(sorted(map(str, node.unread)))} is not supported")
        results = [results] if isinstance(results, View) else list(results)
        if any(node.outputs[len(results) :]):
            raise FormatError(f"it names {len(node.outputs)} outputs, but has {len(results)}")
        scope.update((name, result) for name, result in zip(node.outputs, results, strict=False) if name and result)


def _label(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _found(name: str, scope: Mapping[str, View]) -> View:
    if name not in scope:
        raise FormatError(f"the value {name!r} is read before anything has made it")
    return scope[name]


def _declared_size_names(graph: onnx.GraphProto) -> dict[str, str]:
    """What the file calls the length of each output that is a vector."""
    shapes = {output.name: output.type.tensor_type.shape.dim for output in graph.output}
    return {name: str(sizes[0].dim_param) for name, sizes in shapes.items() if len(sizes) == 1 and sizes[0].dim_param}


def _named(graph: Graph, names: list[str]) -> Graph:
    """The graph with its outputs called as in the file. An output that is an input keeps that name."""
    outputs_by_name = dict(zip(names, graph.outputs, strict=True))
    computed = {name for node in graph.nodes for name in node.outputs}
    taken = Graph(types=graph.types | dict.fromkeys(names, Tensor(())))
    new: dict[str | None, str] = {}
    for name in names:
        if name in graph.types and name not in graph.inputs:
            new[name] = taken.array(name, np.zeros(0))
    copies = {}
    for name, value in outputs_by_name.items():
        if value in computed and new.get(value) not in outputs_by_name:
            new[value] = name
        elif name not in graph.inputs:
            copies[name] = value
    types = {new.get(name, name): tensor for name, tensor in graph.types.items()}
    arrays = {new.get(name, name): values for name, values in graph.arrays.items()}
    result = Graph(graph.inputs, names, [], types, arrays)
    for node in graph.nodes:
        if not new.keys().isdisjoint(node.outputs):
            node = replace(node, outputs=tuple(new.get(name, name) for name in node.outputs))
        result.nodes.append(node.renamed(new))
    for name, value in copies.items():
        result.add(name, ops.Reshape(graph.types[value].shape), new.get(value, value))
    return result
