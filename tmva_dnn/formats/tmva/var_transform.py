"""The VarTransform option, in booking strings and in weight files."""

import math
import re
from typing import NamedTuple

from ...errors import OptionError, nearest, one_of
from ...labels import Labels
from ...transforms import PCA, Decorrelate, Gaussianize, Normalize, Scale, Transform, Uniformize
from .text import split

MOST_STEPS = 100
_SPELLINGS: dict[type[Transform] | None, str] = {
    None: "None I Ident Identity",
    Normalize: "N Norm Normalise Normalize",
    Scale: "S Scale ScaleNorm",
    Decorrelate: "D Deco Decorrelate",
    PCA: "P PCA",
    Uniformize: "U Uniform",
    Gaussianize: "G Gauss",
}
_KINDS = {spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_ON_TARGETS_TOO = (Normalize, Scale, Uniformize)


class Step(NamedTuple):
    """`selection` has names of columns, or _V_ and _T_ for all variables and all targets."""

    kind: type[Transform]
    selection: list[str]
    fit_class: str | None


def parse(text: str) -> list[Step]:
    steps = []
    for entry in split(text, ",+"):
        head, _, rest = entry.partition("(")
        listed, _, tail = rest.rpartition(")")
        name, _, fit_class = (head.strip() + tail.strip()).partition("_")
        kind = _KINDS[one_of("VarTransform", name, _KINDS)]
        if kind:
            selection = split(listed, ",") or (["_V_", "_T_"] if kind in _ON_TARGETS_TOO else ["_V_"])
            steps.append(Step(kind, selection, None if fit_class.lower() in ("", "allclasses") else fit_class))
    if len(steps) > MOST_STEPS:
        raise OptionError(f"VarTransform is past the limit of {MOST_STEPS} transforms")
    return steps


def chains(
    option: str, shape: tuple[int, ...], task: str, labels: Labels
) -> tuple[tuple[Transform, ...], tuple[Transform, ...]]:
    """The transforms of the inputs and those of the targets, not yet fitted."""
    inputs, targets = [], []
    for kind, selection, class_name in parse(option):
        fit_class = None if class_name is None else _class_number(class_name, task, labels)
        on_targets = [name.upper() for name in selection if re.fullmatch(r"_T\d{0,9}_", name, re.IGNORECASE)]
        on_inputs = [name for name in selection if name.upper() not in on_targets]
        if task == "regression" and on_targets:
            if on_inputs and kind in (Decorrelate, PCA):
                raise OptionError(f"VarTransform: {kind.__name__} cannot mix variables with targets")
            targets.append(kind(None if "_T_" in on_targets else tuple(int(name[2:-1]) for name in on_targets)))
        if "_V_" in map(str.upper, on_inputs):
            inputs.append(kind(fit_class=fit_class))
        elif on_inputs:
            columns = _columns(on_inputs, math.prod(shape), labels)
            inputs.append(kind(columns, per="element", fit_class=fit_class))
        elif task != "regression":
            raise OptionError("VarTransform selects only targets, and a classifier has none")
    return tuple(inputs), tuple(targets)


def _class_number(name: str, task: str, labels: Labels) -> int:
    classes = labels.classes or (("Background", "Signal") if task == "binary" else ())
    if not classes:
        raise OptionError(f"VarTransform is to be fitted to the class {name!r}; pass the names of the classes")
    return classes.index(one_of("class in VarTransform", name, classes))


def _columns(names: list[str], width: int, labels: Labels) -> tuple[int, ...]:
    """The name of an array stands for all its elements, and _V3_ or, among unnamed variables, x3 for the fourth."""
    known: dict[str, list[int]] = {}
    for column, variable in enumerate(labels.variables):
        for name in {variable.name, variable.expression}:
            known.setdefault(name.replace(" ", ""), []).append(column)
    columns = []
    for name in dict.fromkeys(name.replace(" ", "") for name in names):
        numbered = re.fullmatch(r"_V(\d{1,9})_" if known else r"(?:_V|x)(\d{1,9})_?", name, re.IGNORECASE)
        if name not in known and not (numbered and int(numbered[1]) < width):
            hint = nearest(name, known) if known else "; pass the names of the variables"
            raise OptionError(f"VarTransform: there is no variable {name!r}{hint}")
        columns += [int(numbered[1])] if numbered and name not in known else known[name]
    return tuple(dict.fromkeys(columns))
