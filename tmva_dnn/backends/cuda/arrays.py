"""Arrays on the device: ours, and those of other libraries as `__cuda_array_interface__` describes them."""

import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...errors import DataError
from ...records import Array
from .driver import STREAM, Device, call, cu, device_count, open_device

_VECTOR_BYTES = 16
_ORDINAL = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL


class DeviceArray:
    """A contiguous array on a GPU. CuPy, PyTorch and Numba take it without a copy; `numpy.asarray` copies it."""

    address = 0

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: Any = "uint8") -> None:
        self.device, self.shape, self.dtype = device, shape, np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self.address = device.take(self.nbytes)

    def __del__(self, finalizing: Any = sys.is_finalizing) -> None:
        if self.address and not finalizing():
            self.device.give_back(self.address, self.nbytes)

    @classmethod
    def of(cls, device: Device, values: Array) -> "DeviceArray":
        array = cls(device, values.shape, values.dtype)
        upload(device, array.address, values)
        return array

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = self.address if self.nbytes else 0, False
        return {"shape": self.shape, "typestr": self.dtype.str, "data": data, "stream": STREAM, "version": 3}

    def fill(self, word: int = 0) -> "DeviceArray":
        with self.device:
            call(cu.cuMemsetD32Async, self.address, word, -(-self.nbytes // 4), STREAM)
        return self

    def get(self) -> Array:
        """A copy on the host."""
        return download(self.device, self.address, np.empty(self.shape, self.dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on a GPU cannot be read without a copy")
        return self.get().astype(dtype or self.dtype, copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is a NumPy array, so that device memory never has two owners."""
        return np.asarray, (self.get(),)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)} on device {self.device.number})"


def upload(device: Device, address: int, values: Array) -> None:
    """Pageable memory has been read when this returns. A caller's array may be pinned, and so needs a later wait."""
    if values.size:
        values = np.ascontiguousarray(values)
        with device:
            call(cu.cuMemcpyHtoDAsync, address, values.ctypes.data, values.nbytes, STREAM)


def download(device: Device, address: int, into: Array) -> Array:
    if into.size:
        with device:
            call(cu.cuMemcpyDtoH, into.ctypes.data, address, into.nbytes)
    return into


class Foreign:
    """A caller's device array. `strides` count elements, and are None if it is contiguous."""

    def __init__(self, array: Any, described: Any = None) -> None:
        described = described or array.__cuda_array_interface__
        if described.get("mask") is not None:
            raise DataError("a device array has masked entries; fill or drop them first")
        self.address, self.shape = described["data"][0] or 0, tuple(described["shape"])
        self.dtype, self.stream = np.dtype(described["typestr"]), described.get("stream") or STREAM
        self.strides: tuple[int, ...] | None = None
        if (given := described.get("strides")) and self.address:
            if any(stride % self.dtype.itemsize for stride in given):
                raise DataError("the strides of a device array must be whole elements; make a contiguous copy")
            strides = tuple(stride // self.dtype.itemsize for stride in given)
            if any(size > 1 and a != b for size, a, b in zip(self.shape, strides, dense(self.shape), strict=True)):
                self.strides = strides

    def is_plain(self, dtype: Any) -> bool:
        """Whether kernels for this type can take it as it is."""
        return self.dtype == dtype and not self.strides and not self.address % _VECTOR_BYTES

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.shape) * self.dtype.itemsize)

    def device_number(self) -> int:
        status, number = cu.cuPointerGetAttribute(_ORDINAL, self.address)
        if status:
            raise DataError(f"an array claims to lie on a GPU, but the driver does not know its memory ({status.name})")
        return int(number)


def dense(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of C order, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def await_producers(device: Device, arrays: Iterable[Foreign]) -> None:
    """Check that the arrays lie on this device, and let our stream wait for theirs."""
    for array in arrays:
        if array.address and (number := array.device_number()) != device.number:
            raise DataError(f"an array lies on device {number}, not {device.number}; move it, or pass device={number}")
        if array.stream != STREAM:
            device.order(array.stream, STREAM)


def hold_producers(device: Device, arrays: Iterable[Foreign]) -> None:
    """Let the arrays' streams wait for ours, so that their owners may go on to change or free them."""
    for array in arrays:
        if array.stream != STREAM:
            device.order(STREAM, array.stream)


def to_host(given: Any) -> Array:
    """A copy of any device array."""
    array = Foreign(given)
    if not array.nbytes:
        return np.empty(array.shape, array.dtype)
    device_count()
    device, item = open_device(array.device_number()), array.dtype.itemsize
    strides = array.strides or dense(array.shape)
    reaches = [stride * (size - 1) for stride, size in zip(strides, array.shape, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    with device:
        await_producers(device, [array])
        span = download(device, array.address - before * item, np.empty(sum(map(abs, reaches)) + 1, array.dtype))
    return np.ndarray(array.shape, array.dtype, span, before * item, [stride * item for stride in strides])
