"""The inputs as a report shows them: one number an event for each variable, and what the model loses without it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..labels import Labels
from ..model import Model
from ..records import Array
from .outcome import Outcome

_SHUFFLED_EVENTS = 2_000_000
"""Permutation importance scores about this many events in all, at least 1,000 and at most 20,000 at a time."""
_REPEATS = 3


@dataclass(frozen=True)
class Feature:
    """Some columns of the flattened event or, if it is `stepwise`, one feature of every step of a sequence."""

    name: str
    input: str
    columns: slice
    stepwise: bool = False

    @property
    def caption(self) -> str:
        several = self.columns.stop - self.columns.start > 1
        return f"mean of {self.name}" if self.stepwise else f"sum of {self.name}" if several else self.name

    def values(self, outcome: Outcome) -> Array:
        x = outcome.x[self.input]
        if self.stepwise:
            real = self._real_steps(outcome)
            return np.asarray(np.where(real, x[..., self.columns.start], 0).sum(1) / np.maximum(real.sum(1), 1))
        return np.asarray(x.reshape(len(x), -1)[:, self.columns].sum(axis=1, dtype=np.float64))

    def shuffled(self, outcome: Outcome, random: np.random.Generator) -> dict[str, Array]:
        """The inputs with this variable dealt out anew among the events, or among all real steps."""
        x = outcome.x[self.input].copy()
        if self.stepwise:
            view, real = x[..., self.columns.start], self._real_steps(outcome)
            view[real] = random.permutation(view[real])
        else:
            view = x.reshape(len(x), -1)[:, self.columns]
            view[:] = view[random.permutation(len(x))]
        return outcome.x | {self.input: x}

    def _real_steps(self, outcome: Outcome) -> Array:
        events, steps, _ = outcome.x[self.input].shape
        return np.arange(steps) < outcome.lengths.get(self.input, np.full(events, steps))[:, None]


def features(outcome: Outcome, labels: Labels) -> Iterator[Feature]:
    """Without names, they are a vector's columns, a sequence's features or an image's channels."""
    for input, x in outcome.x.items():
        names = [variable.name for variable in labels.variables if variable.input == input or len(outcome.x) == 1]
        size = x[0].size
        if x.ndim == 3 and (len(names) != size or input in labels.collections):
            names = names if len(names) == x.shape[2] else [f"{input}[:, {i}]" for i in range(x.shape[2])]
            yield from (Feature(name, input, slice(i, i + 1), stepwise=True) for i, name in enumerate(names))
            continue
        if len(names) != size:
            parts = x.shape[1] if x.ndim > 1 else 1
            names = [f"{input}[{column * parts // size}]" for column in range(size)]
        start = 0
        for name, run in itertools.groupby(names):
            stop = start + len(list(run))
            yield Feature(name, input, slice(start, stop))
            start = stop


def importances(model: Model, outcome: Outcome, features: Sequence[Feature], seed: int) -> Array:
    """How much the figure of merit falls when each variable is shuffled."""
    random = np.random.default_rng(seed)
    most = min(max(_SHUFFLED_EVENTS // (_REPEATS * len(features)), 1000), 20_000)
    if len(outcome) > most:
        outcome = outcome.subset(_some_of_each_class(outcome, most, random))
    merits = [
        [outcome.rescored(model, feature.shuffled(outcome, random)).merit() for _ in range(_REPEATS)]
        for feature in features
    ]
    return np.asarray(outcome.merit() - np.mean(merits, axis=1))


def _some_of_each_class(outcome: Outcome, most: int, random: np.random.Generator) -> Array:
    """An equal allowance for each class, so that a rare signal is not lost."""
    groups = [np.flatnonzero(outcome.y == number) for number in outcome.classes] or [np.arange(len(outcome))]
    return np.concatenate([random.permutation(rows)[: most // len(groups) + 1] for rows in groups])
