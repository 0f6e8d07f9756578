"""Checks on host and device arrays that a kernel reads or writes in place."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..errors import OptionError, ShapeError
from ..inputs import on_device


class Described:
    """A device array whose interface has been read once, as each reading takes PyTorch microseconds."""

    def __init__(self, array: Any, interface: Mapping[str, Any]) -> None:
        self._array, self.__cuda_array_interface__ = array, interface
        self.layout = interface["shape"], interface["typestr"], interface.get("strides")


def described(arrays: Mapping[str, Any]) -> dict[str, Any]:
    interfaces = ((name, array, getattr(array, "__cuda_array_interface__", None)) for name, array in arrays.items())
    return {name: array if own is None else Described(array, own) for name, array, own in interfaces}


def _interface(array: Any) -> Any:
    return array.__cuda_array_interface__ if on_device(array) else array.__array_interface__


def shape_of(array: Any) -> tuple[int, ...]:
    return tuple(_interface(array)["shape"]) if on_device(array) else array.shape


def check_usable(name: str, array: Any, dtype: str, *, written: bool) -> None:
    """Check an array that cannot be converted, as it lies on a device or is written to."""
    if on_device(array):
        described = _interface(array)
        given, read_only = np.dtype(described["typestr"]), described["data"][1]
        sizes, strides = described["shape"], described.get("strides") or ()
        dense = all(
            sizes[axis] == 1 or stride == given.itemsize * math.prod(sizes[axis + 1 :])
            for axis, stride in enumerate(strides)
        )
    elif isinstance(array, np.ndarray):
        given, read_only, dense = array.dtype, not array.flags.writeable, array.flags.c_contiguous & array.flags.aligned
    else:
        raise OptionError(f"{name} is written to, so it must be an array, not {type(array).__name__}")
    if given != dtype:
        raise ShapeError(f"{name} must hold {dtype}, not {given}")
    if not dense or (written and read_only):
        raise OptionError(f"{name} must be C-contiguous{' and writable' if written else ''}")


def check_apart(written: Mapping[str, Any], read: Mapping[str, Any], in_place: Collection[str] = ()) -> None:
    """What is written must overlap nothing else. Those named `in_place` may coincide with one that is read."""
    spans = {name: _span(array) for name, array in read.items()} if written else {}
    for name, array in written.items():
        span = device, start, end = _span(array)
        for other, (other_device, other_start, other_end) in spans.items():
            overlap = device == other_device and max(start, other_start) < min(end, other_end)
            if overlap and not (name in in_place and other in read and span == spans[other]):
                raise OptionError(f"{name} shares memory with {other}, which this call cannot allow")
        spans[name] = span


def _span(array: Any) -> tuple[bool, int, int]:
    described = _interface(array)
    start = described["data"][0]
    return on_device(array), start, start + math.prod(described["shape"]) * np.dtype(described["typestr"]).itemsize
