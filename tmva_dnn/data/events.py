"""Events in memory."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import DataError, one_of
from ..labels import Labels
from ..records import Array

BALANCES = ("EqualNumEvents", "NumEvents", "None")


@dataclass(frozen=True, eq=False)
class Events:
    """`x` and `lengths` are arrays or, for named inputs, dicts of arrays. What is not known is None."""

    x: Any
    y: Any = None
    weights: Any = None
    lengths: Any = None
    labels: Labels = field(default_factory=Labels, repr=False)

    def __len__(self) -> int:
        return len(next(iter(self.x.values())) if isinstance(self.x, dict) else self.x)

    def __getitem__(self, rows: slice | Array) -> "Events":
        return _combined([self], lambda arrays: arrays[0][rows])

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("of Events, pass x, y, weights and lengths one by one")

    @staticmethod
    def joined(parts: Sequence["Events"]) -> "Events":
        return parts[0] if len(parts) == 1 else _combined(parts, np.concatenate)

    def tally(self) -> Array:
        """For each class, its number of events and in a second row its sum of weights."""
        return np.array([np.bincount(self.y, given, len(self.labels.classes)) for given in (None, self.weights)], float)

    def balanced(self, mode: str | None = "EqualNumEvents") -> "Events":
        """With each class's weights scaled as by TMVA's NormMode."""
        if not self.labels.classes or self.y is None:
            return self
        factors = class_factors(mode, self.labels.classes, *self.tally())[self.y]
        return dataclasses.replace(self, weights=factors if self.weights is None else self.weights * factors)


def class_factors(mode: str | None, classes: Sequence[str], counts: Array, sums: Array) -> Array:
    """What each class's weights are multiplied by, from its number of events and its sum of weights.

    "NumEvents" brings each class's sum to its own number of events, and "EqualNumEvents" to that of the signal or,
    among more than two classes, of the first that has events.
    """
    mode, present = one_of("balance", str(mode), BALANCES), counts > 0
    if mode == "None":
        return np.ones(len(classes))
    for index in np.flatnonzero(present & ~(sums > 0)).tolist():
        raise DataError(f"the weights of the class {classes[index]!r} sum to {sums[index]:g}, so it cannot be balanced")
    wanted = counts if mode == "NumEvents" else counts[present][-1 if len(classes) == 2 else 0]
    factors: Array = wanted / np.where(present, sums, 1)
    return factors


def _combined(parts: Sequence[Events], combine: Callable[[list[Array]], Array]) -> Events:
    def merge(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return {name: combine([value[name] for value in values]) for name in values[0]}
        return None if values[0] is None else combine(values)

    fields = {name: merge([getattr(part, name) for part in parts]) for name in ("x", "y", "weights", "lengths")}
    return Events(**fields, labels=parts[0].labels)
