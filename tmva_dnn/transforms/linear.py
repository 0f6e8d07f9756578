"""Transforms that subtract an offset and then scale or mix the columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import DataError, ShapeError
from ..graph import ops
from ..records import Array
from .base import Stage, Transform
from .summaries import Moments, Range

_LEAST_SPREAD = 1e-30
_LEAST_EIGENVALUE = 1e-9
_NEGLIGIBLE_SHIFT = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Transform):
    """y = (x - offset) factor, where `factor` is a vector, or a matrix [inputs, outputs] that mixes the columns.

    Subtracting first keeps the digits of a column whose mean is far larger than its spread.
    """

    offset: Any = field(default=None, kw_only=True)
    factor: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.offset is not None or self.factor is not None:
            self._set(offset=np.array(self.offset, np.float64), factor=np.array(self.factor, np.float64))
            if self.offset.ndim != 1 or self.factor.shape not in (self.offset.shape, self.offset.shape * 2):
                raise ShapeError(f"{self!r}: offset must be a vector, and factor a vector or square matrix as long")
            if not (np.isfinite(self.offset).all() and np.isfinite(self.factor).all()):
                raise DataError(f"{self!r}: offset and factor must be finite")

    @property
    def fitted(self) -> bool:
        return self.offset is not None

    @property
    def inverse_factor(self) -> Any:
        return 1 / self.factor if self.factor.ndim == 1 else np.linalg.inv(self.factor)

    def _summary(self, rows: Array, weights: Array) -> Any:
        return Moments.of(rows, weights, mixed=True)

    def _fitted_columns(self) -> int:
        return len(self.offset)

    def _apply(self, stage: Stage, value: str) -> str:
        rounded = self.offset.astype(stage.dtype)
        if rounded.any():
            value = stage.add(ops.Binary("sub"), value, stage.spread(rounded, 0))
        value = _times(stage, value, self.factor)
        lost = rounded - self.offset
        shift = lost * self.factor if self.factor.ndim == 1 else lost @ self.factor
        if np.abs(shift).max() > _NEGLIGIBLE_SHIFT:
            value = stage.add(ops.Binary("add"), value, stage.spread(shift, 0))
        return value

    def _undo(self, stage: Stage, value: str) -> str:
        return stage.add(ops.Binary("add"), _times(stage, value, self.inverse_factor), stage.spread(self.offset, 0))


def _times(stage: Stage, value: str, factor: Array) -> str:
    if factor.ndim == 1:
        return stage.add(ops.Binary("mul"), value, stage.spread(factor, 1))
    matrix = np.eye(stage.width)
    matrix[np.ix_(stage.chosen, stage.chosen)] = factor
    return stage.add(ops.Dense(), value, matrix)


def reciprocal(spread: Array) -> Any:
    """1 / spread, but 1 for a constant column."""
    return 1 / np.where(np.abs(spread) > _LEAST_SPREAD, spread, 1)


class Normalize(Linear):
    """Maps each column's range to [-1, 1]. Values outside the fitted range are not clipped."""

    def _summary(self, rows: Array, weights: Array) -> Range:
        return Range.of(rows)

    def _parameters(self, summary: Range) -> dict[str, Any]:
        return {"offset": (summary.low + summary.high) / 2, "factor": reciprocal((summary.high - summary.low) / 2)}


class Scale(Linear):
    """Divides each column by its largest absolute value, so zeros stay zeros."""

    def _summary(self, rows: Array, weights: Array) -> Range:
        return Range.of(rows)

    def _parameters(self, summary: Range) -> dict[str, Any]:
        largest = np.abs([summary.low, summary.high]).max(0)
        return {"offset": np.zeros_like(largest), "factor": reciprocal(largest)}


class Standardize(Linear):
    """Gives each column a mean of 0 and a standard deviation of 1."""

    def _summary(self, rows: Array, weights: Array) -> Moments:
        return Moments.of(rows, weights, mixed=False)

    def _parameters(self, summary: Moments) -> dict[str, Any]:
        return {"offset": summary.mean, "factor": reciprocal(np.sqrt(summary.spread))}


class Decorrelate(Linear):
    """Standardises the columns and multiplies by the inverse square root of their correlation matrix.

    The results are uncorrelated with unit variance. Directions in which the events do not vary are left unscaled.
    """

    def _parameters(self, summary: Moments) -> dict[str, Any]:
        scale = reciprocal(np.sqrt(np.diag(summary.spread)))
        values, vectors = np.linalg.eigh(summary.spread * scale * scale[:, None])
        root = np.sqrt(np.where(values > _LEAST_EIGENVALUE, values, 1))
        varies = np.diag(summary.spread) > 0  # rounding must not leak into a constant column
        whitening = np.where(np.outer(varies, varies), (vectors / root) @ vectors.T, np.eye(len(scale)))
        return {"offset": summary.mean, "factor": scale[:, None] * whitening}


class PCA(Linear):
    """Centres the columns and rotates them onto their principal axes, largest variance first, without scaling."""

    def _parameters(self, summary: Moments) -> dict[str, Any]:
        axes = np.linalg.eigh(summary.spread)[1][:, ::-1]
        leading = axes[np.abs(axes).argmax(0), np.arange(len(axes))]
        return {"offset": summary.mean, "factor": axes * np.sign(leading)}
