"""From an ONNX file to a graph."""

import hashlib
import json
import os
import re
from collections.abc import Hashable, Mapping

import numpy as np
import onnx

from ...errors import Error, FormatError, ShapeError, UnsupportedError
from ...graph import EVENTS, Dim, Graph, Node, Size, Tensor, ops
from ...graph.sizes import bind
from ...labels import Labels
from ...records import Array, restore
from . import files, limits
from .folding import NotYetKnown
from .translation import checked_opset, translate

LABELS_KEY = "tmva_dnn.labels"
_BATCH = re.compile("batch|event", re.IGNORECASE)
_MOST_UNIFIED = 64


def read(path: str | os.PathLike[str]) -> tuple[Graph, Labels]:
    try:
        model = files.open_model(path)
        return _graph(model), _labels(model)
    except Error as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else FormatError
        raise kind(f"cannot load {os.fspath(path)}: {error}") from error.__cause__


class Specializer:
    """Builds the graph of a `Deferred` model for a call. Calls with the same `key` can share that graph."""

    def __init__(self, graph: Graph) -> None:
        (node,) = graph.nodes
        assert isinstance(node.op, ops.Deferred)
        self._model = files.parse(graph.arrays[str(node.inputs[0])].tobytes())
        self._opset = checked_opset(self._model)
        self._types = {name: graph.types[name] for name in graph.inputs}
        self._deciding = frozenset(node.op.deciding)
        self._open = EVENTS.names

    def key(self, arrays: Mapping[str, Array], sizes: Mapping[str, int]) -> Hashable:
        settled = self._settled(arrays)
        digests = tuple((name, hashlib.sha256(values.tobytes()).digest()) for name, values in settled.items())
        return digests, tuple(sorted(self._fixed(sizes).items()))

    def graph(self, arrays: Mapping[str, Array], sizes: Mapping[str, int]) -> Graph:
        """The event count stays open, and inputs stay inputs, as far as the model allows."""
        while True:
            try:
                return translate(
                    self._model, self._opset, _bound(self._types, self._fixed(sizes)), self._settled(arrays)
                )
            except NotYetKnown as error:
                if error.inputs <= self._deciding and not self._open:
                    raise UnsupportedError(str(error)) from None
                self._deciding |= error.inputs
                if not error.inputs or any(self._types[name].per_event for name in error.inputs):
                    self._open = frozenset()
            except FormatError as error:
                raise ShapeError(f"the model cannot run on these inputs: {error}") from None

    def _fixed(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {name: size for name, size in sizes.items() if name not in self._open}

    def _settled(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        for name in self._deciding:
            if not isinstance(arrays.get(name), np.ndarray):
                raise UnsupportedError(f"the model's shapes depend on the values of {name}, as an array on the host")
        return {name: arrays[name].astype(self._types[name].dtype) for name in sorted(self._deciding)}


def _graph(model: onnx.ModelProto) -> Graph:
    """Open sizes that the model needs to be equal get one name, and one that it needs to be a number is fixed."""
    opset, inputs = checked_opset(model), _inputs(model.graph)
    for _ in range(_MOST_UNIFIED):
        try:
            return translate(model, opset, inputs, {})
        except NotYetKnown as error:
            obstacle = error
        if not obstacle.same:
            break
        dropped, kept = sorted(obstacle.same, key=lambda size: (isinstance(size, int), size == EVENTS))
        if (unified := _bound(inputs, {str(dropped): kept})) == inputs:
            break
        inputs = unified
    return _deferred(model, inputs, obstacle)


def _bound(inputs: Mapping[str, Tensor], sizes: Mapping[str, Dim]) -> dict[str, Tensor]:
    return {name: tensor.shaped(*(bind(size, sizes) for size in tensor.shape)) for name, tensor in inputs.items()}


def _inputs(graph: onnx.GraphProto) -> dict[str, Tensor]:
    """The open size that counts events is one whose name says so, or else the first that leads an input."""
    stored = {tensor.name for tensor in graph.initializer} | {entry.values.name for entry in graph.sparse_initializer}
    inputs = {}
    for value in graph.input:
        if value.name not in stored:
            if not value.type.tensor_type.HasField("shape"):
                raise UnsupportedError(f"the input {value.name!r} is not a tensor with a known number of axes")
            inputs[value.name] = _declared(value)
            limits.check_tensor(inputs[value.name])
    for value in (*graph.input, *graph.output):
        if not value.name or not isinstance(value.name, str):
            raise FormatError("an input or output has no readable name")
    leading = [str(size) for tensor in inputs.values() for size in tensor.shape[:1] if isinstance(size, Size)]
    every = [str(size) for tensor in inputs.values() for size in tensor.shape if isinstance(size, Size)]
    candidates = [*(name for name in every if name == "events"), *filter(_BATCH.search, leading + every), *leading]
    return _bound(inputs, dict.fromkeys(candidates[:1], EVENTS))


def _declared(value: onnx.ValueInfoProto) -> Tensor:
    tensor = value.type.tensor_type
    shape = tuple(
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else Size.named(str(size.dim_param) if size.dim_param not in ("", "?") else f"{value.name}_{axis}")
        for axis, size in enumerate(tensor.shape.dim)
    )
    return Tensor(shape, files.element_type(tensor.elem_type))


def _deferred(model: onnx.ModelProto, inputs: Mapping[str, Tensor], obstacle: NotYetKnown) -> Graph:
    graph = Graph(outputs=[output.name for output in model.graph.output])
    for name, tensor in inputs.items():
        graph.input(name, tensor.shape, tensor.dtype)
    if model.ByteSize() > limits.FILE_BYTES:
        raise UnsupportedError(f"{obstacle}, which a model of more than 2 GiB must not need")
    made = {output.name: _declared(output) for output in model.graph.output if output.name not in inputs}
    source = Graph(types=inputs | made).fresh("model")  # type: ignore[operator]
    graph.array(source, np.frombuffer(model.SerializeToString(), np.uint8))
    op = ops.Deferred(str(obstacle), tuple(sorted(obstacle.inputs)), tuple(made.values()))
    graph.append(Node("model", op, (source, *inputs), tuple(made)))
    return graph


def _labels(model: onnx.ModelProto) -> Labels:
    for entry in model.metadata_props:
        if entry.key == LABELS_KEY:
            try:
                labels = restore(json.loads(entry.value), {})
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                raise FormatError(f"its {LABELS_KEY} are damaged ({error!r})") from None
            if not isinstance(labels, Labels):
                raise FormatError(f"its {LABELS_KEY} are damaged")
            return labels
    return Labels()
