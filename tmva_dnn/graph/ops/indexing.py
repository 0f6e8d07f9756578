"""Ops that pick or place elements along one axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import DataError, ShapeError, one_of
from ...records import Array
from ..sizes import Dim, Size, has_events, known
from ..tensor import Tensor, broadcast, expect, expect_axis
from .arithmetic import BINARY
from .base import Call, Op


@dataclass(frozen=True)
class AlongAxis(Op):
    axis: int

    @property
    def mixes_events(self) -> bool:
        return self.axis == 0

    def resized(self, x: Tensor, size: Dim) -> Tensor:
        expect_axis(self.axis, x)
        return x.shaped(*x.shape[: self.axis], size, *x.shape[self.axis + 1 :])


@dataclass(frozen=True)
class Slice(AlongAxis):
    """y[i] = x[start + i * step] for i below `count`, along `axis`. The step may be negative."""

    start: Dim
    count: Dim
    step: int = 1

    @property
    def mixes_events(self) -> bool:
        return self.axis == 0 or has_events((self.start,))

    def infer(self, x: Tensor) -> Tensor:
        y = self.resized(x, self.count)
        size, last = x.shape[self.axis], self.start + (self.count - 1) * self.step
        margins = (self.count, self.start, last, size - 1 - self.start, size - 1 - last)
        if not self.step or (self.count != 0 and any(not isinstance(n, Size) and n < 0 for n in margins)):
            raise ShapeError(f"axis {self.axis} of {x} is too short for the elements {self.start} to {last}")
        return y

    def forward(self, call: Call, x: Array) -> Any:
        before = (slice(None),) * self.axis
        return x[*before, known(self.start) :: self.step][*before, : known(self.count)]


@dataclass(frozen=True)
class Gather(AlongAxis):
    """y[i, j, k] = x[i, indices[i, j, k], k], where j is `axis`. The other axes of x and the indices broadcast.

    Indices are int64 and in range, as an `InRange` in front sees to; negative ones count from the end.
    """

    def infer(self, x: Tensor, indices: Tensor) -> Tensor:
        _check_indices(x, indices, self.axis)
        return x.shaped(*broadcast(self.resized(x, 1).shape, indices.shape))

    def forward(self, call: Call, x: Array, indices: Array) -> Any:
        return np.take_along_axis(x, indices, self.axis)


@dataclass(frozen=True)
class Scatter(AlongAxis):
    """y = x, and then y[i, indices[i, j, k], k] = updates[i, j, k] for each j in rising order, where j is `axis`.

    A `kind` other than "set" combines the update with what is there, as `Binary` does. Indices are as for `Gather`,
    and have the shape of the updates, which is that of x on the other axes.
    """

    kind: str = "set"

    def __post_init__(self) -> None:
        self._set(kind=one_of("reduction", self.kind, ("set", "add", "mul", "max", "min")))

    def infer(self, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        _check_indices(x, indices, self.axis)
        expect("updates", updates, self.resized(x, indices.shape[self.axis]))
        expect("indices", indices, Tensor(updates.shape, "int64"))
        return x

    def forward(self, call: Call, x: Array, indices: Array, updates: Array) -> Any:
        y = x.copy()
        places: list[Array] = list(np.indices(indices.shape, sparse=True))
        places[self.axis] = indices
        if self.kind == "set":
            y[tuple(places)] = updates
        else:
            BINARY[self.kind].at(y, tuple(places), updates)
        return y


@dataclass(frozen=True)
class TopK(AlongAxis):
    """The int64 indices of the `count` largest, or smallest, elements along `axis`, best first.

    Of equal elements the earlier comes first. NaN is larger than every number.
    """

    count: Dim
    largest: bool = True

    def infer(self, x: Tensor) -> Tensor:
        y = self.resized(x, self.count)
        if any(not isinstance(n, Size) and n < 0 for n in (self.count, x.shape[self.axis] - self.count)):
            raise ShapeError(f"cannot take {self.count} elements from axis {self.axis} of {x}")
        return Tensor(y.shape, "int64")

    def forward(self, call: Call, x: Array) -> Any:
        if self.largest:
            rising = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
            order = x.shape[self.axis] - 1 - np.flip(rising, self.axis)
        else:
            order = np.argsort(x, self.axis, kind="stable")
        return order.take(np.arange(known(self.count)), self.axis)


@dataclass(frozen=True)
class InRange(Op):
    """y = x, which must hold whole numbers from `low` to `high`; anything else is an error that names `what`.

    It guards indices and lengths. A `Runner` does the check itself, so back ends never see this op.
    """

    what: str
    low: Dim
    high: Dim

    def infer(self, x: Tensor) -> Tensor:
        return x

    def forward(self, call: Call, x: Array) -> Any:
        if x.size == 1 and x.dtype.kind != "f" and known(self.low) <= x.item() <= known(self.high):
            return x
        good = (x >= known(self.low)) & (x <= known(self.high))
        if x.dtype.kind == "f":
            good &= x == np.floor(x)
        if not good.all():
            place = int(good.argmin())
            where = f"row {np.unravel_index(place, x.shape)[0]} has" if x.ndim else "it is"
            raise DataError(
                f"{self.what} must be whole numbers from {self.low} to {self.high}, but {where} {x.flat[place]}"
            )
        return x


def _check_indices(x: Tensor, indices: Tensor, axis: int) -> None:
    expect_axis(axis, x)
    if x.shape[axis] == 0 and 0 not in indices.shape:
        raise ShapeError(f"axis {axis} of {x} has no element for an index to name")
    if indices.dtype != "int64" or indices.rank != x.rank:
        raise ShapeError(f"the indices into {x} must be int64 with as many axes, not {indices}")
