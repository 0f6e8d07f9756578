"""From a graph to an ONNX file."""

import json
import os

import onnx
from onnx import helper, numpy_helper

from ... import __version__
from ...errors import UnsupportedError
from ...graph import Graph, Node, Size, Tensor, ops
from ...graph.batching import with_open_events
from ...labels import Labels
from ...records import describe
from ..atomic import replacing
from . import exports as _exports  # noqa: F401
from . import files, limits
from .draft import EXPORTS, OPSET, Draft, Value
from .reading import LABELS_KEY

_ROOM_FOR_NODES = 1 << 26


def write(graph: Graph, path: str | os.PathLike[str], labels: Labels) -> None:
    """Write one self-contained file. A failure leaves an existing file as it was."""
    deferred = next((node for node in graph.nodes if isinstance(node.op, ops.Deferred)), None)
    try:
        model = files.parse(graph.arrays[str(deferred.inputs[0])].tobytes()) if deferred else _model(graph)
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot write {os.fspath(path)}: {error}") from None
    properties = {entry.key: entry.value for entry in model.metadata_props if entry.key != LABELS_KEY}
    if labels != Labels():
        properties[LABELS_KEY] = json.dumps(describe(labels, {}))
    helper.set_model_props(model, properties)
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())


def _model(graph: Graph) -> onnx.ModelProto:
    graph = with_open_events(graph)
    draft, names = Draft(graph), {name: name for name in graph.inputs}
    for name, values in graph.arrays.items():
        draft.label = name
        names[name] = draft.constant(values)
    for node in graph.nodes:
        operands = [Value(names[name], graph.types[name]) if name else None for name in node.inputs]
        results = _written(draft, node, operands)
        names.update((name, result) for name, result in zip(node.outputs, results, strict=True) if name)
    _name_outputs(draft, {name: names[name] for name in graph.outputs})
    nodes, needed = _needed(draft.nodes, set(graph.outputs))
    arrays = {name: values for name, values in draft.arrays.items() if name in needed}
    if sum(values.nbytes for values in arrays.values()) > limits.FILE_BYTES - _ROOM_FOR_NODES:
        raise UnsupportedError("its weights are past the 2 GiB that an ONNX file can hold")
    inputs, outputs = ([_declared(name, graph.types[name]) for name in side] for side in (graph.inputs, graph.outputs))
    stored = [numpy_helper.from_array(values, name) for name, values in arrays.items()]
    return helper.make_model_gen_version(
        helper.make_graph(nodes, "model", inputs, outputs, stored),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="tmva_dnn",
        producer_version=__version__,
    )


def _written(draft: Draft, node: Node, inputs: list[Value | None]) -> list[str]:
    """An op is looked up by its very class, so that a variant of one is never written as the original."""
    where = f"{node.name} ({type(node.op).__name__})"
    if type(node.op) not in EXPORTS:
        raise UnsupportedError(f"{where} has no ONNX form; of an int8 model, export the float32 original")
    draft.label = node.name
    try:
        results = EXPORTS[type(node.op)](draft, node.op, *inputs)
    except UnsupportedError as error:
        raise UnsupportedError(f"{where}: {error}") from None
    return [results] if isinstance(results, str) else list(results)


def _name_outputs(draft: Draft, outputs: dict[str, str]) -> None:
    """Have the nodes that compute the outputs give them their names; other outputs are copies."""
    computed = {name for node in draft.nodes for name in node.output}
    new = {value: name for name, value in outputs.items() if value in computed}
    for name, value in outputs.items():
        if new.get(value, value) != name:
            new[draft.add("Identity", value)] = name
    for node in draft.nodes:
        for side in (node.input, node.output):
            side[:] = [new.get(name, name) for name in side]


def _needed(nodes: list[onnx.NodeProto], needed: set[str]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the given values depend on, and all values that they read."""
    kept = []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(node.input)
    return kept[::-1], needed


def _declared(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    shape = [str(size) if isinstance(size, Size) else size for size in tensor.shape]
    return helper.make_tensor_value_info(name, files.CODES[tensor.dtype], shape)
