"""Memory that is booked before any data exists, and laid into one arena by lifetime."""

import ctypes
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..errors import OptionError
from ..records import Array

ALIGNMENT = 64
_GUARD_BYTES = 64
_POISON = np.array([0x7FF7A5A5], np.uint32).view(np.uint8)  # NaN both as float32 and, doubled, as float64


@dataclass(frozen=True, eq=False)
class Booking:
    """Bytes that must stay intact from step `first` to step `last`. A private booking exists once for each thread."""

    name: str
    nbytes: int
    first: int
    last: int
    kind: Literal["scratchpad", "workspace"]
    alignment: int = ALIGNMENT
    private: bool = False


class Memory:
    """Takes the bookings of one kernel. Names are local to it."""

    def __init__(self, owner: str, forward: int, backward: int | None, end: int) -> None:
        self.bookings: list[Booking] = []
        self._owner, self._forward, self._end = owner, forward, end
        self._backward = forward if backward is None else backward

    def scratch(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        *,
        during: Literal["forward", "backward", "update"] = "forward",
        private: bool = False,
        alignment: int = ALIGNMENT,
    ) -> Booking:
        """Book memory for the forward call, for the backward call, or from the backward call until the update."""
        first = self._forward if during == "forward" else self._backward
        last = self._end if during == "update" else first
        return self._book(
            Booking(f"{self._owner}/{name}", _bytes(shape, dtype), first, last, "scratchpad", alignment, private)
        )

    def workspace(self, name: str, shape: Sequence[int], dtype: str, *, alignment: int = ALIGNMENT) -> Booking:
        """Book memory that lasts from the forward call to the backward call."""
        nbytes = _bytes(shape, dtype)
        return self._book(
            Booking(f"{self._owner}/{name}", nbytes, self._forward, self._backward, "workspace", alignment)
        )

    def _book(self, booking: Booking) -> Booking:
        self.bookings.append(booking)
        return booking


class Arena:
    """Offsets for bookings, largest first, such that those alive together do not overlap.

    With `debug` nothing is reused and every booking is followed by a guard.
    """

    def __init__(self, bookings: Iterable[Booking], *, debug: bool = False) -> None:
        self.debug = debug
        self.offsets: dict[Booking, int] = {}
        self.nbytes, self.alignment = 0, ALIGNMENT
        alive: dict[int, list[tuple[int, int]]] = {}
        for booking in sorted(bookings, key=lambda booking: -booking.nbytes):
            steps = range(1) if debug else range(booking.first, booking.last + 1)
            size, offset = booking.nbytes + debug * _GUARD_BYTES, 0
            for start, end in sorted({taken for step in steps for taken in alive.get(step, ())}):
                if offset + size <= start:
                    break
                offset = max(offset, round_up(end, booking.alignment))
            for step in steps:
                alive.setdefault(step, []).append((offset, offset + size))
            self.offsets[booking] = offset
            self.alignment = max(self.alignment, booking.alignment)
            self.nbytes = max(self.nbytes, round_up(offset + size, ALIGNMENT))

    def poison(self, buffer: Array) -> None:
        """In debug mode fill the arena with NaN, so that reading what was never written shows in the result."""
        if self.debug:
            buffer[: self.nbytes].reshape(-1, len(_POISON))[...] = _POISON

    def check(self, buffer: Array) -> None:
        """In debug mode verify that nothing has written to a guard since `poison`."""
        for booking, offset in self.offsets.items() if self.debug else ():
            guard = np.arange(offset + booking.nbytes, offset + booking.nbytes + _GUARD_BYTES)
            if np.any(buffer[guard] != _POISON[guard % len(_POISON)]):
                raise AssertionError(f"a kernel wrote past the end of {booking.name}")


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def allocate(nbytes: int, alignment: int = ALIGNMENT, *, zeroed: bool = True) -> Array:
    """Aligned bytes."""
    raw = (np.zeros if zeroed else np.empty)(nbytes + alignment, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % alignment  # `raw.ctypes` takes thrice as long.
    return raw[start : start + nbytes]


def keep_freed_memory() -> None:
    """Spare the arrays that every call makes anew their page faults.

    glibc returns freed memory to the system unless it has seen a larger block freed, of under 32 MiB. This one is
    never touched.
    """
    np.empty(31 << 20, np.uint8)


def borrow(name: str, buffer: object, nbytes: int, alignment: int = ALIGNMENT) -> Array:
    """Check a buffer that the caller supplies, and return its first `nbytes` as bytes."""
    if not isinstance(buffer, np.ndarray) or not buffer.flags.c_contiguous or not buffer.flags.writeable:
        raise OptionError(f"{name} must be a contiguous, writable NumPy array")
    if buffer.nbytes < nbytes:
        raise OptionError(f"{name} has {buffer.nbytes} bytes, but needs {nbytes}")
    if nbytes and buffer.ctypes.data % alignment:
        raise OptionError(f"{name} must be aligned to {alignment} bytes, as primitives.allocate() does it")
    return buffer.reshape(-1).view(np.uint8)[:nbytes]


def _bytes(shape: Sequence[int], dtype: str) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize
