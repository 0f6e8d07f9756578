"""A column of a table: a NumPy array with one row for each event, or a list of any length for each event."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import DataError, FormatError, require
from ..records import Array


@dataclass(frozen=True)
class Jagged:
    """`values` holds the objects of all events one after another, and `counts` how many each event has."""

    counts: Array
    values: Array

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: slice | Array) -> "Jagged":
        """The events of a slice without a step, or of a mask."""
        if isinstance(rows, slice):
            first = int(self.counts[: rows.start or 0].sum())
            return Jagged(self.counts[rows], self.values[first : first + int(self.counts[rows].sum())])
        return Jagged(self.counts[rows], self.values[np.repeat(rows, self.counts)])

    @property
    def starts(self) -> Array:
        """Where each event's objects start."""
        starts: Array = np.cumsum(self.counts) - self.counts
        return starts

    @property
    def events(self) -> Array:
        """The event of each object."""
        return np.repeat(np.arange(len(self)), self.counts)


Column = Array | Jagged


def as_column(name: str, given: Any) -> Column:
    """Convert a NumPy, pandas, Arrow or awkward column. A missing number becomes NaN, and a missing list empty."""
    library = type(given).__module__.partition(".")[0]
    if library == "awkward":
        return _from_awkward(name, given)
    if library == "pyarrow":
        return _from_awkward(name, from_arrow(given))
    if isinstance(given, np.ma.MaskedArray):
        given = given.filled("") if given.dtype.kind in "SU" else np.ma.filled(given.astype(np.float64), np.nan)
    values = np.asarray(given)
    if values.dtype.kind == "S":
        return np.char.decode(values, errors="replace")
    if values.dtype.kind != "O":
        return values
    try:
        if lists := [row for row in values if isinstance(row, np.ndarray | list)]:
            return Jagged(np.array([0 if row is None else len(row) for row in values]), np.concatenate(lists))
        if library == "pandas":
            values = given.to_numpy(object, na_value=np.nan)
        return values.astype(str if any(isinstance(value, str | bytes) for value in values) else np.float64)
    except (TypeError, ValueError):
        raise DataError(f"the column {name!r} must hold only numbers, only words or only lists") from None


def from_arrow(column: Any) -> Any:
    """An Arrow column as an awkward array. awkward knows neither decimals nor the categories of pandas."""
    types = require("pyarrow", "tables").types
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return require("awkward", "tables").from_arrow(column.cast("float64") if types.is_decimal(column.type) else column)


def _from_awkward(name: str, given: Any) -> Column:
    ak = require("awkward", "root")
    if given.fields:
        raise DataError(f"{name} is a record; choose among {', '.join(f'{name}.{field}' for field in given.fields)}")
    if not ak.is_valid(given):
        raise FormatError(f"the lists of {name!r} are damaged: their bounds do not fit their content")
    counts = None
    try:
        if given.ndim > 1 and not given.layout.purelist_isregular:
            counts, given = ak.to_numpy(ak.fill_none(ak.num(given), 0)), ak.flatten(given)
        values = np.asarray(as_column(name, ak.to_numpy(given)))
    except (TypeError, ValueError):
        raise DataError(f"{name} is neither numbers nor one level of lists of numbers: {given.type.content}") from None
    return values if counts is None else Jagged(counts, values)


def as_jagged(column: Column) -> Jagged:
    """A fixed array as lists of one length, and a single number as a list of one."""
    if isinstance(column, Jagged):
        return column
    count = column.shape[1] if column.ndim > 1 else 1
    return Jagged(np.full(len(column), count), column.reshape(len(column) * count, *column.shape[2:]))


def values_of(column: Column) -> Array:
    return column.values if isinstance(column, Jagged) else column


def side_by_side(columns: Sequence[Column]) -> tuple[Array | None, list[Array]]:
    """The columns as arrays that broadcast together, and the counts if those are by object and not by event."""
    counts = next((column.counts for column in columns if isinstance(column, Jagged)), None)
    arrays = []
    for column in columns:
        if counts is None:
            arrays.append(values_of(column))
        elif not isinstance(column, Jagged) and column.ndim == 1:
            arrays.append(np.repeat(column, counts))
        elif np.array_equal(as_jagged(column).counts, counts):
            arrays.append(as_jagged(column).values)
        else:
            raise DataError("it combines collections of different lengths")
    if len({array.shape[1:] for array in arrays if array.ndim > 1}) > 1:
        raise DataError("it combines arrays of different shapes")
    rank = max(array.ndim for array in arrays)
    return counts, [array.reshape(array.shape + (1,) * (rank - array.ndim)) for array in arrays]


def elementwise(function: Callable[..., Any], columns: Sequence[Column]) -> Column:
    """Apply a function in float64. An event's own number goes with each of its objects."""
    counts, arrays = side_by_side(columns)
    result = np.asarray(function(*(array.astype(np.float64, copy=False) for array in arrays)))
    return result if counts is None else Jagged(counts, result)


def truth(values: Array) -> Array:
    """Neither zero nor NaN, which stands for a missing value."""
    true: Array = (values != 0) & ~np.isnan(values)
    return true
