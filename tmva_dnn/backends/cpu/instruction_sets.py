"""Which build of the kernels runs on this processor."""

import functools
import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from ...errors import ArchitectureError, OptionError, one_of

_BEST_FIRST = ("amx", "avx512_zen", "avx512", "avx2", "baseline")
_BUILDS = {"amx": "avx512", "avx512_zen": "avx512"}  # that build uses the matrix unit, or pairs terms, when told to
_HYPERTHREADS = Path("/sys/devices/system/cpu/smt/active")


@functools.cache
def runtime() -> Any:
    try:
        return importlib.import_module(f"{__package__}.native.runtime")
    except ImportError as error:
        raise ArchitectureError(
            "the cpu kernels were not built; install gcc or clang and reinstall tmva_dnn"
        ) from error


@functools.cache
def _features() -> set[str]:
    found: set[str] = runtime().features()
    return found


def usable() -> list[str]:
    """The instruction sets that were built and that this processor has, best first."""
    return list(filter(_runs, _BEST_FIRST))


def chosen() -> str:
    """The best usable instruction set, or the one that TMVA_DNN_ISA names."""
    if (asked := os.environ.get("TMVA_DNN_ISA")) and _runs(asked := one_of("TMVA_DNN_ISA", asked, _BEST_FIRST)):
        return asked
    if not (found := usable()):
        raise ArchitectureError("the cpu kernels failed to compile; reinstall tmva_dnn with pip's -v to see why")
    if asked:
        raise OptionError(f"TMVA_DNN_ISA asks for {asked}, but this machine can run only {', '.join(found)}")
    return found[0]


def _runs(name: str) -> bool:
    return (_has_amx() if name == "amx" else name in {*_features(), "baseline"}) and _built(name)


@functools.cache
def _has_amx() -> bool:
    return bool(runtime().request_amx())


def cuts_float32() -> bool:
    """Whether float32 products go to the matrix unit. It is the slower one on a core that runs a second thread."""
    return bool(os.environ.get("TMVA_DNN_ISA")) or not _may_share_cores()


@functools.cache
def _may_share_cores() -> bool:
    """A virtual machine cannot see its host's other hyperthreads."""
    return "virtual" in _features() or not _HYPERTHREADS.exists() or _HYPERTHREADS.read_text().strip() != "0"


def has_vnni(instruction_set: str) -> bool:
    return f"{_build(instruction_set)}_vnni" in _features()


@functools.cache
def kernels(instruction_set: str, dtype: str) -> Any:
    return importlib.import_module(f"{__package__}.native.{_build(instruction_set)}_{dtype}")


def _build(instruction_set: str) -> str:
    return _BUILDS.get(instruction_set, instruction_set)


@functools.cache
def _built(name: str) -> bool:
    return importlib.util.find_spec(f"{__package__}.native.{_build(name)}_float32") is not None
