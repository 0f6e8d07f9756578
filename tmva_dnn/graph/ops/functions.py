"""The element-wise functions of one argument, with their slopes. `a` and `b` are a function's two constants."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...records import Array

_Formula = Callable[[Array, float, float], Any]


class Function(NamedTuple):
    """`slope` takes the function's result if `from_output`, else its argument. `constants` are the defaults."""

    value: _Formula
    slope: _Formula
    from_output: bool = False
    constants: tuple[float, ...] = ()


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@functools.cache
def _scaled_erfc() -> Any:
    """erfc(x) exp(x^2) for 0 <= x <= 26, as a series in t = 2 / (2 + x), good to 1e-14."""
    exact = np.vectorize(lambda t: math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2))
    return np.polynomial.Chebyshev.interpolate(exact, 22, domain=(2 / 28, 1))


def erfc(x: Array) -> Any:
    """NumPy has no error function."""
    size = np.minimum(np.abs(x, dtype=np.float64), 26)
    tail = _scaled_erfc()(2 / (2 + size)) * np.exp(-np.square(x, dtype=np.float64))
    return np.where(x < 0, 2 - tail, tail).astype(x.dtype)


def _gelu_slope(x: Array, a: float, b: float) -> Any:
    return erfc(-x / math.sqrt(2)) / 2 + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


_CUBIC, _GAIN = 0.044715, math.sqrt(8 / math.pi)


def _gelu_gate(x: Array) -> Any:
    return sigmoid(_GAIN * (x + _CUBIC * x**3))


def _gelu_tanh_slope(x: Array, a: float, b: float) -> Any:
    gate = _gelu_gate(x)
    return gate + x * gate * (1 - gate) * _GAIN * (1 + 3 * _CUBIC * x * x)


FUNCTIONS: dict[str, Function] = {
    "identity": Function(lambda x, a, b: x, lambda y, a, b: 1, True),
    "relu": Function(lambda x, a, b: np.maximum(x, 0), lambda y, a, b: y > 0, True),
    "sigmoid": Function(lambda x, a, b: sigmoid(x), lambda y, a, b: y * (1 - y), True),
    "tanh": Function(lambda x, a, b: np.tanh(x), lambda y, a, b: 1 - y * y, True),
    "symmetric_relu": Function(lambda x, a, b: np.abs(x), lambda x, a, b: np.sign(x)),
    "softsign": Function(lambda x, a, b: x / (1 + np.abs(x)), lambda y, a, b: (1 - np.abs(y)) ** 2, True),
    "gauss": Function(lambda x, a, b: np.exp(-x * x), lambda x, a, b: -2 * x * np.exp(-x * x)),
    "leaky_relu": Function(
        lambda x, a, b: np.where(x > 0, x, a * x), lambda x, a, b: np.where(x > 0, 1, a), constants=(0.01,)
    ),
    "elu": Function(
        lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
        lambda x, a, b: np.where(x > 0, 1, a * np.exp(x)),
        constants=(1.0,),
    ),
    "selu": Function(
        lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
        lambda x, a, b: b * np.where(x > 0, 1, a * np.exp(x)),
        constants=(1.6732632423543772, 1.0507009873554805),
    ),
    "gelu": Function(lambda x, a, b: x * (erfc(-x / math.sqrt(2)) / 2), _gelu_slope),
    "gelu_tanh": Function(lambda x, a, b: x * _gelu_gate(x), _gelu_tanh_slope),
    "silu": Function(lambda x, a, b: x * sigmoid(x), lambda x, a, b: sigmoid(x) * (1 + x * sigmoid(-x))),
    "softplus": Function(lambda x, a, b: softplus(x), lambda y, a, b: -np.expm1(-y), True),
    "affine": Function(lambda x, a, b: a * x + b, lambda y, a, b: a, True, (1.0, 0.0)),
    "thresholded_relu": Function(lambda x, a, b: np.where(x <= a, 0, x), lambda x, a, b: x > a, constants=(1.0,)),
    "scaled_tanh": Function(
        lambda x, a, b: a * np.tanh(b * x), lambda x, a, b: a * b * (1 - np.tanh(b * x) ** 2), constants=(1.0, 1.0)
    ),
    "hard_sigmoid": Function(
        lambda x, a, b: np.clip(a * x + b, 0, 1), lambda y, a, b: a * ((y > 0) & (y < 1)), True, (0.2, 0.5)
    ),
    "reciprocal": Function(lambda x, a, b: 1 / x, lambda y, a, b: -y * y, True),
    "square": Function(lambda x, a, b: x * x, lambda x, a, b: 2 * x),
    "sqrt": Function(lambda x, a, b: np.sqrt(x), lambda y, a, b: 0.5 / y, True),
    "exp": Function(lambda x, a, b: np.exp(x), lambda y, a, b: y, True),
    "log": Function(lambda x, a, b: np.log(x), lambda x, a, b: 1 / x),
    "erf": Function(lambda x, a, b: 1 - erfc(x), lambda x, a, b: 2 / math.sqrt(math.pi) * np.exp(-x * x)),
    "sin": Function(lambda x, a, b: np.sin(x), lambda x, a, b: np.cos(x)),
    "cos": Function(lambda x, a, b: np.cos(x), lambda x, a, b: -np.sin(x)),
}
