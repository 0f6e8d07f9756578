"""Compiles kernels with PyCUDA, several at once, and keeps the results on disk."""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import ArchitectureError, require
from . import sources
from .driver import Device, call, cu

_OPTIONS = ["-std=c++17", "-w"]
_importing = threading.Lock()


class Unit(NamedTuple):
    """A family's file with the settings that are defined in front of it."""

    family: str
    settings: tuple[tuple[str, Any], ...]


def find_nvcc() -> str:
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    for candidate in ("nvcc", *(f"{home}/bin/nvcc" for home in homes if home)):
        if found := shutil.which(candidate):
            return found
    raise ArchitectureError(
        "nvcc, which compiles the GPU kernels, was not found; install the CUDA toolkit, "
        "and put nvcc on the PATH or set CUDA_HOME"
    )


def cache_folder() -> Path:
    chosen = os.environ.get("TMVA_DNN_CACHE")
    return Path(chosen or require("platformdirs", "cuda").user_cache_dir("tmva_dnn"))


def cached(key: str, suffix: str, make: Callable[[], bytes]) -> bytes:
    """Bytes from the disk, or new ones. Of processes that race the first wins, and a damaged file is made again."""
    path = cache_folder() / (hashlib.sha256(key.encode()).hexdigest()[:32] + suffix)

    def stored() -> bytes | None:
        with contextlib.suppress(OSError):
            whole = path.read_bytes()
            if hashlib.sha256(whole[32:]).digest() == whole[:32]:
                return whole[32:]
            path.unlink()
        return None

    if (content := stored()) is not None:
        return content
    content = make()
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent) as file:
            file.write(hashlib.sha256(content).digest() + content)
            file.flush()
            os.link(file.name, path)
    return stored() or content


def binary(unit: Unit, architecture: str) -> bytes:
    source = sources.source(unit.family, dict(unit.settings))
    return cached(f"{architecture} {_OPTIONS} {source}", ".cubin", lambda: _compiled(unit, source, architecture))


def _compiled(unit: Unit, source: str, architecture: str) -> bytes:
    with _importing:
        compiler, driver = require("pycuda.compiler", "cuda"), require("pycuda.driver", "cuda")
    try:
        return bytes(
            compiler.compile(source, find_nvcc(), _OPTIONS, no_extern_c=True, arch=architecture, cache_dir=False)
        )
    except driver.CompileError as error:
        raise ArchitectureError(
            f"nvcc could not compile {unit.family}.cu for {architecture}; it needs CUDA 13 and a C++ compiler that "
            f"this version supports. {error}"
        ) from None


class Modules:
    """The units that are loaded on one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.architecture = "sm_{}{}".format(*device.capability) + "a" * (device.capability == (9, 0))
        self._loaded: dict[Unit, Any] = {}
        self._functions: dict[tuple[Unit, str], Any] = {}

    @staticmethod
    @functools.cache
    def of(device: Device) -> "Modules":
        return Modules(device)

    def load(self, units: Iterable[Unit]) -> None:
        if missing := list(set(units) - self._loaded.keys()):
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
                images = list(pool.map(lambda unit: binary(unit, self.architecture), missing))
            with self.device:
                for unit, image in zip(missing, images, strict=True):
                    self._loaded[unit] = call(cu.cuModuleLoadData, image)

    def function(self, unit: Unit, name: str) -> Any:
        """A kernel, allowed all the shared memory that the device has."""
        if (unit, name) not in self._functions:
            self.load([unit])
            function, attributes = (
                call(cu.cuModuleGetFunction, self._loaded[unit], name.encode()),
                cu.CUfunction_attribute,
            )
            static = call(cu.cuFuncGetAttribute, attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            dynamic = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call(cu.cuFuncSetAttribute, function, dynamic, self.device.shared_bytes - static)
            self._functions[unit, name] = function
        return self._functions[unit, name]
