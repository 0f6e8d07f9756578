"""Ops on padded sequences [events, steps, features], whose int32 `lengths` count the real steps of each event."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import one_of
from ...records import Array
from ..tensor import Tensor, expect, expect_floats, expect_rank
from .base import Call, Op


def check_sequence(x: Tensor, lengths: Tensor | None) -> None:
    expect_floats(x)
    expect_rank("x", x, 3, "events, steps, features")
    expect("lengths", lengths, Tensor(x.shape[:1], "int32"))


def real_steps(x: Array, lengths: Array | None) -> Any:
    """A boolean [events, steps, 1] that is false on padding."""
    if lengths is None:
        return np.ones((*x.shape[:2], 1), bool)
    return (np.arange(x.shape[1]) < lengths[:, None])[:, :, None]


@dataclass(frozen=True)
class Mask(Op):
    """y = x on real steps and 0 on padding, whatever the padding held."""

    def infer(self, x: Tensor, lengths: Tensor) -> Tensor:
        check_sequence(x, lengths)
        return x

    def forward(self, call: Call, x: Array, lengths: Array) -> Any:
        return np.where(real_steps(x, lengths), x, 0)

    def backward(self, call: Call, x: Array, lengths: Array) -> Any:
        return self.forward(call, call.gradients[0], lengths)

    def differentiable(self, position: int) -> bool:
        return position == 0


@dataclass(frozen=True)
class SequencePool(Op):
    """The "sum", "mean" or "max" over an event's real steps; 0 if it has none.

    The maximum is NaN if any real step is. Of equal maxima, the first takes the gradient.
    """

    kind: str

    def __post_init__(self) -> None:
        self._set(kind=one_of("sequence pooling", self.kind, ("sum", "mean", "max")))

    def infer(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        check_sequence(x, lengths)
        return x.shaped(x.shape[0], x.shape[2])

    def forward(self, call: Call, x: Array, lengths: Array | None = None) -> Any:
        real = real_steps(x, lengths)
        if self.kind == "max":
            return np.where(real.any(1), x.max(1, where=real, initial=-np.inf), 0)
        total = x.sum(1, where=real)
        return total / np.maximum(real.sum(1), 1) if self.kind == "mean" else total

    def backward(self, call: Call, x: Array, lengths: Array | None = None) -> Any:
        real, dy = real_steps(x, lengths), call.gradients[0]
        if self.kind == "max":
            real = real & (np.arange(x.shape[1])[:, None] == np.where(real, x, -np.inf).argmax(1)[:, None])
        elif self.kind == "mean":
            dy = dy / np.maximum(real.sum(1), 1)
        return np.where(real, dy[:, None], 0)

    def differentiable(self, position: int) -> bool:
        return position == 0
