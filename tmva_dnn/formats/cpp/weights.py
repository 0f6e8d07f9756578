"""A model's constants: one struct, whose values stand in the header or in a side file."""

import zlib
from collections.abc import Iterator

import numpy as np

from ...records import Array
from ...schedule.memory import ALIGNMENT, round_up
from .text import Names, block, ctype, literals

_PER_LINE = 8


class Weights:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._arrays: dict[str, Array] = {}

    def add(self, name: str, values: Array) -> str:
        """Return the expression for the array. C++ has no empty arrays, so an empty one gets an element."""
        member = self._names.fresh("w", name)
        self._arrays[member] = np.ravel(values) if values.size else np.zeros(1, values.dtype)
        return f"w.{member}"

    @property
    def nbytes(self) -> int:
        return sum(round_up(values.nbytes, ALIGNMENT) for values in self._arrays.values())

    def declaration(self) -> list[str]:
        members = (f"alignas({ALIGNMENT}) {ctype(a.dtype.name)} {name}[{a.size}];" for name, a in self._arrays.items())
        return block("struct Weights", members, ";")

    def initializers(self) -> Iterator[str]:
        for name, values in self._arrays.items():
            numbers = literals(values)
            lines = (", ".join(numbers[i : i + _PER_LINE]) + "," for i in range(0, len(numbers), _PER_LINE))
            yield from (f"// {name}", *block("", lines, ","))

    def chunks(self) -> Iterator[bytes]:
        """The bytes of the struct."""
        for values in self._arrays.values():
            yield values.tobytes() + bytes(-values.nbytes % ALIGNMENT)

    def checksum(self) -> int:
        total = 0
        for chunk in self.chunks():
            total = zlib.crc32(chunk, total)
        return total
