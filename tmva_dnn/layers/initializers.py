"""Starting values for weights."""

import math
from collections.abc import Callable

import numpy as np

from ..records import Array

INITIALIZERS = ("glorot_uniform", "glorot_normal", "xavier", "gauss", "uniform", "identity", "zero")
_PIECE = 1 << 13


def draw(
    kind: str, shape: tuple[int, ...], fans: tuple[int, int], generator: "np.random.Generator", dtype: str
) -> Array:
    """Draw a weight whose last two axes are inputs and outputs. "xavier", "gauss" and "uniform" are TMVA's."""
    glorot, tmva = math.sqrt(2 / sum(fans)), math.sqrt(2 / fans[0])
    if kind in ("glorot_normal", "gauss"):
        return _in_pieces(lambda count: generator.normal(0, tmva if kind == "gauss" else glorot, count), shape, dtype)
    if kind in ("glorot_uniform", "uniform"):
        bound = tmva if kind == "uniform" else math.sqrt(3) * glorot
        return _in_pieces(lambda count: generator.uniform(-1, 1, count) * bound, shape, dtype)
    if kind == "xavier":
        values = generator.normal(size=shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = generator.normal(size=outside.sum())
        return (values * (math.sqrt(3) * glorot)).astype(dtype)
    values = np.zeros(shape, dtype)
    if kind == "identity":
        values[tuple(size // 2 for size in shape[:-2])] = np.eye(shape[-2], shape[-1])
    return values


def _in_pieces(drawn: Callable[[int], Array], shape: tuple[int, ...], dtype: str) -> Array:
    """Numbers are drawn in float64, which for a whole weight would take twice its memory on the side."""
    values = np.empty(math.prod(shape), dtype)
    for first in range(0, len(values), _PIECE):
        values[first : first + _PIECE] = drawn(min(_PIECE, len(values) - first))
    return values.reshape(shape)
