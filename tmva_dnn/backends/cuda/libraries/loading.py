"""Loads a library on first use, and gives its functions their argument types."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

from ....errors import ArchitectureError, require

_TYPES = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "u": ctypes.c_uint,
    "l": ctypes.c_longlong,
    "z": ctypes.c_size_t,
    "d": ctypes.c_double,
}


class Library:
    """`signatures` has a letter of `_TYPES` for each argument. `failure(function, status)` words an error."""

    def __init__(
        self, name: str, wheel: str, signatures: Mapping[str, str], failure: Callable[[str, int], Exception]
    ) -> None:
        self.name, self.wheel, self.signatures, self.failure = name, wheel, signatures, failure
        self._loaded: Any = None
        self._missing = ""

    def load(self) -> Any:
        if self._loaded is None and not self._missing:
            finder = require("cuda.pathfinder", "cuda")
            try:
                library = ctypes.CDLL(finder.load_nvidia_dynamic_lib(self.name).abs_path)
                for function, letters in self.signatures.items():
                    getattr(library, self.name + function).argtypes = [_TYPES[letter] for letter in letters]
                self._loaded = library
            except (RuntimeError, OSError, AttributeError) as error:
                self._missing = str(error).splitlines()[0]
        if self._loaded is None:
            raise ArchitectureError(
                f"{self.name} could not be loaded ({self._missing}); pip install {self.wheel}, or use "
                "architecture='cuda', which does without it"
            )
        return self._loaded

    @property
    def present(self) -> bool:
        try:
            return bool(self.load())
        except ArchitectureError:
            return False

    def status(self, function: str, *arguments: Any) -> int:
        assert len(arguments) == len(self.signatures[function]), function
        return int(getattr(self.load(), self.name + function)(*arguments))

    def __call__(self, function: str, *arguments: Any) -> None:
        if status := self.status(function, *arguments):
            raise self.failure(self.name + function, status)

    def create(self, function: str) -> ctypes.c_void_p:
        self(function, ctypes.byref(created := ctypes.c_void_p()))
        return created


def scalar(value: float, dtype: str) -> Any:
    """A pointer to a factor, which has the type of the data."""
    return ctypes.pointer((ctypes.c_float if dtype == "float32" else ctypes.c_double)(value))
