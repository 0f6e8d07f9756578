"""Which expressions make a network's inputs, and how their values are laid out as arrays."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ..errors import DataError, OptionError, whole
from ..labels import Labels, Steps, Variable
from ..records import Array
from .columns import Column, Jagged, as_jagged, side_by_side, truth

Evaluate = Callable[[str], Column]


@dataclass(frozen=True)
class Collection:
    """Jagged branches as a sequence [length, variables] with lengths.

    The objects that pass `cut` are sorted by `sort_by`, and the first `length` of them are kept.
    """

    variables: Sequence[str]
    length: int
    _: KW_ONLY
    sort_by: str | None = None
    descending: bool = True
    cut: str | None = None

    def __post_init__(self) -> None:
        whole("length", self.length)
        for name, value in (("sort_by", self.sort_by), ("cut", self.cut)):
            if not isinstance(value, str | None):
                raise OptionError(f"{name} must be an expression in a string, not {value!r}")
        if self.descending not in (True, False) or not (self.descending or self.sort_by):
            raise OptionError(f"descending must be True or False and goes with sort_by, not {self.descending!r}")


@dataclass(frozen=True)
class Input:
    """The variables of one input. With `steps` it is a sequence."""

    variables: tuple[Variable, ...]
    steps: Steps | None = None

    @property
    def expressions(self) -> list[str]:
        selection = (self.steps.order, self.steps.cut) if self.steps else ()
        return [*(variable.expression for variable in self.variables), *filter(None, selection)]

    def build(self, evaluate: Evaluate) -> tuple[Array, Array | None, tuple[Variable, ...]]:
        """The events' array, their lengths if it is a sequence, and the variable of each column."""
        if self.steps:
            return *_sequences(self.variables, self.steps, evaluate), self.variables
        arrays = [_rectangular(variable, evaluate(variable.expression)) for variable in self.variables]
        widths = [math.prod(array.shape[1:]) for array in arrays]
        x = np.empty((len(arrays[0]), sum(widths)), np.result_type(np.float32, *{array.dtype for array in arrays}))
        np.concatenate([array.reshape(len(x), width) for array, width in zip(arrays, widths, strict=True)], 1, out=x)
        if len({array.shape for array in arrays}) == 1:
            x = x.reshape(len(x), len(arrays), *arrays[0].shape[1:])
        columns = (itertools.repeat(variable, width) for variable, width in zip(self.variables, widths, strict=True))
        return x, None, tuple(itertools.chain.from_iterable(columns))


def parse_inputs(given: Any) -> dict[str, Input]:
    """From a list of variables, a Collection, or a dict of those by input name."""
    inputs = {}
    for name, part in (given if isinstance(given, Mapping) and given else {"x": given}).items():
        if isinstance(part, Collection):
            order = f"-({part.sort_by})" if part.sort_by and part.descending else part.sort_by
            steps = Steps(int(part.length), order, part.cut)
            inputs[name] = Input(parse_variables("variables", part.variables, name), steps)
        else:
            inputs[name] = Input(parse_variables("variables", part, name))
    return inputs


def parse_variables(what: str, given: Any, input: str = "x") -> tuple[Variable, ...]:
    """From "expression" or "name := expression"."""
    unordered = isinstance(given, set | frozenset | Mapping)
    texts = list(given) if hasattr(given, "__iter__") and not isinstance(given, str) and not unordered else [given]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise OptionError(f"{what} must be a list of expressions such as ['pt', 'm := sqrt(m2)'], not {given!r}")
    variables = tuple(Variable.parse(text, input) for text in texts)
    name, count = Counter(variable.name for variable in variables).most_common(1)[0]
    if count > 1:
        raise OptionError(f"{what} has {name!r} more than once")
    return variables


def inputs_of(labels: Labels) -> dict[str, Input]:
    """The inputs that a model remembers. An array has one entry here, not one for each element."""
    grouped: dict[str, list[Variable]] = {}
    for variable, _ in itertools.groupby(labels.variables):
        grouped.setdefault(variable.input, []).append(variable)
    return {name: Input(tuple(variables), labels.collections.get(name)) for name, variables in grouped.items()}


def _rectangular(variable: Variable, column: Column) -> Array:
    """Lists that all have one length, as images are often stored, count as a fixed array."""
    if not isinstance(column, Jagged):
        return column
    least, most = int(column.counts.min()), int(column.counts.max())
    if least != most:
        raise DataError(
            f"{variable.name!r} has from {least} to {most} values in an event; take one, as in "
            f"{variable.expression}[0], or make a sequence of them with Collection"
        )
    return column.values.reshape(len(column), most, *column.values.shape[1:])


def _sequences(variables: Sequence[Variable], steps: Steps, evaluate: Evaluate) -> tuple[Array, Array]:
    columns = [evaluate(variable.expression) for variable in variables]
    columns += [evaluate(text) if text else np.ones(len(columns[0])) for text in (steps.order, steps.cut)]
    columns = [column if isinstance(column, Jagged) or column.ndim == 1 else as_jagged(column) for column in columns]
    names = [variable.name for variable in variables]
    try:
        counts, (*features, order, cut) = side_by_side(columns)
    except DataError as error:
        raise DataError(f"cannot make a sequence of {names}: {error}") from None
    if counts is None or order.ndim != 1:
        raise DataError(f"a Collection needs one list of numbers for each event, which {names} are not")
    events, kept = Jagged(counts, order).events, np.flatnonzero(truth(cut))
    if steps.order:
        kept = kept[np.lexsort((order[kept], events[kept]))]
    passed = Jagged(np.bincount(events[kept], minlength=len(counts)), kept)
    places = np.arange(len(kept)) - np.repeat(passed.starts, passed.counts)
    kept, places = kept[places < steps.length], places[places < steps.length]
    x = np.zeros((len(counts), steps.length, len(features)), np.result_type(np.float32, *features))
    x[events[kept], places] = np.stack([feature[kept] for feature in features], axis=1)
    return x, np.minimum(passed.counts, steps.length).astype(np.int32)
