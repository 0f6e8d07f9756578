"""Class names and the numbers that stand for them. Of two classes, the signal is number 1."""

import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import DataError
from ..records import Array
from .scan import Rows, scan
from .source import Origin

_SIGNAL = ("signal", "sig", "s", "true")
_BACKGROUND = ("background", "bkg", "bg", "b", "false", "0", "-1")
_MOST_CLASSES = 10_000


def ordered(names: Sequence[Any], *, first_is_signal: bool) -> tuple[Any, ...]:
    """Classes called 0, 1, ... get those numbers. Of two, one that is called signal or background takes that role."""
    if set(map(str, names)) == set(map(str, range(len(names)))):
        return tuple(sorted(names, key=int))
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
                    rows.refuse(np.isnan(numbers), values, f"the label {label!r} must not be empty")
                    valid = (numbers >= 0) & (numbers < _MOST_CLASSES) & (numbers == np.floor(numbers))
                    rule = f"the label must count from 0 (or write '{label} == 1', or list its values in classes)"
                    rows.refuse(~valid, values, rule)
                    values = np.array([int(numbers.max())])
                else:
                    rows.refuse(np.isin(values, ("", "nan")), values, f"the label {label!r} must not be empty")
            found.update(np.unique(values).tolist())
            if len(found) > _MOST_CLASSES:
                raise DataError(f"the label {label!r} has more than {_MOST_CLASSES:,} different values")
    if all(isinstance(value, int) for value in found):
        return tuple(range(max([1, *found]) + 1))
    names, spellings = sorted(map(str, found)), dict[str, str]()
    for name in names:
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(" ."), name)
        if other != name:
            warnings.warn(f"the labels {other!r} and {name!r} look alike, but count as two classes", stacklevel=2)
    return ordered(names, first_is_signal=False)


def numbered(rows: Rows, label: str, classes: Sequence[Any]) -> Array:
    """Each event's place among the classes."""
    values = rows.scalar("label", label, stored=True)
    if (
        values.dtype.kind in "iu"
        and classes == tuple(range(len(classes)))
        and 0 <= values.min() <= values.max() < len(classes)
    ):
        return values.astype(np.int64)
    places = {value: place for place, value in enumerate(classes)}
    distinct, inverse = np.unique(values, return_inverse=True)
    y: Array = np.array([places.get(value, -1) for value in distinct.tolist()])[inverse]
    rows.refuse(y < 0, values, f"the label {label!r} must be one of {list(classes)}")
    return y
