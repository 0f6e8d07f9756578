"""From a model to a weight file for TMVA::Reader."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ...blueprint import Blueprint
from ...errors import OptionError, UnsupportedError
from ...graph import Graph, known
from ...labels import Labels, Variable
from ..atomic import replacing
from ..stored import graph_of
from .document import add
from .vocabulary import ANALYSIS_TYPES, LOSSES, TASKS
from .write_layers import LayerWriter
from .write_transforms import TransformWriter


def write(stored: Mapping[str, Any], path: str | os.PathLike[str], variables: Sequence[str] = ()) -> None:
    """`variables` replace the model's own: what is passed to Reader::AddVariable, one for each value of an event."""
    try:
        root = _document(stored, variables)
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot write {os.fspath(path)} for TMVA: {error}") from None
    ElementTree.indent(root)
    with replacing(path) as temporary:
        temporary.write_text(f'<?xml version="1.0"?>\n{ElementTree.tostring(root, "unicode")}\n', "utf-8")


def _document(stored: Mapping[str, Any], variables: Sequence[str]) -> Element:
    blueprint: Blueprint | None = stored.get("blueprint")
    if stored.get("padded"):
        raise UnsupportedError("the network was trained with lengths, and TMVA has no sequences of varying length")
    graph = blueprint.prediction(dict(stored["weights"]), transformed=False) if blueprint else graph_of(stored)
    shape = _event_shape(graph)
    layers = LayerWriter(graph, blueprint.task if blueprint else None)
    labels: Labels = stored["labels"]
    classes = _classes(labels, layers.task, layers.outputs)
    root = Element("MethodSetup", Method="DL::tmva_dnn")
    info = add(root, "GeneralInfo")
    add(info, "Info", name="Creator", value="tmva_dnn")
    add(info, "Info", name="AnalysisType", value=ANALYSIS_TYPES[layers.task])
    chain = blueprint.transforms[graph.inputs[0]] if blueprint else ()
    inputs = _add_columns(root, "Variable", _input_columns(labels, variables, shape), transformed=bool(chain))
    listed = add(root, "Classes", NClass=len(classes))
    for index, name in enumerate(classes):
        add(listed, "Class", Name=name, Index=index)
    targets = []
    if layers.task == "regression":
        targets = _add_columns(root, "Target", _targets(labels, layers.outputs), transformed=True)
    transforms = TransformWriter(add(root, "Transformations"), {"Variable": inputs, "Target": targets}, len(classes))
    for transform in chain:
        transforms.add_inputs(transform, shape)
    for transform in transforms.add_targets(blueprint.target_transforms if blueprint else ()):
        layers.undo(transform)
    transforms.parent.set("NTransformations", str(len(transforms.parent)))
    _add_weights(root, layers, blueprint)
    return root


def _event_shape(graph: Graph) -> tuple[int, ...]:
    if len(graph.inputs) != 1 or len(graph.outputs) != 1:
        raise UnsupportedError(f"TMVA has one input and one output, not {graph.inputs} and {graph.outputs}")
    tensor = graph.types[graph.inputs[0]]
    if not (tensor.per_event or tensor.shape[:1] == (1,)) or not all(isinstance(n, int) for n in tensor.shape[1:]):
        raise UnsupportedError(f"the input must be a list of events of a fixed size, not {tensor}")
    return tuple(map(known, tensor.shape[1:]))


def _input_columns(labels: Labels, given: Sequence[str], shape: tuple[int, ...]) -> list[Variable]:
    size = math.prod(shape)
    if isinstance(given, str) or len(given) not in (0, size):
        raise OptionError(f"variables must be a list of {size} expressions, one for each value of an event")
    if len(given):
        return [Variable.parse(text) for text in given]
    if len(labels.variables) == size:
        return list(labels.variables)
    return [Variable(f"x{column}", f"x{column}") for column in range(size)]


def _targets(labels: Labels, outputs: int) -> list[Variable]:
    if len(labels.targets) == outputs:
        return list(labels.targets)
    return [Variable(f"y{column}", f"y{column}") for column in range(outputs)]


def _classes(labels: Labels, task: str, outputs: int) -> list[str]:
    if task == "regression":
        return ["Regression"]
    if task == "multiclass":
        return list(labels.classes) if len(labels.classes) == outputs else [f"class{n}" for n in range(outputs)]
    named = len(labels.classes) == 2 and labels.classes[0] != "Signal"
    return list(reversed(labels.classes)) if named else ["Signal", "Background"]


def _add_columns(root: Element, tag: str, columns: Sequence[Variable], *, transformed: bool) -> list[Variable]:
    """List variables or targets, and return them as the Reader knows them.

    A transform finds a column by its expression, so where there is one, the elements of an array get their index.
    """
    count, index_name = ("NVar", "VarIndex") if tag == "Variable" else ("NTrgt", "TargetIndex")
    parent = add(root, f"{tag}s", None, **{count: len(columns)})
    total, seen, written = Counter(column.expression for column in columns), Counter[str](), []
    for index, column in enumerate(columns):
        name, expression = column.name, column.expression
        element = f"[{seen[expression]}]" if total[expression] > 1 else ""
        seen[expression] += 1
        if name != expression:
            name, expression = name.replace(" ", ""), expression.replace(" ", "")
        suffix = element if transformed else ""
        written.append(Variable(name + suffix, expression + suffix))
        names = {"Expression": expression + suffix, "Label": name + suffix, "Title": name, "Internal": name + element}
        add(parent, tag, None, **{index_name: index}, **names, Unit="", Type="F[]" if element else "F", Min=0, Max=0)
    return written


def _add_weights(root: Element, layers: LayerWriter, blueprint: Blueprint | None) -> None:
    depth, height, width = layers.layout
    batch = (1, 1, width) if depth == height == 1 else (1, depth, height * width)
    loss = {"binary": "C", "multiclass": "S", "regression": "R"}[layers.task]
    body = add(
        root,
        "Weights",
        None,
        NetDepth=len(layers.elements),
        **dict(zip(("InputDepth", "InputHeight", "InputWidth"), layers.layout, strict=True)),
        BatchSize=1,
        **dict(zip(("BatchDepth", "BatchHeight", "BatchWidth"), batch, strict=True)),
        LossFunction=next((code for code in LOSSES if blueprint and LOSSES[code] == blueprint.loss), loss),
        Initialization="F",
        Regularization=0,
        OutputFunction=next(code for code in TASKS if TASKS[code] == layers.task),
        WeightDecay=0,
    )
    body.extend(layers.elements)
