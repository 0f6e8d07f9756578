"""From a MethodDL or MethodDNN weight file to a network."""

import os
import warnings
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from ...blueprint import Blueprint
from ...errors import Error, FormatError, UnsupportedError
from ...labels import Labels, Variable
from .document import attribute, child, choice, count, parse
from .read_layers import LayerReader
from .read_transforms import TransformReader
from .vocabulary import LOSSES, TASKS


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A network in the form that `Network` restores. It takes the variables of an event as one flat row."""
    differences: list[str] = []
    try:
        with np.errstate(all="ignore"):
            stored = _network(parse(path), differences)
    except Error as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else FormatError
        raise kind(f"cannot load {os.fspath(path)}: {error}") from None
    for difference in dict.fromkeys(differences):
        warnings.warn(
            f"{os.fspath(path)} is evaluated as it was trained, and TMVA::Reader gives other values: {difference}",
            stacklevel=3,
        )
    if not any(weight.any() for weight in stored["weights"].values()):
        warnings.warn(
            f"in {os.fspath(path)} all weights are zero, as TMVA saves them if the validation loss never falls",
            stacklevel=3,
        )
    return stored


def _network(root: Element, differences: list[str]) -> dict[str, Any]:
    if root.tag != "MethodSetup":
        raise FormatError(f"it is no TMVA weight file: its root is <{root.tag[:40]}>, not <MethodSetup>")
    method = attribute(root, "Method").partition("::")[0]
    if method not in ("DL", "DNN"):
        raise UnsupportedError(
            f"it holds TMVA's method {method[:40]!r}; only DL and DNN are neural networks of this kind"
        )
    options = {option.get("name"): (option.text or "").strip() for option in root.iterfind("Options/Option")}
    body = child(root, "Weights")
    task = choice(body, "OutputFunction", TASKS)
    classes = _classes(root)
    labels = Labels(
        _variables(root, "Variables"),
        _variables(root, "Targets"),
        _variables(root, "Spectators"),
        _by_label(classes, task),
    )
    on_gpu = options.get("Architecture", "").upper() in ("GPU", "CUDNN")
    layers = LayerReader(body, differences, legacy=method == "DNN", on_gpu=on_gpu)
    analysis = root.find("GeneralInfo/Info[@name='AnalysisType']")
    if task == "binary" and (analysis is None or analysis.get("value") == "Classification"):
        layers.keep_first_output()
    _check_counts(labels, task, layers.inputs, layers.outputs)
    transforms = TransformReader(root, layers.inputs, layers.outputs, differences)
    transforms.read(options.get("VarTransform", ""), classes)
    loss = choice(body, "LossFunction", LOSSES)
    blueprint = Blueprint(
        tuple(layers.layers),
        {"x": (layers.inputs,)},
        task,
        {"x": tuple(transforms.chains["Variable"])},
        tuple(transforms.chains["Target"]),
        loss if task == "binary" and loss == "squared_error" else None,
    )
    network = {"kind": "network", "labels": labels, "blueprint": blueprint, "weights": layers.weights}
    return network | {
        "steps_taken": 0,
        "padded": (),
        "description": blueprint.describe(layers.weights, transformed=True),
    }


def _variables(root: Element, group: str) -> tuple[Variable, ...]:
    found = []
    for entry in root.iterfind(f"{group}/*"):
        expression = attribute(entry, "Expression")
        name = entry.get("Label") or expression
        if entry.get("Type", "").endswith("[]") and name == entry.get("Internal") and name.endswith("]"):
            name, expression = name.rpartition("[")[0], expression.rpartition("[")[0] or expression
        found.append(Variable(name, expression))
    return tuple(found)


def _classes(root: Element) -> list[str]:
    entries = sorted(root.iterfind("Classes/Class"), key=lambda entry: count(entry, "Index", 0))
    return [attribute(entry, "Name") for entry in entries]


def _by_label(classes: list[str], task: str) -> tuple[str, ...]:
    """The class names in the order of y."""
    if task == "multiclass":
        return tuple(classes)
    if task == "regression" or len(classes) != 2:
        return ()
    signal = classes.index("Signal") if "Signal" in classes else 0
    return classes[1 - signal], classes[signal]


def _check_counts(labels: Labels, task: str, inputs: int, outputs: int) -> None:
    if len(labels.variables) not in (0, inputs):
        raise FormatError(f"it lists {len(labels.variables)} variables, but its network takes {inputs}")
    what, listed = ("classes", labels.classes) if task == "multiclass" else ("targets", labels.targets)
    if task != "binary" and len(listed) not in (0, outputs):
        raise FormatError(f"it lists {len(listed)} {what}, but its network has {outputs} outputs")
