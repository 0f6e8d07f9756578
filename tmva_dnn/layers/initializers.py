"""Starting values for weights."""

import math

import numpy as np

from ..records import Array

INITIALIZERS = ("glorot_uniform", "glorot_normal", "xavier", "gauss", "uniform", "identity", "zero")


def draw(kind: str, shape: tuple[int, ...], fans: tuple[int, int], generator: "np.random.Generator") -> Array:
    """Draw a weight whose last two axes are inputs and outputs. "xavier", "gauss" and "uniform" are TMVA's."""
    glorot, tmva = math.sqrt(2 / sum(fans)), math.sqrt(2 / fans[0])
    if kind in ("glorot_normal", "gauss"):
        return generator.normal(0, tmva if kind == "gauss" else glorot, shape)
    if kind in ("glorot_uniform", "uniform"):
        return generator.uniform(-1, 1, shape) * (tmva if kind == "uniform" else math.sqrt(3) * glorot)
    if kind == "xavier":
        values = generator.normal(size=shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = generator.normal(size=outside.sum())
        return values * (math.sqrt(3) * glorot)
    values = np.zeros(shape)
    if kind == "identity":
        values[tuple(size // 2 for size in shape[:-2])] = np.eye(shape[-2], shape[-1])
    return values
