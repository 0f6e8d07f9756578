"""What a transform needs to know of its columns. The summaries of two sets of events add up to that of both."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..records import Array

_BLOCK_ELEMENTS, _ROW_ELEMENTS = 1 << 15, 1 << 11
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
        heaviest, width = weights.argmax(), rows.shape[1]
        centre, relative = rows[heaviest].astype(np.float64), weights / weights[heaviest]
        first, second = np.zeros(width), np.zeros((width,) * (1 + mixed))
        step = max(_BLOCK_ELEMENTS // width, 256, 2 * width * mixed)
        centres = np.tile(centre, (min(step, len(rows)), 1))  # NumPy broadcasts short rows slowly
        for start in range(0, len(rows), step):
            block, own = rows[start : start + step].astype(np.float64), relative[start : start + step]
            block -= centres[: len(block)]
            first += own @ block
            if mixed and own.min() < 1:
                block *= np.sqrt(own)[:, None]
            second += block.T @ block if mixed else own @ np.square(block, out=block)
        shift, second = first / relative.sum(), second / relative.sum()
        return Moments(float(weights.sum()), centre + shift, second - (np.outer(shift, shift) if mixed else shift**2))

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
    edges = np.union1d(kept, kept + 1)
    return points[(edges[:-1] + edges[1:]) // 2], np.add.reduceat(weights, edges[:-1])
