"""Brings callers' arrays, on the host or on the device, to where kernels can use them, and results back."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import DataError
from . import commands
from .arrays import DeviceArray, Foreign, await_producers, dense, download, hold_producers, upload
from .commands import Launch, Ref
from .driver import STREAM, call, cu
from .kernels.base import Family
from .kernels.walks import copy
from .sources import C_TYPES

if TYPE_CHECKING:
    from .backend import CudaBackend


class Staging:
    """The arrays of one call. Only those that are on the host, misaligned, strided or of another type are copied."""

    def __init__(self, backend: "CudaBackend") -> None:
        self.backend, self.device = backend, backend.device
        self._foreign: list[Foreign] = []
        self._copies: list[DeviceArray] = []
        self._results: list[tuple[Any, DeviceArray]] = []
        self._uploaded = False

    def address(self, array: Any, dtype: str, *, read: bool = True, written: bool = False) -> int:
        if type(array) is DeviceArray and array.device is self.device and array.dtype == dtype:
            return array.address
        given = array if isinstance(array, np.ndarray) else Foreign(array)
        if isinstance(given, Foreign):
            await_producers(self.device, [given])
            self._foreign.append(given)
            if given.is_plain(dtype):
                return int(given.address)
        self._copies.append(own := DeviceArray(self.device, given.shape, dtype))
        if read and isinstance(given, Foreign):
            self._convert(given, own)
        elif read:
            upload(self.device, own.address, array)
            self._uploaded = True
        if written:
            self._results.append((given, own))
        return own.address

    def finish(self) -> None:
        for given, own in self._results:
            if isinstance(given, Foreign):
                call(cu.cuMemcpyDtoDAsync, given.address, own.address, own.nbytes, STREAM)
            else:
                download(self.device, own.address, given)
        if self._uploaded:
            call(cu.cuStreamSynchronize, STREAM)
        hold_producers(self.device, self._foreign)

    def _convert(self, given: Foreign, own: DeviceArray) -> None:
        launch = _conversion(self.backend, given.shape, given.strides, given.dtype, own.dtype)
        if launch is None or given.address % given.dtype.itemsize:
            raise DataError(f"cannot convert this device array of {given.dtype}; pass a contiguous one of {own.dtype}")
        commands.run(self.device, [launch], {"from": given.address, "to": own.address})


@functools.lru_cache(64)
def _conversion(
    backend: "CudaBackend", shape: tuple[int, ...], strides: tuple[int, ...] | None, source: Any, result: Any
) -> Launch | None:
    strides = strides or dense(shape)
    reach = sum(abs(stride) * size for stride, size in zip(strides, shape, strict=True))
    if source.name not in C_TYPES or reach >= 2**31:
        return None
    places = Ref("from", 0, 0, 1), strides, Ref("to", 0, 0, 1)
    return copy(Family(backend, source.name), shape, *places, result=result.name)
