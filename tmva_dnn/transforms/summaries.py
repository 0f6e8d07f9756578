"""What a transform needs to know of its columns. The summaries of two sets of events add up to that of both."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..records import Array

_BLOCK_ELEMENTS, _ROW_ELEMENTS = 1 << 15, 1 << 11
_FEWEST_ROUNDED_ROWS, _ROUNDED_ROWS = 1 << 13, 1 << 12
_LEAST_ROUNDED_SHARE, _LEAST_ROUNDED_SQUARE = 1e-3, 1e-30
_MOST_POINTS = 1 << 16
_LEVELS = 1 << 12


@dataclass(frozen=True)
class Range:
    low: Array
    high: Array

    @staticmethod
    def of(rows: Array) -> "Range":
        """NumPy reduces short rows slowly, so they are first taken many side by side."""
        width, low, high = rows.shape[1], rows, rows
        count = min(max(_ROW_ELEMENTS // width, 1), len(rows))
        if rows.flags.c_contiguous:
            long, rest = np.split(rows, [len(rows) - len(rows) % count])
            long = long.reshape(-1, count * width)
            low, high = (
                np.concatenate([extremes.reshape(count, width), rest]) for extremes in (long.min(0), long.max(0))
            )
        return Range(low.min(0).astype(np.float64), high.max(0).astype(np.float64))

    @property
    def finite(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    def __add__(self, other: "Range") -> "Range":
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class Moments:
    """`spread` is the variance of each column, or the covariance matrix."""

    weight: float
    mean: Array
    spread: Array

    @staticmethod
    def of(rows: Array, weights: Array, *, mixed: bool) -> "Moments":
        """One pass of sums around the heaviest row, which lies within sqrt(rows) standard deviations of the mean.

        So few digits cancel, and a constant column's moments are exact.
        """
        if mixed and (moments := Moments._rounded(rows, weights)):
            return moments
        step = max(_BLOCK_ELEMENTS // rows.shape[1], 256, 4 * rows.shape[1] * mixed)
        return Moments._around(rows[weights.argmax()].astype(np.float64), rows, weights, step, mixed=mixed)

    @staticmethod
    def _rounded(rows: Array, weights: Array) -> "Moments | None":
        """The covariance of many float32 rows from products in that type, which take half as long, if that is safe.

        Their error is about 1e-7 of the mean squares around the centre, at any scale of a column. So no combination of
        columns may have much less variance than those, as it has if columns nearly depend on each other.
        """
        if rows.dtype != np.float32 or len(rows) < max(_FEWEST_ROUNDED_ROWS, 8 * rows.shape[1]):
            return None
        centre = rows[:: len(rows) // 64].mean(0, np.float64).astype(np.float32)
        moments = Moments._around(centre, rows, weights, _ROUNDED_ROWS, mixed=True)
        squares = np.diag(moments.spread) + np.square(moments.mean - centre)
        still = squares < _LEAST_ROUNDED_SQUARE
        if not np.isfinite(squares).all() or (rows[:, still] != centre[still]).any():
            return None
        try:
            np.linalg.cholesky(moments.spread + np.diag(still - _LEAST_ROUNDED_SHARE * squares))
        except np.linalg.LinAlgError:
            return None
        return moments

    @staticmethod
    def _around(centre: Array, rows: Array, weights: Array, step: int, *, mixed: bool) -> "Moments":
        """Blocks of `step` rows are summed in the centre's type, and their sums in float64."""
        width, heaviest = len(centre), weights.max()
        first, second = np.zeros(width), np.zeros((width,) * (1 + mixed))
        centres = np.tile(centre, (min(step, len(rows)), 1))  # NumPy broadcasts short rows slowly
        blocks, even = np.empty_like(centres), weights.min() == heaviest
        for start in range(0, len(rows), step):
            own = weights[start : start + step] / heaviest
            block = np.subtract(rows[start : start + step], centres[: len(own)], out=blocks[: len(own)])
            first += own.astype(centre.dtype, copy=False) @ block
            if mixed and not even:
                block *= np.sqrt(own).astype(centre.dtype, copy=False)[:, None]
            second += block.T @ block if mixed else own @ np.square(block, out=block)
        total = weights.sum()
        shift, second = first / (total / heaviest), second / (total / heaviest)
        return Moments(float(total), centre + shift, second - (np.outer(shift, shift) if mixed else shift**2))

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.mean).all())

    def __add__(self, other: "Moments") -> "Moments":
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        between = np.outer(step, step) if self.spread.ndim == 2 else np.square(step)
        spread = (1 - share) * (self.spread + share * between) + share * other.spread
        return Moments(weight, self.mean + share * step, spread)


@dataclass(frozen=True)
class Distributions:
    """For each column its distinct values in order, and their weights. A long list is thinned."""

    columns: list[tuple[Array, Array]]

    @staticmethod
    def of(rows: Array, weights: Array) -> "Distributions":
        if not (weights == weights[0]).all():
            return Distributions([_distinct(column, weights) for column in rows.T])
        counted = (np.unique(column, return_counts=True) for column in rows.T)
        return Distributions([_thinned(points, counts * weights[0]) for points, counts in counted])

    @property
    def finite(self) -> bool:
        """NaN is sorted to the end, and thinning keeps both ends."""
        return bool(np.isfinite([(points[0], points[-1]) for points, _ in self.columns]).all())

    def __add__(self, other: "Distributions") -> "Distributions":
        pairs = zip(self.columns, other.columns, strict=True)
        return Distributions([_distinct(*map(np.concatenate, zip(*pair, strict=True))) for pair in pairs])


def shares_below(weights: Array) -> Any:
    """For each value the share of the weight below it, plus half of its own."""
    total = np.cumsum(weights)
    return (total - weights / 2) / total[-1]


def landmarks(shares: Array, levels: int) -> Array:
    """The indices on both sides of so many even levels, and of twice as many that crowd into the tails."""
    above = np.searchsorted(shares, _marks(levels))
    near = np.sort(np.clip([above - 1, above], 0, len(shares) - 1), None)
    return np.extract(np.append(True, near[1:] > near[:-1]), near)


@functools.cache
def _marks(levels: int) -> Array:
    return np.sort(np.concatenate([np.linspace(0, 1, levels), 1 / (1 + np.exp(np.linspace(-20, 20, 2 * levels)))]))


def _distinct(values: Array, weights: Array) -> tuple[Array, Array]:
    points, position = np.unique(values, return_inverse=True)
    return _thinned(points, np.bincount(position, weights))


def _thinned(points: Array, weights: Array) -> tuple[Array, Array]:
    """Keep the landmarks, and lump the values between two of them into the one in their middle."""
    if len(points) <= _MOST_POINTS:
        return points, weights
    kept = landmarks(shares_below(weights), _LEVELS)
    edges = np.unique(np.concatenate([kept, kept + 1, [len(points) - 1, len(points)]]))
    return points[(edges[:-1] + edges[1:]) // 2], np.add.reduceat(weights, edges[:-1])
