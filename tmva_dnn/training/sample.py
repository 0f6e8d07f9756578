"""Events with their targets and weights, checked for training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..blueprint import Blueprint
from ..errors import DataError, ShapeError
from ..graph import EVENTS, Tensor
from ..inputs import by_name, check_lengths, converted, lengths_name, match, named_lengths, numbers
from ..records import Array

_CHECKED_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Sample:
    """Contiguous arrays in the network's type. `targets` is [events, outputs]; `weights` is float64."""

    inputs: dict[str, Array]
    lengths: dict[str, Array]
    targets: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.weights)

    @staticmethod
    def of(
        blueprint: Blueprint, outputs: tuple[int, ...], x: Any, y: Any, weights: Any = None, lengths: Any = None
    ) -> "Sample":
        sizes: dict[str, int] = {}

        def checked(name: str, given: Any, *shape: int) -> Any:
            return match(name, numbers(name, given), Tensor((EVENTS, *shape)), sizes)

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
            _check_finite(name, array, padded.get(name))
        if y is None:
            raise DataError("y is missing")
        y = numbers("y", y)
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
        return Sample(inputs, padded, targets, weights)


def _one_hot(labels: Array, classes: int, dtype: str) -> Array:
    valid = (labels >= 0) & (labels < classes) & (labels == np.floor(labels))
    _refuse(~valid, labels, f"y must hold class numbers from 0 to {classes - 1}")
    return np.equal(labels[:, None], np.arange(classes)).astype(dtype)


def _check_finite(name: str, array: Array, lengths: Array | None = None) -> None:
    block = max(1, _CHECKED_ELEMENTS * len(array) // array.size)
    for first in range(0, len(array), block):
        good = np.isfinite(array[first : first + block])
        if not good.all():
            if lengths is not None:
                good[np.arange(array.shape[1]) >= lengths[first : first + block, None]] = True
            _refuse(~good, array[first:], f"{name} must be finite in {array.dtype}", first)


def _refuse(bad: Array, values: Array, rule: str, first: int = 0) -> None:
    if bad.any():
        row, *place = map(int, np.unravel_index(bad.argmax(), bad.shape))
        where = f", column {place[0]}" if len(place) == 1 else f", element {tuple(place)}" if place else ""
        raise DataError(f"{rule}, but row {first + row}{where} has {values[(row, *place)]}")


def check_same_lengths(training: Sample, validation: Sample) -> None:
    if training.lengths.keys() != validation.lengths.keys():
        raise ShapeError("validation must come with lengths for the same inputs as the training events")
