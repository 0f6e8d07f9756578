"""Ops that only move elements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...records import Array
from ..sizes import Shape, product
from ..tensor import Tensor, broadcast, expect, expect_axis
from .base import Arrays, Call, Op


@dataclass(frozen=True)
class Reshape(Op):
    """The same elements in C order under another shape. A schedule makes it a view; as a step it is a copy."""

    shape: Shape

    def infer(self, x: Tensor) -> Tensor:
        if product(self.shape) != product(x.shape):
            raise ShapeError(f"cannot reshape {x} to {x.shaped(*self.shape)}")
        return x.shaped(*self.shape)

    def forward(self, call: Call, x: Array) -> Any:
        return x.reshape([size if isinstance(size, int) else len(x) for size in self.shape])

    def backward(self, call: Call, x: Array) -> Any:
        return call.gradients[0].reshape(x.shape)

    def differentiable(self, position: int) -> bool:
        return True


@dataclass(frozen=True)
class Transpose(Op):
    """Axis i of y is axis `order[i]` of x."""

    order: tuple[int, ...]

    @property
    def inverse(self) -> "Transpose":
        return Transpose(tuple(self.order.index(axis) for axis in range(len(self.order))))

    def infer(self, x: Tensor) -> Tensor:
        if sorted(self.order) != list(range(x.rank)):
            raise ShapeError(f"{self.order} is no order of the axes of {x}")
        return x.shaped(*(x.shape[axis] for axis in self.order))

    def forward(self, call: Call, x: Array) -> Any:
        return x.transpose(self.order)

    def backward(self, call: Call, x: Array) -> Any:
        return call.gradients[0].transpose(self.inverse.order)

    def differentiable(self, position: int) -> bool:
        return True


@dataclass(frozen=True)
class Expand(Op):
    """x repeated along its axes of size 1 to fill `shape`, which has as many axes."""

    shape: Shape

    def infer(self, x: Tensor) -> Tensor:
        if x.rank != len(self.shape) or broadcast(x.shape, self.shape) != self.shape:
            raise ShapeError(f"cannot expand {x} to {x.shaped(*self.shape)}")
        return x.shaped(*self.shape)

    def forward(self, call: Call, x: Array) -> Any:
        """An open event count stays as x has it; storing the result broadcasts that axis."""
        return np.broadcast_to(x, [size if isinstance(size, int) else len(x) for size in self.shape])


@dataclass(frozen=True)
class Concat(Op):
    """The inputs side by side along `axis`."""

    axis: int

    def infer(self, *parts: Tensor) -> Tensor:
        first = parts[0]
        before, after = first.shape[: self.axis], first.shape[self.axis + 1 :]
        for position, part in enumerate(parts):
            expect_axis(self.axis, part)
            expect(f"input {position}", part, first.shaped(*before, part.shape[self.axis], *after))
        return first.shaped(*before, sum((part.shape[self.axis] for part in parts), start=0), *after)

    def forward(self, call: Call, *parts: Array) -> Any:
        return np.concatenate(parts, self.axis)

    def backward(self, call: Call, *parts: Array) -> Arrays:
        ends = np.cumsum([part.shape[self.axis] for part in parts])
        return tuple(np.split(call.gradients[0], ends[:-1], self.axis))

    def differentiable(self, position: int) -> bool:
        return True
