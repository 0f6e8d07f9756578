"""What transforms of inputs and regression targets share: which values form a column, and which columns change."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ..errors import DataError, OptionError, ShapeError, one_of, whole
from ..graph import EVENTS, Graph, known, ops
from ..inputs import check_lengths, numbers
from ..records import Array, Record


@dataclass(frozen=True)
class Stage:
    """Adds the ops of one transform to a graph, for a value whose last axis has `width` columns."""

    graph: Graph
    name: str
    dtype: str
    width: int
    chosen: list[int]

    def add(self, op: ops.Op, value: str, *constants: Array) -> str:
        arrays = (self.graph.array(f"{self.name}.constant", np.array(values, self.dtype)) for values in constants)
        return self.graph.add(self.name, op, value, *arrays)

    def spread(self, values: Array, others: float) -> Array:
        """From one entry for each chosen column to one for every column."""
        full = np.full((self.width, *values.shape[1:]), others, np.float64)
        full[self.chosen] = values
        return full


@dataclass(frozen=True, eq=False, repr=False)
class Transform(Record):
    """A description, and once fitted also its parameters. Fitting returns a new object.

    `per` tells what a column is: a "feature" (an index of the last axis), a "channel" (an index of an event's first
    axis) or a single "element". The default is "channel" for images and "feature" otherwise. `columns` lists those to
    transform; the others pass through. With `fit_class`, a network fits the transform to that class's events alone.
    """

    family: ClassVar[str] = "transform"
    columns: tuple[int, ...] | None = None
    _: KW_ONLY
    per: str | None = None
    fit_class: int | None = None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        given: Any = self.columns
        if given is not None:
            listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            columns = tuple(whole("each entry of columns", column, 0) for column in listed)
            if not columns or len(set(columns)) < len(columns):
                raise OptionError(f"columns must list one or more different column numbers, not {given!r}")
            self._set(columns=columns)
        if self.per is not None:
            self._set(per=one_of("per", self.per, ("feature", "channel", "element")))
        if self.fit_class is not None:
            self._set(fit_class=whole("fit_class", self.fit_class, 0))

    def __repr__(self) -> str:
        shown = {field.name: getattr(self, field.name) for field in dataclasses.fields(Transform)}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in shown.items() if v is not None)})"

    @property
    def fitted(self) -> bool:
        raise NotImplementedError

    def fit(self, x: Any, weights: Any = None, lengths: Any = None) -> Self:
        """Fit to events x [events, ...]. Steps past `lengths` are padding. Events count by the size of their weight."""
        return self.fitted_to(self.summary(x, weights, lengths))

    def fitted_to(self, *summaries: Any) -> Self:
        """Fit to all the events of one or more results of `summary`."""
        present = [summary for summary in summaries if summary is not None]
        if not present:
            raise DataError(f"{self!r} has nothing to fit: there is no event, or no real step, with a weight")
        return replace(self, **self._parameters(sum(present[1:], present[0])))

    def summary(self, x: Any, weights: Any = None, lengths: Any = None) -> Any:
        """What fitting needs to know of some events, or None if none of them counts. Summaries can be added."""
        x = numbers("x", x)
        if x.ndim < 2:
            raise ShapeError(f"x must have the shape (events, columns), not {x.shape}")
        sizes = np.ones(len(x)) if weights is None else np.abs(numbers("weights", weights), dtype=np.float64)
        if sizes.shape != x.shape[:1] or not np.isfinite(sizes).all():
            raise DataError(f"weights must be {len(x)} finite numbers, one for each event")
        rows, sizes = self._rows(x, sizes, None if lengths is None else numbers("lengths", lengths))
        if not len(rows):
            return None
        if self.columns is not None:
            rows = rows[:, self.chosen(x.shape[1:])]
        with np.errstate(invalid="ignore", over="ignore"):
            summary = self._summary(rows, sizes)
        if not summary.finite:
            raise DataError(f"{self!r} cannot be fitted to values that are NaN or infinite")
        return summary

    def build(self, graph: Graph, name: str, value: str, *, inverse: bool = False) -> str:
        """Add the ops that transform `value`, keeping its shape, or those that undo the transform."""
        if not self.fitted:
            raise DataError(f"{type(self).__name__} has not seen any events yet; call fit first")
        tensor = graph.types[value]
        shape = tuple(map(known, tensor.shape[1:]))
        stage = Stage(graph, name, tensor.dtype, self.width(shape), self.chosen(shape))
        if self._fitted_columns() != len(stage.chosen):
            raise ShapeError(f"{self!r} was fitted to {self._fitted_columns()} columns, not {len(stage.chosen)}")
        apply = self._undo if inverse else self._apply
        if self.kind(shape) == "feature":
            return apply(stage, value)
        if self.kind(shape) == "element":
            flat = stage.add(ops.Reshape((EVENTS, stage.width)), value)
            return stage.add(ops.Reshape(tensor.shape), apply(stage, flat))
        channels_last = ops.Transpose((0, *range(2, tensor.rank), 1))
        return stage.add(channels_last.inverse, apply(stage, stage.add(channels_last, value)))

    def kind(self, shape: tuple[int, ...]) -> str:
        """What a column is for events of this shape."""
        if len(shape) == 1:
            return "feature"
        return self.per or ("channel" if len(shape) > 2 else "feature")

    def width(self, shape: tuple[int, ...]) -> int:
        return {"feature": shape[-1], "channel": shape[0], "element": math.prod(shape)}[self.kind(shape)]

    def chosen(self, shape: tuple[int, ...]) -> list[int]:
        """The columns that the transform changes."""
        width = self.width(shape)
        if self.columns and max(self.columns) >= width:
            raise ShapeError(f"{self!r}: events of shape {shape} have the columns 0 to {width - 1} only")
        return list(self.columns or range(width))

    def _rows(self, x: Array, weights: Array, lengths: Array | None) -> tuple[Array, Array]:
        """The values that count, as [rows, columns], and the weight of each row."""
        kind = self.kind(x.shape[1:])
        if lengths is not None:
            if x.ndim != 3 or kind != "feature" or lengths.shape != x.shape[:1]:
                raise ShapeError(f"{self!r}: lengths go with sequences, one for each event, and with per='feature'")
            check_lengths("lengths", lengths, x.shape[1])
            real = np.arange(x.shape[1]) < lengths[:, None]
            rows, weights = x[real], np.repeat(weights, real.sum(1))
        else:
            rows = (np.moveaxis(x, 1, -1) if kind == "channel" else x).reshape(-1, self.width(x.shape[1:]))
            weights = np.repeat(weights, len(rows) // max(len(x), 1))
        return (rows, weights) if weights.all() else (rows[weights > 0], weights[weights > 0])

    def _summary(self, rows: Array, weights: Array) -> Any:
        """From the chosen columns and positive weights. The result is `finite` if all values are."""
        raise NotImplementedError

    def _parameters(self, summary: Any) -> dict[str, Any]:
        """The fitted fields."""
        raise NotImplementedError

    def _fitted_columns(self) -> int:
        raise NotImplementedError

    def _apply(self, stage: Stage, value: str) -> str:
        raise NotImplementedError

    def _undo(self, stage: Stage, value: str) -> str:
        raise NotImplementedError
