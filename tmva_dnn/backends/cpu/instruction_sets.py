"""Which build of the kernels runs on this processor."""

import functools
import importlib
import importlib.util
import os
from typing import Any

from ...errors import ArchitectureError, OptionError, one_of

_BEST_FIRST = ("avx512", "avx2", "baseline")


@functools.cache
def runtime() -> Any:
    try:
        return importlib.import_module(f"{__package__}.native.runtime")
    except ImportError as error:
        raise ArchitectureError(
            "the cpu kernels were not built; install gcc or clang and reinstall tmva_dnn"
        ) from error


def usable() -> list[str]:
    """The instruction sets that were built and that this processor has, best first."""
    present = {*runtime().features(), "baseline"}
    return [name for name in _BEST_FIRST if name in present and _built(name)]


def chosen() -> str:
    """The best usable instruction set, or the one that TMVA_DNN_ISA names."""
    found, asked = usable(), os.environ.get("TMVA_DNN_ISA")
    if not found:
        raise ArchitectureError("the cpu kernels failed to compile; reinstall tmva_dnn with pip's -v to see why")
    if asked and (asked := one_of("TMVA_DNN_ISA", asked, _BEST_FIRST)) not in found:
        raise OptionError(f"TMVA_DNN_ISA asks for {asked}, but this machine can run only {', '.join(found)}")
    return asked or found[0]


def has_vnni(instruction_set: str) -> bool:
    return f"{instruction_set}_vnni" in runtime().features()


@functools.cache
def kernels(instruction_set: str, dtype: str) -> Any:
    return importlib.import_module(f"{__package__}.native.{instruction_set}_{dtype}")


@functools.cache
def _built(name: str) -> bool:
    return importlib.util.find_spec(f"{__package__}.native.{name}_float32") is not None
