"""Arithmetic on two tensors with broadcasting, and reductions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ShapeError, one_of
from ...records import Array
from ..tensor import Tensor, broadcast, expect_axis, expect_floats
from .base import Arrays, Call, Op


def _divide(a: Array, b: Array) -> Any:
    """Integers divide as in C, towards zero."""
    return a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b))


BINARY: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
}
REDUCTIONS: dict[str, Any] = {"sum": np.sum, "mean": np.mean, "prod": np.prod, "max": np.max, "min": np.min}


def sum_to(gradient: Array, shape: tuple[int, ...]) -> Any:
    """Undo broadcasting."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    return gradient.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


@dataclass(frozen=True)
class Binary(Op):
    """y = a (kind) b, with NumPy's broadcasting. "max" and "min" pass NaN on."""

    kind: str

    def __post_init__(self) -> None:
        self._set(kind=one_of("operation", self.kind, BINARY))

    def infer(self, a: Tensor, b: Tensor) -> Tensor:
        if self.kind == "pow":
            expect_floats(a)
        if a.dtype != b.dtype or (a.dtype == "bool" and self.kind not in ("max", "min")):
            raise ShapeError(f"cannot combine {a} with {b}")
        return a.shaped(*broadcast(a.shape, b.shape))

    def forward(self, call: Call, a: Array, b: Array) -> Any:
        return BINARY[self.kind](a, b)

    def backward(self, call: Call, a: Array, b: Array) -> Arrays:
        dy = call.gradients[0]
        if self.kind == "mul":
            da, db = dy * b, dy * a
        elif self.kind == "div":
            da, db = dy / b, -dy * call.outputs[0] / b
        else:
            da, db = dy, dy if self.kind == "add" else -dy
        return sum_to(da, a.shape), sum_to(db, b.shape)

    def differentiable(self, position: int) -> bool:
        return self.kind in ("add", "sub", "mul", "div")


@dataclass(frozen=True)
class Reduce(Op):
    """The sum, mean, product, maximum or minimum over `axes`, which stay with a size of 1."""

    kind: str
    axes: tuple[int, ...]

    def __post_init__(self) -> None:
        self._set(kind=one_of("reduction", self.kind, REDUCTIONS), axes=tuple(sorted(set(self.axes))))

    def infer(self, x: Tensor) -> Tensor:
        for axis in self.axes:
            expect_axis(axis, x)
        return x.shaped(*(1 if axis in self.axes else size for axis, size in enumerate(x.shape)))

    def forward(self, call: Call, x: Array) -> Any:
        if self.kind in ("max", "min"):
            least, most = (-np.inf, np.inf) if x.dtype.kind == "f" else _limits(x.dtype)
            return REDUCTIONS[self.kind](x, self.axes, keepdims=True, initial=least if self.kind == "max" else most)
        if self.kind == "mean" and not x.size:
            return x.sum(self.axes, keepdims=True) * np.nan  # NumPy's own mean would warn.
        return REDUCTIONS[self.kind](x, self.axes, keepdims=True)

    def backward(self, call: Call, x: Array) -> Any:
        dy = call.gradients[0]
        return np.broadcast_to(dy * (dy.size / max(x.size, 1)) if self.kind == "mean" else dy, x.shape)

    def differentiable(self, position: int) -> bool:
        return self.kind in ("sum", "mean")


def _limits(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
