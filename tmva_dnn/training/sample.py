"""Events with their targets and weights, checked for training."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..blueprint import Blueprint
from ..errors import DataError, ShapeError
from ..graph import EVENTS, Tensor
from ..inputs import (
    by_name,
    check_lengths,
    converted,
    has_names,
    lengths_name,
    match,
    named_lengths,
    numbers,
    on_device,
)
from ..labels import Labels
from ..records import Array

_CHECKED_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Sample:
    """Contiguous arrays in the network's type. `targets` is [events, outputs]; `weights` is float64."""

    inputs: dict[str, Array]
    lengths: dict[str, Array]
    targets: Array
    weights: Array
    labels: Labels = field(default_factory=Labels)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def classes(self) -> Array:
        """In a classification, the number of each event's class."""
        return self.targets.argmax(1) if self.targets.shape[1] > 1 else (self.targets[:, 0] > 0.5).astype(np.int64)

    @staticmethod
    def of(
        blueprint: Blueprint,
        outputs: tuple[int, ...],
        x: Any,
        y: Any = None,
        weights: Any = None,
        lengths: Any = None,
        *,
        labels: Labels | None = None,
    ) -> "Sample":
        """`labels` are the names that the network knows; a dataset or a table is matched with them."""
        labels = labels or Labels()
        if has_names(x, blueprint.inputs, bool(labels.variables)):
            x, y, weights, lengths, labels = _from_table(blueprint, outputs, x, y, weights, lengths, labels)
        sizes: dict[str, int] = {}

        def checked(name: str, given: Any, *shape: int) -> Any:
            return match(name, _on_host(name, given), Tensor((EVENTS, *shape)), sizes)

        names, dtype = list(blueprint.inputs), blueprint.dtype
        inputs = {
            name: converted(checked(name, array, *blueprint.inputs[name]), dtype)
            for name, array in zip(names, by_name("x", x, names), strict=True)
        }
        if not sizes["events"]:
            raise DataError("there are no events")
        padded = {}
        for name, given in named_lengths(lengths, [name for name in names if len(blueprint.inputs[name]) == 2]).items():
            given = checked(lengths_name(name), given)
            check_lengths(lengths_name(name), given, blueprint.inputs[name][0])
            padded[name] = converted(given, "int32")
        for name, array in inputs.items():
            columns = [variable.name for variable in labels.variables if len(inputs) == 1 or variable.input == name]
            _check_finite(name, array, padded.get(name), columns)
        if y is None:
            raise DataError("y is missing; a Dataset takes it from sources by class, a label or targets")
        y = _on_host("y", y)
        if blueprint.task == "multiclass" and y.shape[1:] in ((), (1,)):
            y = _one_hot(checked("y", y.reshape(-1)), outputs[-1], dtype)
        targets = converted(checked("y", y, *outputs), dtype)
        _check_finite("y", targets)
        if blueprint.task != "regression":
            _refuse(
                (targets < 0) | (targets > 1),
                targets,
                "y must be 0 for background and 1 for signal"
                if blueprint.task == "binary"
                else "y must lie between 0 and 1",
            )
        weights = np.ones(len(targets)) if weights is None else converted(checked("sample_weight", weights), "float64")
        _check_finite("sample_weight", weights)
        return Sample(inputs, padded, targets, weights, labels)


def _from_table(
    blueprint: Blueprint, outputs: tuple[int, ...], table: Any, y: Any, weights: Any, lengths: Any, labels: Labels
) -> tuple[Any, Any, Any, Any, Labels]:
    from ..data.matching import TrainingEvents

    events = TrainingEvents(table, labels, blueprint.inputs).read(blueprint.dtype)
    if y is not None and events.y is not None:
        raise DataError("y must be left out, as the dataset has its own")
    if weights is not None and (events.y is not None or (events.weights != 1).any()):
        raise DataError("sample_weight must be left out; give the dataset a weight expression")
    if lengths is not None and events.lengths is not None:
        raise DataError("lengths must be left out, as the dataset has its own")
    if events.y is not None:
        check_classes(blueprint, outputs, events.labels)
    y, weights = events.y if y is None else y, events.weights if weights is None else weights
    return events.x, y, weights, events.lengths if lengths is None else lengths, events.labels


def check_classes(blueprint: Blueprint, outputs: tuple[int, ...], labels: Labels) -> None:
    classes = len(labels.classes) if blueprint.task != "regression" else 0
    if classes not in (0, 2 if blueprint.task == "binary" else outputs[-1]):
        raise DataError(f"the dataset has {classes} classes, which needs task='multiclass' and {classes} outputs")


def _on_host(name: str, given: Any) -> Any:
    if on_device(given):
        from ..backends.cuda.arrays import to_host

        given = to_host(given)
    return numbers(name, given)


def _one_hot(labels: Array, classes: int, dtype: str) -> Array:
    valid = (labels >= 0) & (labels < classes) & (labels == np.floor(labels))
    _refuse(~valid, labels, f"y must hold class numbers from 0 to {classes - 1}")
    return np.equal(labels[:, None], np.arange(classes)).astype(dtype)


def _check_finite(name: str, array: Array, lengths: Array | None = None, columns: Sequence[str] = ()) -> None:
    block = max(1, _CHECKED_ELEMENTS * len(array) // array.size)
    for first in range(0, len(array), block):
        good = np.isfinite(array[first : first + block])
        if not good.all():
            if lengths is not None:
                good[np.arange(array.shape[1]) >= lengths[first : first + block, None]] = True
            _refuse(~good, array[first:], f"{name} must be finite in {array.dtype}", first, columns)


def _refuse(bad: Array, values: Array, rule: str, first: int = 0, columns: Sequence[str] = ()) -> None:
    if bad.any():
        row, *place = map(int, np.unravel_index(bad.argmax(), bad.shape))
        where = f", column {place[0]}" if len(place) == 1 else f", element {tuple(place)}" if place else ""
        if columns and len(columns) in (values[row].size, values.shape[-1]):
            where += f" ({columns[int(bad.argmax()) % len(columns)]})"
        raise DataError(f"{rule}, but row {first + row}{where} has {values[(row, *place)]}")


def check_same_lengths(training: Sample, validation: Sample) -> None:
    if training.lengths.keys() != validation.lengths.keys():
        raise ShapeError("validation must come with lengths for the same inputs as the training events")
