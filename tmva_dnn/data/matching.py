"""Where tables and datasets meet a model: columns are found by name and laid out in the model's order and shape."""

import dataclasses
import itertools
import math
import operator
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..errors import DataError, ShapeError
from ..labels import Labels
from ..records import Array
from .dataset import Dataset
from .events import Events
from .source import Source
from .table import listed
from .variables import Input, inputs_of

Shapes = Mapping[str, tuple[Any, ...]]
"""The shape of one event for each of a model's inputs."""


def for_training(given: Any, labels: Labels, shapes: Shapes) -> Events:
    """All events with balanced weights. Their labels are what the model will remember."""
    dataset = _aligned(given, labels)
    events = _renumbered(dataset.read(), labels)
    if dataset.classes and not labels.classes:
        for number in np.flatnonzero(np.bincount(events.y, minlength=len(dataset.classes)) == 0):
            raise DataError(f"there are no events of the class {dataset.classes[number]!r}")
    known = {name: getattr(events.labels, name) or getattr(labels, name) for name in ("targets", "classes")}
    events = _shaped(events, shapes).balanced(dataset.balance)
    return dataclasses.replace(events, labels=dataclasses.replace(events.labels, spectators=labels.spectators, **known))


def for_evaluation(given: Any, labels: Labels, shapes: Shapes) -> Events:
    """All events, with their truth and their own weights."""
    return _shaped(_renumbered(_aligned(given, labels).read(), labels), shapes)


def for_prediction(given: Any, labels: Labels, shapes: Shapes) -> Iterator[Events]:
    """Chunks of inputs. Files are read one chunk ahead of the caller."""
    dataset = _aligned(given, labels, only_inputs=True)
    chunks = (_shaped(events, shapes) for events in dataset.chunks())
    return _ahead(chunks) if dataset.paths else chunks


def _ahead(chunks: Iterator[Events]) -> Iterator[Events]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while (events := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield events


def _aligned(given: Any, labels: Labels, *, only_inputs: bool = False) -> Dataset:
    """The dataset with the model's variables in the model's order, if the model knows its variables."""
    dataset = given if isinstance(given, Dataset) else Dataset(Source(given))
    own, wanted = dataset._inputs, inputs_of(labels)
    if own is None and not wanted and only_inputs:
        warnings.warn("this model knows no variable names, so the columns are taken in their order", stacklevel=5)
    if own is None or not wanted:
        return dataset._with(own or wanted or dataset._all_columns(), only_inputs=only_inputs)
    if len(own) == len(wanted) == 1:
        own = dict(zip(wanted, own.values(), strict=True))
    if own.keys() != wanted.keys():
        raise DataError(f"the dataset has the inputs {list(own)}, and the model {list(wanted)}")
    return dataset._with({name: _reordered(own[name], wanted[name]) for name in wanted}, only_inputs=only_inputs)


def _reordered(own: Input, wanted: Input) -> Input:
    """The dataset's definitions of the model's variables, found by name or else by expression."""
    offered = {v.expression: v for v in own.variables} | {v.name: v for v in own.variables}
    found = [offered.get(v.name) or offered.get(v.expression) for v in wanted.variables]
    lacking = [v.name for v, match in zip(wanted.variables, found, strict=True) if match is None]
    surplus = [v.name for v in own.variables if v not in found]
    if lacking or surplus:
        raise DataError(
            f"the dataset's variables are not the model's (lacking: {listed(lacking)}; surplus: {listed(surplus)}); "
            "leave them out to use the model's own"
        )
    pairs = zip(wanted.variables, filter(None, found), strict=True)
    return Input(tuple(dataclasses.replace(v, expression=match.expression) for v, match in pairs), own.steps)


def _renumbered(events: Events, labels: Labels) -> Events:
    """Number the classes, and order the targets, as the model does, if it knows the same names."""
    own, known = events.labels.classes, labels.classes
    if own and own != known and set(own) <= set(known):
        y = np.array([known.index(name) for name in own])[events.y]
        return dataclasses.replace(events, y=y, labels=dataclasses.replace(events.labels, classes=known))
    own, known = (tuple(target.name for target in given.targets) for given in (events.labels, labels))
    if own != known and sorted(own) == sorted(set(known)):
        y = events.y[:, [own.index(name) for name in known]]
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
