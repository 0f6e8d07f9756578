"""The shape and element type of a value in a graph."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ..errors import ShapeError
from ..records import Array, Record
from .sizes import EVENTS, Dim, Shape, known

FLOATS = ("float32", "float64")
DTYPES = (*FLOATS, "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


@dataclass(frozen=True)
class Tensor(Record):
    """A C-contiguous array without its data. When a back end sees it, only a leading `EVENTS` may still be open."""

    shape: Shape
    dtype: str = "float32"

    @staticmethod
    def of(array: Array) -> "Tensor":
        return Tensor(array.shape, _name(array.dtype))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def per_event(self) -> bool:
        """Whether the first axis counts events."""
        return self.shape[:1] == (EVENTS,)

    def sized(self, events: int) -> tuple[int, ...]:
        return tuple([size if type(size) is int else events if size == EVENTS else known(size) for size in self.shape])

    def count(self, events: int) -> int:
        return math.prod(self.sized(events))

    def nbytes(self, events: int) -> int:
        return self.count(events) * np.dtype(self.dtype).itemsize

    def shaped(self, *shape: Dim) -> "Tensor":
        return Tensor(shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@functools.cache
def _name(dtype: np.dtype) -> str:
    """NumPy works it out anew each time, in Python."""
    return dtype.name


def expect(name: str, given: Tensor | None, wanted: Tensor) -> None:
    """Check an operand against the type that the other operands imply; an absent one passes."""
    if given is not None and given != wanted:
        raise ShapeError(f"{name} must be {wanted}, not {given}")


def expect_floats(given: Tensor) -> None:
    if given.dtype not in FLOATS:
        raise ShapeError(f"it takes floating-point numbers, not {given}")


def expect_rank(name: str, given: Tensor, rank: int, axes: str) -> None:
    if given.rank != rank:
        raise ShapeError(f"{name} must have the axes [{axes}], not {given}")


def expect_axis(axis: int, given: Tensor) -> None:
    """Ops hold axes as non-negative numbers; formats and layers convert at the door."""
    if not 0 <= axis < given.rank:
        raise ShapeError(f"{given} has no axis {axis}")


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting rule, for shapes that may hold open sizes."""
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise ShapeError(f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)
