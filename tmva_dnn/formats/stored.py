"""The content of a model file: its graph, and the checks that it passes before any memory is planned for it."""

from collections.abc import Mapping
from typing import Any

from ..blueprint import Blueprint
from ..errors import FormatError
from ..graph import Graph, Node, Tensor
from ..graph.tensor import DTYPES
from ..labels import Labels
from ..records import Array, check_fields
from .limits import check_graph, check_tensor

_GRAPH = {
    "inputs": Mapping[str, Tensor],
    "outputs": tuple[str, ...],
    "nodes": tuple[Node, ...],
    "arrays": Mapping[str, Array],
}
_NETWORK = {"blueprint": Blueprint, "weights": Mapping[str, Array], "steps_taken": int, "padded": tuple[str, ...]}


class _Complete(dict[str, Array]):
    """Weights that claim to lack none, so that a layer draws no new ones of whatever size the file declares."""

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Array:
        raise FormatError(f"it lacks the weight {name}")


def graph_of(content: Mapping[str, Any]) -> Graph:
    """The graph in a file of the kind "graph" or "quantized"."""
    graph = Graph(outputs=list(content["outputs"]))
    for name, tensor in content["inputs"].items():
        graph.input(name, tensor.shape, tensor.dtype)
    for name, values in content["arrays"].items():
        graph.array(name, values)
    for node in content["nodes"]:
        graph.append(node)
    return graph


def checked(content: Mapping[str, Any]) -> dict[str, Any]:
    """The content with its "graph" or a network's "description", unless its parts do not fit or pass a limit."""
    if content["kind"] not in ("network", "graph", "quantized"):
        raise FormatError(f"it holds a model of the unknown kind {content['kind']!r}")
    built: dict[str, Any]
    if content["kind"] == "network":
        check_fields("the network", content, {"labels": Labels} | _NETWORK)
        blueprint = content["blueprint"]
        for shape in blueprint.inputs.values():
            check_tensor(Tensor(shape, blueprint.dtype))
        description = blueprint.describe(_Complete(content["weights"]), content["padded"], transformed=blueprint.fitted)
        graph, built = description.graph, {"description": description}
    else:
        check_fields("the graph", content, {"labels": Labels} | _GRAPH)
        if content["kind"] == "quantized":
            check_fields("the int8 model", content, {"optional": tuple[str, ...], "padded": tuple[str, ...]})
        for tensor in content["inputs"].values():
            check_tensor(tensor)
        graph = graph_of(content)
        built = {"graph": graph}
    if not graph.outputs or not graph.types.keys() >= set(graph.outputs):
        raise FormatError(f"its outputs {graph.outputs} are not among its values")
    for tensor in graph.types.values():
        if tensor.dtype not in DTYPES or bool in map(type, tensor.shape):
            raise FormatError(f"it holds the invalid type {tensor}")
    check_graph(graph)
    return {**content, **built}
