"""Transforms that send each column through its own cumulative distribution, as a piecewise linear table."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ..errors import DataError, ShapeError
from ..graph import ops
from ..graph.ops.functions import erfc
from ..records import Array
from .base import Stage, Transform
from .summaries import Distributions, landmarks, shares_below

_MOST_POINTS = 128
_LEVELS = 512
_COLUMNS_AT_ONCE = 32
_LEAST_SHARE = 1e-9
_LEAST_RUN = 1e-300  # keeps slopes finite


def normal_quantile(shares: Array) -> Array:
    """The inverse of the standard normal distribution function, which NumPy lacks, for tails of 1e-20 and more.

    A table gives five digits, and one step of Halley's method the rest.
    """
    tail = np.minimum(shares, 1 - shares)
    z = np.interp(np.log(tail), *_normal_table())
    newton = (erfc(-z / math.sqrt(2)) / 2 - tail) * math.sqrt(2 * math.pi) * np.exp(z * z / 2)
    result: Array = (z - newton / (1 + z * newton / 2)) * np.sign(0.5 - shares)
    return result


@functools.cache
def _normal_table() -> tuple[Array, Array]:
    z = np.linspace(-10, 0, 1001)
    return np.log(erfc(-z / math.sqrt(2)) / 2), z


def simplified(x: Array, y: Array, tolerance: float, most: int | None = None, starts: Any = (0,)) -> Array:
    """Indices of few points whose polygon stays within `tolerance` of all points, or of the `most` that come nearest.

    Each round splits every segment that is too far off at its worst point. Several polygons, each with its own `most`,
    are done at once if `starts` tells where they begin. Within each, x must rise.
    """
    edges, beyond = np.append(starts, len(x)), np.nextafter(tolerance, math.inf)
    kept = np.union1d(edges[:-1], edges[1:] - 1)
    while True:
        ends, left, low = np.concatenate([kept[1:], kept[-1:]]), x[kept], y[kept]
        lengths, slope = np.maximum(ends - kept, 1), (y[ends] - low) / np.maximum(x[ends] - left, _LEAST_RUN)
        error = np.abs((x - left.repeat(lengths)) * slope.repeat(lengths) + low.repeat(lengths) - y)
        (new,) = (error >= np.maximum(np.maximum.reduceat(error, kept), beyond).repeat(lengths)).nonzero()
        if most and np.diff(kept.searchsorted(edges) + new.searchsorted(edges)).max() > most:
            polygon = edges.searchsorted(new, "right") - 1
            place = np.arange(len(new)) - new.searchsorted(edges)[polygon]
            room = most - np.diff(kept.searchsorted(edges))[polygon]
            new = new[np.lexsort((-error[new], polygon))][place < room]
        if not len(new):
            return kept
        kept = np.sort(np.concatenate([kept, new]))


def stacked(tables: Sequence[tuple[Array, Array]]) -> dict[str, Any]:
    """The fields of a `Table`, from the knots and values of each column."""
    points = max(2, *(len(knots) for knots, _ in tables))
    padded = np.empty((2, len(tables), points))
    for column, table in enumerate(tables):
        padded[:, column] = np.take(table, np.arange(points), axis=1, mode="clip")
    return {"knots": padded[0], "values": padded[1]}


@dataclass(frozen=True, eq=False, repr=False)
class Table(Transform):
    """Interpolates linearly between `knots` and `values`, both [columns, points], and is constant beyond them.

    A fitted value goes to the middle of its share of the weight, so equal values, such as a sentinel, stay equal and
    apart from the others. `histograms` has, for a transform read from a TMVA file, each column's edges and contents.
    """

    tolerance: ClassVar[float]
    knots: Any = field(default=None, kw_only=True)
    values: Any = field(default=None, kw_only=True)
    histograms: tuple[tuple[Array, Array], ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.knots is not None or self.values is not None:
            self._set(knots=np.array(self.knots, np.float64), values=np.array(self.values, np.float64))
            if self.knots.ndim != 2 or self.knots.shape != self.values.shape:
                raise ShapeError(f"{self!r}: knots and values must both have the shape (columns, points)")
            if not np.isfinite([self.knots, self.values]).all() or (np.diff(self.knots) < 0).any():
                raise DataError(f"{self!r}: knots and values must be finite, and the knots must not fall")

    @property
    def fitted(self) -> bool:
        return self.knots is not None

    def shaped(self, shares: Array) -> Array:
        """The result for a value that has this share of the weight below it."""
        return shares

    def _summary(self, rows: Array, weights: Array) -> Distributions:
        return Distributions.of(rows, weights)

    def _parameters(self, summary: Distributions) -> dict[str, Any]:
        tables = []
        for first in range(0, len(summary.columns), _COLUMNS_AT_ONCE):
            tables += self._tables(summary.columns[first : first + _COLUMNS_AT_ONCE])
        return {**stacked(tables), "histograms": ()}

    def _tables(self, columns: Sequence[tuple[Array, Array]]) -> list[tuple[Array, Array]]:
        points, shares = zip(*(_candidates(*column) for column in columns), strict=True)
        starts = np.cumsum([0, *map(len, points[:-1])])
        knots = np.concatenate(points, dtype=np.float64)
        if all(np.array_equal(own, shares[0]) for own in shares[1:]):  # As in columns without ties or weights.
            values = np.tile(self.shaped(shares[0]), len(shares))
        else:
            values = self.shaped(np.concatenate(shares))
        kept = simplified(knots, values, self.tolerance, _MOST_POINTS, starts)
        return [(knots[own], values[own]) for own in np.split(kept, kept.searchsorted(starts[1:]))]

    def _fitted_columns(self) -> int:
        return len(self.knots)

    def _apply(self, stage: Stage, value: str) -> str:
        return _looked_up(stage, value, self.knots, self.values)

    def _undo(self, stage: Stage, value: str) -> str:
        return _looked_up(stage, value, np.maximum.accumulate(self.values, 1), self.knots)


def _candidates(points: Array, weights: Array) -> tuple[Array, Array]:
    """The points that may become knots, and their shares. With a level in every gap, all points are landmarks."""
    shares = shares_below(weights)
    sparse = len(points) < _LEVELS and (np.diff(shares) > 1 / (_LEVELS - 1)).all()
    chosen = slice(None) if sparse else landmarks(shares, _LEVELS)
    return points[chosen], shares[chosen]


def _looked_up(stage: Stage, value: str, knots: Array, values: Array) -> str:
    found = stage.add(ops.Interpolate(), value, stage.spread(knots, 0), stage.spread(values, 0))
    if len(stage.chosen) == stage.width:
        return found
    others = stage.add(ops.Binary("mul"), value, stage.spread(np.zeros(len(knots)), 1))
    return stage.graph.add(stage.name, ops.Binary("add"), found, others)


class Uniformize(Table):
    """Makes each column uniform between 0 and 1."""

    tolerance = 0.002


class Gaussianize(Table):
    """Makes each column a standard normal."""

    tolerance = 0.015

    def shaped(self, shares: Array) -> Array:
        return normal_quantile(np.clip(shares, _LEAST_SHARE, 1 - _LEAST_SHARE))
