"""Figures of merit with event weights, which may be negative. y is 1 for signal and 0 for background."""

import math
from typing import Any, NamedTuple

import numpy as np

from .errors import DataError, whole, within
from .inputs import numbers
from .records import Array

__all__ = ["auc", "confusion_matrix", "kolmogorov_smirnov", "roc_curve", "signal_efficiency"]


class Roc(NamedTuple):
    """The share of each class whose score is at least the threshold, from (0, 0) to (1, 1)."""

    background_efficiency: Array
    signal_efficiency: Array
    thresholds: Array


class Comparison(NamedTuple):
    distance: float
    p_value: float


def roc_curve(y: Any, scores: Any, weights: Any = None) -> Roc:
    y, scores, weights = _columns(y=y, scores=scores, weights=weights)
    if not np.isin(y, (0, 1)).all():
        raise DataError("y must be 0 for background and 1 for signal")
    thresholds, places = np.unique(scores, return_inverse=True)
    efficiencies = []
    for number, name in enumerate(("background", "signal")):
        passing = np.cumsum(np.bincount(places, weights * (y == number))[::-1])
        if not passing[-1] > 0:
            raise DataError(f"the {name} has no events, or its weights sum to {passing[-1]:g}")
        efficiencies.append(np.concatenate([[0], passing / passing[-1]]))
    return Roc(efficiencies[0], efficiencies[1], np.concatenate([[np.inf], thresholds[::-1]]))


def auc(y: Any, scores: Any, weights: Any = None) -> float:
    """The area under the ROC curve: the chance that a signal event outscores a background event, ties counting half."""
    background, signal, _ = roc_curve(y, scores, weights)
    return float(np.sum(np.diff(background) * (signal[1:] + signal[:-1])) / 2)


def signal_efficiency(y: Any, scores: Any, weights: Any = None, *, rejection: float) -> float:
    """The signal's efficiency where that of the background first passes 1 / rejection, interpolated on the curve."""
    allowed = 1 / within("rejection", rejection, 1, above=True)
    background, signal, _ = roc_curve(y, scores, weights)
    past = int(np.argmax(background > allowed))
    return float(np.interp(allowed, background[past - 1 : past + 1], signal[past - 1 : past + 1]))


def kolmogorov_smirnov(a: Any, b: Any, a_weights: Any = None, b_weights: Any = None) -> Comparison:
    """The unbinned two-sample test. Its asymptotic p-value counts (sum w)^2 / sum w^2 events in each sample."""
    (a, a_weights), (b, b_weights) = _columns(a=a, weights=a_weights), _columns(b=b, weights=b_weights)
    which = np.repeat([0, 1], [len(a), len(b)])
    first, second, _ = roc_curve(which, np.concatenate([a, b]), np.concatenate([a_weights, b_weights]))
    distance = float(np.abs(first - second).max())
    z = distance / math.sqrt(sum(np.sum(w**2) / np.sum(w) ** 2 for w in (a_weights, b_weights)))
    k = np.arange(1, 101)
    p_value = 1.0 if z < 0.1 else float(2 * np.sum((-1.0) ** (k - 1) * np.exp(-2 * (k * z) ** 2)))
    return Comparison(distance, min(p_value, 1.0))


def confusion_matrix(y: Any, scores: Any, weights: Any = None) -> Array:
    """The sum of weights by [true class, class with the highest score], from scores [events, classes]."""
    scores = numbers("scores", scores)
    classes = whole("the number of columns in scores", scores.shape[1] if scores.ndim == 2 else 1, 2)
    y, _, weights = _columns(y=y, scores=scores.sum(axis=1), weights=weights)
    if not np.isin(y, np.arange(classes)).all():
        raise DataError(f"y must hold class numbers from 0 to {classes - 1}")
    cells = y.astype(np.int64) * classes + scores.argmax(axis=1)
    return np.bincount(cells, weights, classes**2).reshape(classes, classes)


def _columns(**given: Any) -> list[Array]:
    """Finite float64 vectors of one length. Weights that are None are 1."""
    columns: list[Array] = []
    for name, values in given.items():
        column = np.ones(len(columns[0])) if name == "weights" and values is None else numbers(name, values)
        if column.shape[1:] not in ((), (1,)) or not column.ndim or not len(column):
            raise DataError(f"{name} must have one number for each event, not the shape {column.shape}")
        if columns and len(column) != len(columns[0]):
            raise DataError(f"{name} has {len(column):,} events, and {next(iter(given))} has {len(columns[0]):,}")
        if not np.isfinite(column).all():
            raise DataError(f"{name} holds NaN or infinity in row {int(np.argmin(np.isfinite(column)))}")
        columns.append(column.reshape(-1).astype(np.float64))
    return columns
