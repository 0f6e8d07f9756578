"""Comparisons, choices and conversions between element types."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ShapeError, one_of
from ...records import Array
from ..tensor import DTYPES, Tensor, broadcast
from .base import Call, Op

COMPARISONS: dict[str, Any] = {"equal": np.equal, "less": np.less, "less_equal": np.less_equal}


@dataclass(frozen=True)
class Compare(Op):
    """y = a (kind) b as booleans, with NumPy's broadcasting. A comparison with NaN is false."""

    kind: str

    def __post_init__(self) -> None:
        self._set(kind=one_of("comparison", self.kind, COMPARISONS))

    def infer(self, a: Tensor, b: Tensor) -> Tensor:
        if a.dtype != b.dtype:
            raise ShapeError(f"cannot compare {a} with {b}")
        return Tensor(broadcast(a.shape, b.shape), "bool")

    def forward(self, call: Call, a: Array, b: Array) -> Any:
        return COMPARISONS[self.kind](a, b)


@dataclass(frozen=True)
class Where(Op):
    """y = a where the condition holds and b elsewhere, with NumPy's broadcasting."""

    def infer(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        if condition.dtype != "bool" or a.dtype != b.dtype:
            raise ShapeError(f"cannot choose between {a} and {b} by {condition}")
        return a.shaped(*broadcast(condition.shape, a.shape, b.shape))

    def forward(self, call: Call, condition: Array, a: Array, b: Array) -> Any:
        return np.where(condition, a, b)


@dataclass(frozen=True)
class Cast(Op):
    """x as another element type: towards zero for integers, x != 0 for booleans.

    A floating-point number that the integer type cannot hold gives an unspecified value.
    """

    dtype: str

    def __post_init__(self) -> None:
        self._set(dtype=one_of("element type", self.dtype, DTYPES))

    def infer(self, x: Tensor) -> Tensor:
        return Tensor(x.shape, self.dtype)

    def forward(self, call: Call, x: Array) -> Any:
        return x.astype(self.dtype)
