"""Where tables and datasets meet a model: columns are found by name and laid out in the model's order and shape."""

import dataclasses
import itertools
import math
import operator
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..errors import DataError, ShapeError
from ..inputs import converted
from ..labels import Labels
from ..records import Array
from .background import ahead
from .dataset import Dataset
from .events import Events, class_factors
from .source import Source
from .table import listed
from .variables import Input, inputs_of

Shapes = Mapping[str, tuple[Any, ...]]
"""The shape of one event for each of a model's inputs."""


class TrainingEvents:
    """A table or dataset as a network trains on it. The labels of its events are what the network will remember."""

    def __init__(self, given: Any, labels: Labels, shapes: Shapes) -> None:
        self._dataset, self._labels, self._shapes = aligned(given, labels, "training"), labels, shapes
        self._tally = np.zeros((2, len(self._dataset.classes)))

    def chunks(self) -> Iterator[Events]:
        """One pass, with the weights as the expressions give them."""
        for events in self._dataset._some_chunks():
            if events.labels.classes:
                self._tally += events.tally()
            events = _shaped(_renumbered(events, self._labels), self._shapes)
            own = events.labels
            known = {name: getattr(own, name) or getattr(self._labels, name) for name in ("targets", "classes")}
            yield dataclasses.replace(
                events, labels=dataclasses.replace(own, spectators=self._labels.spectators, **known)
            )

    def class_factors(self) -> Array | None:
        """After the pass: by y, what balances the weights. None without classes."""
        dataset, own = self._dataset, self._dataset.classes
        if not own:
            return None
        counts, sums = self._tally if dataset._whole_tally is None else dataset._whole_tally
        if not self._labels.classes:
            for number in np.flatnonzero(counts == 0):
                hint = "; a label counts from 0 without gaps, as in 'id == 5 ? 2 : id == 4'" * own[number].isdigit()
                raise DataError(f"there are no events of the class {own[number]!r}{hint}")
        factors = np.ones(max(len(own), len(self._labels.classes)))
        factors[_places("classes", own, self._labels.classes)] = class_factors(dataset.balance, own, counts, sums)
        return factors

    def read(self, dtype: str) -> Events:
        """All events with balanced weights."""
        parts = [
            dataclasses.replace(events, x={name: converted(x, dtype) for name, x in events.x.items()})
            for events in self.chunks()
        ]
        events, factors = Events.joined(parts), self.class_factors()
        return events if factors is None else dataclasses.replace(events, weights=events.weights * factors[events.y])


def for_evaluation(given: Any, labels: Labels, shapes: Shapes) -> Events:
    """All events, with their truth and their own weights."""
    return _shaped(_renumbered(aligned(given, labels, "reading").read(), labels), shapes)


def for_prediction(given: Any, labels: Labels, shapes: Shapes) -> Iterator[Events]:
    """Chunks of inputs. Files are read one chunk ahead of the caller."""
    dataset = aligned(given, labels, "prediction")
    chunks = (_shaped(events, shapes) for events in dataset.chunks())
    return ahead(chunks) if dataset.paths else chunks


def aligned(given: Any, labels: Labels, use: str) -> Dataset:
    """The dataset with the model's variables in the model's order, if the model knows its variables."""
    dataset = given if isinstance(given, Dataset) else Dataset(Source(given))
    own, wanted = dataset._inputs, inputs_of(labels)
    if own is None and not wanted and use == "prediction":
        warnings.warn("this model knows no variable names, so the columns are taken in their order", stacklevel=5)
    if own is None or not wanted:
        return dataset._with(own or wanted or dataset._all_columns(), use)
    if len(own) == len(wanted) == 1:
        own = dict(zip(wanted, own.values(), strict=True))
    if own.keys() != wanted.keys():
        raise DataError(f"the dataset has the inputs {list(own)}, and the model {list(wanted)}")
    return dataset._with({name: _reordered(own[name], wanted[name]) for name in wanted}, use)


def _reordered(own: Input, wanted: Input) -> Input:
    """The dataset's definitions of the model's variables, found by name or else by expression."""
    offered = {v.expression: v for v in own.variables} | {v.name: v for v in own.variables}
    found = [offered.get(v.name) or offered.get(v.expression) for v in wanted.variables]
    lacking = [v.name for v, match in zip(wanted.variables, found, strict=True) if match is None]
    used = set(found)
    surplus = [v.name for v in own.variables if v not in used]
    if lacking or surplus:
        raise DataError(
            f"the dataset's variables are not the model's (lacking: {listed(lacking)}; surplus: {listed(surplus)}); "
            "leave them out to use the model's own"
        )
    pairs = zip(wanted.variables, filter(None, found), strict=True)
    variables = tuple(dataclasses.replace(v, expression=match.expression) for v, match in pairs)
    return Input(variables, own.steps or wanted.steps)


def _places(what: str, own: tuple[str, ...], known: tuple[str, ...]) -> Array:
    """The model's number for each of these names. If it lacks one, they stay in their order, which must then fit."""
    if set(own) <= set(known):
        return np.array([known.index(name) for name in own], np.int64)
    if any(name in known and known[place : place + 1] != (name,) for place, name in enumerate(own)):
        raise DataError(f"the dataset has the {what} {listed(own)}, and the model {listed(known)}; name them alike")
    return np.arange(len(own))


def _renumbered(events: Events, labels: Labels) -> Events:
    """Number the classes, and order the targets, as the model does, if it knows the same names."""
    own, known = events.labels.classes, labels.classes
    places = _places("classes", own, known)
    if own and own != known and set(own) <= set(known):
        return dataclasses.replace(events, y=places[events.y], labels=dataclasses.replace(events.labels, classes=known))
    own, known = (tuple(target.name for target in given.targets) for given in (events.labels, labels))
    places = _places("targets", own, known) if len(set(known)) == len(known) else np.arange(len(own))
    if own != known and sorted(own) == sorted(set(known)):
        y = events.y[:, np.argsort(places)]
        return dataclasses.replace(events, y=y, labels=dataclasses.replace(events.labels, targets=labels.targets))
    return events


def _shaped(events: Events, shapes: Shapes) -> Events:
    x = events.x if isinstance(events.x, dict) else {"x": events.x}
    lengths = {"x": events.lengths} if isinstance(events.lengths, np.ndarray) else events.lengths
    if len(x) == len(shapes) == 1:
        x = dict(zip(shapes, x.values(), strict=True))
        lengths = lengths and dict(zip(shapes, lengths.values(), strict=True))
    if x.keys() != shapes.keys():
        raise DataError(f"the model has the inputs {list(shapes)}; give the dataset a dict of variables for each")
    return dataclasses.replace(events, x={name: _reshaped(name, x[name], shapes[name]) for name in x}, lengths=lengths)


def _reshaped(name: str, x: Array, shape: tuple[Any, ...]) -> Array:
    """Axes may be joined or divided, but [variables, steps] must not pass for [steps, variables]."""
    if not all(isinstance(size, int) for size in shape):
        return x
    own, wanted = (set(itertools.accumulate((1, *sizes), operator.mul)) for sizes in (x.shape[1:], shape))
    if math.prod(x.shape[1:]) != math.prod(shape) or not (own <= wanted or wanted <= own):
        raise ShapeError(f"the variables give events of the shape {x.shape[1:]}, but the input {name!r} takes {shape}")
    return x.reshape(len(x), *shape)
