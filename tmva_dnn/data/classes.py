"""Class names and the numbers that stand for them. Of two classes, the signal is number 1."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import DataError
from ..records import Array
from .scan import Rows, scan
from .source import Origin

_SIGNAL = ("signal", "sig", "s")
_BACKGROUND = ("background", "bkg", "bg", "b")
_MOST_CLASSES = 10_000


def ordered(names: Sequence[Any], *, first_is_signal: bool) -> tuple[Any, ...]:
    """Of two classes, one that is called signal or background takes that role."""
    if len(names) != 2:
        return tuple(names)
    first, second = ((name in _SIGNAL) - (name in _BACKGROUND) for name in map(str.lower, map(str, names)))
    return (names[1], names[0]) if first > second or (first == second and first_is_signal) else tuple(names)


def discover(origins: Iterable[Origin], label: str) -> tuple[Any, ...]:
    """The classes in a label column: its words in sorted order, or the numbers from 0 to its highest."""
    found: set[Any] = set()
    for origin in origins:
        for rows in scan(origin, [label]):
            with rows.named_in_errors():
                values = rows.scalar("label", label, stored=True)
                if values.dtype.kind in "biuf":
                    numbers = values.astype(np.float64)
                    valid = (numbers >= 0) & (numbers < _MOST_CLASSES) & (numbers == np.floor(numbers))
                    rows.refuse(~valid, values, f"unless classes lists its values, {label!r} must count from 0")
                    values = numbers.astype(np.int64)
                else:
                    rows.refuse(np.isin(values, ("", "nan")), values, f"the label {label!r} must not be empty")
            found.update(np.unique(values).tolist())
            if len(found) > _MOST_CLASSES:
                raise DataError(f"the label {label!r} has more than {_MOST_CLASSES:,} different values")
    if all(isinstance(value, int) for value in found):
        return tuple(range(max([1, *found]) + 1))
    return ordered(sorted(map(str, found)), first_is_signal=False)


def numbered(rows: Rows, label: str, classes: Sequence[Any]) -> Array:
    """Each event's place among the classes."""
    values = rows.scalar("label", label, stored=True)
    places = {value: place for place, value in enumerate(classes)}
    distinct, inverse = np.unique(values, return_inverse=True)
    y: Array = np.array([places.get(value, -1) for value in distinct.tolist()])[inverse]
    rows.refuse(y < 0, values, f"the label {label!r} must be one of {list(classes)}")
    return y
