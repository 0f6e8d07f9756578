"""The TrainingStrategy option of a booking string, as phases of a fit."""

import math
import re
from typing import Any

from ...errors import Error, OptionError, one_of, within
from ...training.optimizers import SGD, Adadelta, Adagrad, Adam, Optimizer, RMSProp
from ...training.strategy import Phase
from . import text

DEFAULT = "LearningRate=1e-3,Momentum=0,TestRepetitions=1"
"""What TMVA takes when the whole option is missing."""

MOST_PHASES = 100
_DEFAULTS = {
    "LearningRate": "1e-5",
    "Momentum": "0.3",
    "BatchSize": "30",
    "MaxEpochs": "2000",
    "TestRepetitions": "7",
    "ConvergenceSteps": "100",
    "Optimizer": "ADAM",
    "Regularization": "None",
    "WeightDecay": "0",
    "DropConfig": "0",
    "ADAM_beta1": "0.9",
    "ADAM_beta2": "0.999",
    "ADAM_eps": "1e-7",
    "ADAGRAD_eps": "1e-8",
    "RMSPROP_rho": "0.9",
    "RMSPROP_eps": "1e-7",
    "ADADELTA_rho": "0.95",
    "ADADELTA_eps": "1e-8",
}
_WITHOUT_EFFECT = ("Repetitions", "DropRepetitions", "Multithreading")
"""Keys of the older MethodDNN that ROOT's tutorials still carry, and MethodDL does not read."""

_LOST_COMMA = re.compile(rf"(?<=[\d.])\s?(?=({'|'.join([*_DEFAULTS, *_WITHOUT_EFFECT])})=)", re.IGNORECASE)
_OPTIMIZERS: dict[str, tuple[type[Optimizer], dict[str, str]]] = {
    "ADAM": (Adam, {"beta1": "ADAM_beta1", "beta2": "ADAM_beta2", "epsilon": "ADAM_eps"}),
    "SGD": (SGD, {"momentum": "Momentum"}),
    "ADAGRAD": (Adagrad, {"epsilon": "ADAGRAD_eps"}),
    "RMSPROP": (RMSProp, {"momentum": "Momentum", "rho": "RMSPROP_rho", "epsilon": "RMSPROP_eps"}),
    "ADADELTA": (Adadelta, {"rho": "ADADELTA_rho", "epsilon": "ADADELTA_eps"}),
}


def parse(option: str) -> tuple[list[Phase], list[list[float]]]:
    """The phases, and the rates in the DropConfig of each."""
    entries = text.split(option, "|")
    if not 0 < len(entries) <= MOST_PHASES:
        raise OptionError(f"TrainingStrategy must have from 1 to {MOST_PHASES} phases")
    phases, rates = [], []
    for number, entry in enumerate(entries, 1):
        if lost := _LOST_COMMA.search(entry):
            text.note(f"a comma is missing before {lost[1]}; TMVA would pass over that key, and we read it")
        try:
            pairs = text.split(_LOST_COMMA.sub(",", entry), ",")
            given = _DEFAULTS | text.settings("key", pairs, [*_DEFAULTS, *_WITHOUT_EFFECT])
            phases.append(_phase(given))
            listed = re.split(r"(?<![eE])\+", given["DropConfig"].strip("+"))
            rates.append([within("DropConfig", text.real("DropConfig", rate), 0, 1) for rate in listed])
        except Error as error:
            raise type(error)(f"TrainingStrategy, phase {number}: {error}") from None
    return phases, rates


def _phase(given: dict[str, str]) -> Phase:
    """TMVA stops once the epochs without gain exceed ConvergenceSteps, and we once they reach the patience."""
    epochs, batch, every = (text.integer(key, given[key]) for key in ("MaxEpochs", "BatchSize", "TestRepetitions"))
    return Phase(
        epochs, batch, _optimizer(given), text.integer("ConvergenceSteps", given["ConvergenceSteps"], 0) + 1, every
    )


def _optimizer(given: dict[str, str]) -> Optimizer:
    kind, keys = _OPTIMIZERS[one_of("Optimizer", given["Optimizer"], _OPTIMIZERS)]
    numbers = {
        key: within(key, text.real(key, given[key]))
        for key in _DEFAULTS
        if "_" in key or key in ("LearningRate", "Momentum", "WeightDecay")
    }
    fields: dict[str, Any] = {name: numbers[key] for name, key in keys.items()}
    if kind in (Adagrad, RMSProp):  # TMVA adds its epsilon under the root
        fields["epsilon"] = math.sqrt(fields["epsilon"])
    penalty = one_of("Regularization", given["Regularization"], ("None", "L1", "L2"))
    if penalty != "None":
        fields[penalty.lower()] = numbers["WeightDecay"]
    return kind(numbers["LearningRate"], **fields)
