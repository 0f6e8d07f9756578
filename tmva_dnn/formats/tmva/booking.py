"""A MethodDL booking string, as a network's blueprint and training strategy."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...backends.options import Options
from ...backends.registry import Placement
from ...blueprint import Blueprint, event_shape
from ...errors import Error, OptionError, ShapeError, UnsupportedError, one_of, whole
from ...labels import Labels, Variable
from ...training.strategy import Strategy
from . import phases, text, var_transform
from .layout import Layout, squeezed
from .vocabulary import ANALYSIS_TYPES

MOST_CHARACTERS = 1 << 20
_DEFAULTS = {
    "InputLayout": "0",
    "BatchLayout": "0",
    "Layout": "DENSE|(N+100)*2|SOFTSIGN,DENSE|0|LINEAR",
    "ErrorStrategy": "",
    "WeightInitialization": "XAVIER",
    "RandomSeed": "0",
    "ValidationSize": "20%",
    "VarTransform": "None",
    "Architecture": "STANDARD",
    "TrainingStrategy": phases.DEFAULT,
    "VerbosityLevel": "Default",
}
_FLAGS = ("H", "V", "CreateMVAPdfs", "IgnoreNegWeightsInTraining")
_TRUTH = dict.fromkeys(("True", "T", "kTRUE", "On", "1"), True) | dict.fromkeys(
    ("False", "F", "kFALSE", "Off", "0"), False
)
_LEVELS = ("Default", "Debug", "Verbose", "Info", "Warning", "Error", "Fatal")
_ARCHITECTURES = {"CPU": "cpu", "GPU": "cuda", "CUDNN": "cudnn", "STANDARD": "auto"}
_LOSSES = {
    "CROSSENTROPY": "binary_cross_entropy",
    "SUMOFSQUARES": "squared_error",
    "MUTUALEXCLUSIVE": "softmax_cross_entropy",
}
_INITIALIZERS = {"XAVIERUNIFORM": "glorot_uniform"} | {
    name: name.lower() for name in ("XAVIER", "GAUSS", "UNIFORM", "IDENTITY", "ZERO")
}


class Booking:
    """The options, with what TMVA would have from its DataLoader: the shape of an event, the task and the names."""

    def __init__(
        self,
        options: str,
        input_shape: Any,
        task: str,
        outputs: int | None,
        variables: Sequence[str],
        classes: Sequence[str],
    ) -> None:
        self.given, self.task = _settings(options), one_of("task", task, ANALYSIS_TYPES)
        if isinstance(variables, str) or isinstance(classes, str):
            raise OptionError("variables and classes must be lists of names")
        self.labels = Labels(tuple(map(Variable.parse, variables)), classes=tuple(map(str, classes)))
        self.shape, layout = self._shapes(input_shape)
        if self.task != "regression" and outputs is None:
            outputs = 1 if self.task == "binary" else len(classes) or None
        initializer = _INITIALIZERS[self._choice("WeightInitialization", _INITIALIZERS)]
        placeholder = 2 if self.task == "multiclass" else 1
        self.layout = Layout(
            self.shape, layout, placeholder if outputs is None else whole("outputs", outputs), initializer
        )
        steps, rates = phases.parse(self.given["TrainingStrategy"])
        self.layout.read(self.given["Layout"], rates)
        self._check_outputs(outputs)
        self._check_batch_layout(steps[0].batch_size)
        for index, own in enumerate(rates):
            dropout = {name: own[place] if place < len(own) else 0.0 for place, name in self.layout.dropouts.items()}
            steps[index] = replace(steps[index], dropout=dropout)
        self.strategy = Strategy(tuple(steps), self._validation(), outputs is None and bool(self.layout.open_widths))

    def blueprint(self, dtype: Any, seed: int | None) -> Blueprint:
        loss = self._choice("ErrorStrategy", _LOSSES) if self.given["ErrorStrategy"] else None
        if loss == "MUTUALEXCLUSIVE" and self.task == "binary":
            raise OptionError("ErrorStrategy=MUTUALEXCLUSIVE learns nothing from one output; use CROSSENTROPY")
        own_seed = text.integer("RandomSeed", self.given["RandomSeed"], 0)
        inputs, targets = var_transform.chains(self.given["VarTransform"], self.shape, self.task, self.labels)
        return Blueprint(
            tuple(self.layout.layers),
            {"x": self.shape},
            self.task,
            {"x": inputs},
            targets,
            _LOSSES[loss] if loss and self.task != "regression" else None,
            dtype,
            own_seed if seed is None else seed,
        )

    def architecture(self) -> str:
        """As in TMVA, one that is not there gives way to another, with a message."""
        asked = self.given["Architecture"]
        try:
            return Placement(_ARCHITECTURES[asked], Options()).requested
        except Error as error:
            if asked != "CPU":
                text.note(f"Architecture={asked} cannot be used here, so the best one that can takes over: {error}")
            return "auto"

    def _choice(self, key: str, known: Any) -> str:
        return one_of(key, self.given[key], known)

    def _sizes(self, key: str) -> list[int]:
        """The fields of InputLayout or BatchLayout, or nothing if they are left to be derived."""
        sizes = [text.integer(f"each field of {key}", field, 0) for field in self.given[key].split("|")]
        if len(sizes) > 3 or (any(sizes) and not all(sizes)):
            raise OptionError(f"{key} must be up to three positive sizes, or all zeros, not {self.given[key]!r}")
        return sizes if all(sizes) else []

    def _shapes(self, given: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape in which the network takes an event, and TMVA's depth, height and width."""
        sizes, named = self._sizes("InputLayout"), len(self.labels.variables)
        if given is None and not sizes and not named:
            raise OptionError("give input_shape or variables, or put an InputLayout into the options")
        shape = event_shape((named or math.prod(sizes)) if given is None else given)
        if named not in (0, math.prod(shape)):
            raise ShapeError(f"there are {named} variables, but an event of shape {shape} has {math.prod(shape)}")
        sizes = sizes or list(shape)
        axes = squeezed(shape), squeezed(sizes)
        if math.prod(sizes) != math.prod(shape) or (min(map(len, axes)) > 1 and axes[0] != axes[1]):
            raise ShapeError(f"InputLayout={self.given['InputLayout']} does not fit events of shape {shape}")
        return shape, (sizes[0], 1, sizes[1]) if len(sizes) == 2 else (1, 1, *sizes)[-3:]

    def _check_outputs(self, outputs: int | None) -> None:
        layout = self.layout
        if outputs is None and set(layout.open_widths) - {layout.layers[-1].name}:
            raise OptionError("Layout has a layer without a width before its end; give it one, or pass outputs")
        if outputs not in (None, layout.shape[0]):
            raise ShapeError(
                f"Layout ends in {layout.shape[0]} values, but this {self.task} task has {outputs} outputs"
            )

    def _check_batch_layout(self, batch: int) -> None:
        depth, height, width = self.layout.layout
        fitting = [[batch, depth, height * width]] + [[1, batch, width]] * (depth == height == 1)
        if (sizes := self._sizes("BatchLayout")) and [1, 1, *sizes][-3:] not in fitting:
            raise OptionError(
                f"BatchLayout={self.given['BatchLayout']} does not agree with the input and BatchSize={batch}; "
                f"leave it out, or write {'|'.join(map(str, fitting[-1]))}"
            )

    def _validation(self) -> float:
        given = self.given["ValidationSize"]
        amount = text.real("ValidationSize", given.removesuffix("%"))
        share = amount / 100 if given.endswith("%") else amount
        if 0 <= share < 1:
            return share
        if given.endswith("%") or amount < 0 or not amount.is_integer():
            raise OptionError(f"ValidationSize must be a share such as 20% or 0.2, or a count, not {given!r}")
        return int(amount)


def _settings(options: str) -> dict[str, str]:
    """All options by name, with those checked that have no part in the network."""
    if not isinstance(options, str) or len(options) > MOST_CHARACTERS:
        raise OptionError(f"the options must be a string of at most {MOST_CHARACTERS} characters")
    entries = map(_spelt_out, text.split(options, ":"))
    given = _DEFAULTS | text.settings("option", entries, [*_DEFAULTS, *_FLAGS])
    flags = {name: _TRUTH[one_of(f"value of {name}", given.get(name, "F"), _TRUTH)] for name in _FLAGS}
    if flags["IgnoreNegWeightsInTraining"]:
        raise UnsupportedError("IgnoreNegWeightsInTraining is not supported: drop the option, or cut those events")
    if flags["CreateMVAPdfs"]:
        text.note("CreateMVAPdfs has no effect; a Report has the distributions of the scores")
    one_of("VerbosityLevel", given["VerbosityLevel"], _LEVELS)
    return given | {"Architecture": one_of("Architecture", given["Architecture"], _ARCHITECTURES)}


def _spelt_out(entry: str) -> str:
    """With a key and a value for a flag, and for the bare architecture of ROOT's RNN tutorial."""
    if entry.upper() in _ARCHITECTURES:
        return f"Architecture={entry}"
    if (flag := re.fullmatch(r"([!~]?)(\w+)", entry)) and (flag[1] or flag[2].lower() in map(str.lower, _FLAGS)):
        return f"{one_of('flag', flag[2], _FLAGS)}={not flag[1]}"
    return entry
