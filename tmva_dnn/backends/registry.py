"""Finds architectures, loads them late, and keeps the reason why one cannot be used."""

import copy
import importlib
import os
import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ..errors import ArchitectureError, Error, OptionError, UnsupportedError, one_of
from .base import Backend
from .explanation import table
from .options import Options

_Result = TypeVar("_Result")


class _Entry(NamedTuple):
    load: Callable[[Options], Backend]
    priority: int | None
    least_work: float


class Architecture(NamedTuple):
    """`detail` describes the hardware if the architecture is usable, and else says why it is not."""

    name: str
    usable: bool
    detail: str


class Architectures(dict[str, Architecture]):
    def __repr__(self) -> str:
        rows = [(name, "yes" if usable else "no", detail) for name, usable, detail in self.values()]
        return table([("architecture", "usable", "detail"), *rows])


_ENTRIES: dict[str, _Entry] = {}
_warned: set[str] = set()


def register_architecture(
    name: str, backend: Callable[[Options], Backend], priority: int | None = None, least_work: float = 0
) -> None:
    """Add an architecture. `backend` is a Backend class, or a function that imports one and makes it.

    "auto" tries those with a `priority` from the highest down, for calls of at least `least_work` multiply-adds.
    """
    if name == "auto" or name in _ENTRIES:
        raise OptionError(f"the architecture name {name!r} is taken")
    _ENTRIES[name] = _Entry(backend, priority, least_work)


def architectures() -> Architectures:
    """Each architecture, whether it is usable here, and if not why."""
    found = Architectures()
    for name in _ENTRIES:
        try:
            found[name] = Architecture(name, True, _load(name, Options()).describe())
        except Error as error:
            found[name] = Architecture(name, False, str(error))
    return found


class Placement:
    """Where a model runs: on the architecture that was named, or with "auto" on the best one for each call."""

    def __init__(self, architecture: str, options: Options) -> None:
        self.requested = one_of("architecture", architecture, ["auto", *_ENTRIES])
        self.options = options
        name = self.requested
        if name == "auto":
            name = one_of("TMVA_DNN_ARCHITECTURE", os.environ.get("TMVA_DNN_ARCHITECTURE") or name, ["auto", *_ENTRIES])
        self._automatic = name == "auto"
        ranked = sorted((entry.priority, name) for name, entry in _ENTRIES.items() if entry.priority is not None)
        self._names = [name for _, name in reversed(ranked)] if self._automatic else [name]
        self._loaded: dict[str, Backend] = {}
        self._unusable: dict[str, Error] = {}
        self.default = self.build(0, lambda backend: backend)[0]

    def tier(self, work: float) -> int:
        """Calls of the same tier get the same architecture."""
        return sum(work < _ENTRIES[name].least_work for name in self._names) if self._automatic else 0

    def build(self, work: float, make: Callable[[Backend], _Result]) -> tuple[_Result, dict[str, str]]:
        """Apply `make` to the best architecture that can do it, and tell why each better one was passed over."""
        if not self._automatic:
            return make(self._backend(self._names[0])), {}
        reasons: dict[str, str] = {}
        small = [name for name in self._names if work < _ENTRIES[name].least_work]
        failure: Error | None = None
        for name in [name for name in self._names if name not in small] + small:
            if name == "numpy" and isinstance(self._unusable.get("cpu"), OptionError):
                continue  # A mistake in an option is no reason to run slowly.
            try:
                backend = self._backend(name)
            except (ArchitectureError, OptionError) as error:
                reasons[name], self._unusable[name] = str(error), type(error)(str(error))
                if name == "cpu" and isinstance(error, ArchitectureError) and name not in _warned:
                    _warned.add(name)
                    warnings.warn(f"tmva_dnn falls back to the slower numpy architecture: {error}", stacklevel=2)
                continue
            try:
                idle = {other: "it does not pay for so little work" for other in small if other != name}
                return make(backend), idle | reasons
            except UnsupportedError as error:
                reasons[name], failure = str(error), error
        raise failure or OptionError(f"no architecture can run this: {'; '.join(reasons.values())}")

    def _backend(self, name: str) -> Backend:
        if name in self._unusable:
            raise copy.copy(self._unusable[name])
        if name not in self._loaded:
            self._loaded[name] = _load(name, self.options)
        return self._loaded[name]


def _load(name: str, options: Options) -> Backend:
    try:
        return _ENTRIES[name].load(options)
    except ImportError as error:
        raise ArchitectureError(f"{name} is not usable: {error}") from error


def _built_in(module: str, name: str) -> Callable[[Options], Backend]:
    def load(options: Options) -> Backend:
        backend: Backend = getattr(importlib.import_module(f"{__package__}.{module}.backend"), name)(options)
        return backend

    return load


register_architecture("numpy", _built_in("numpy", "NumpyBackend"), priority=0)
register_architecture("cpu", _built_in("cpu", "CpuBackend"), priority=10)
# Starting a GPU and loading kernels takes about a second, which is what a few cores need for this much work.
register_architecture("cuda", _built_in("cuda", "CudaBackend"), priority=20, least_work=5e10)
register_architecture("cudnn", _built_in("cuda", "CudnnBackend"))
