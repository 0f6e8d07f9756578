"""Where a trainer's events come from: a sample that stays on the device, or one that streams from the host."""

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...records import Array
from ...schedule.memory import round_up
from .arrays import DeviceArray
from .driver import STREAM, Device, call, cu

_BUFFER_BYTES = 1 << 25


class Portion(NamedTuple):
    """Whole batches, but for the last: the address of each column on the device, and the rows to take from there."""

    addresses: list[int]
    order: Array


class Resident:
    """Batches are gathered on the device, so only row numbers travel."""

    def __init__(self, device: Device, columns: Sequence[Array]) -> None:
        self.columns = [DeviceArray.of(device, column) for column in columns]

    def portions(self, order: Array, batch: int, most_steps: int) -> Iterator[Portion]:
        for first in range(0, len(order), most_steps * batch):
            yield Portion([column.address for column in self.columns], order[first : first + most_steps * batch])


class _Buffer:
    """Pinned memory, its twin on the device, and events that tell when each may be filled again."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.twin = DeviceArray(device, (nbytes,))
        self.address = int(call(cu.cuMemHostAlloc, nbytes, 0))
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(self.address))
        self.copied, self.used = (call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING) for _ in range(2))
        call(cu.cuEventRecord, self.used, STREAM)
        weakref.finalize(self, device.release, _destroy, self.address, self.copied, self.used).atexit = False


def _destroy(address: int, *events: Any) -> None:
    for event in events:
        cu.cuEventSynchronize(event)
        cu.cuEventDestroy(event)
    cu.cuMemFreeHost(address)


class Streamed:
    """The host gathers a portion into one pinned buffer, and a second stream copies it, while the other is in use."""

    def __init__(self, device: Device, columns: Sequence[Array]) -> None:
        self.device, self.columns = device, columns
        self._buffers: list[_Buffer] = []

    def portions(self, order: Array, batch: int, most_steps: int) -> Iterator[Portion]:
        """The caller holds the device, and queues all work on a portion before it asks for the next."""
        widths = [column[0].nbytes for column in self.columns]
        rows = batch * max(1, min(most_steps, _BUFFER_BYTES // (sum(widths) * batch), -(-len(order) // batch // 4)))
        *starts, nbytes = np.cumsum([0, *(round_up(rows * width, 256) for width in widths)]).tolist()
        if not self._buffers or len(self._buffers[0].bytes) < nbytes:
            self._buffers = [_Buffer(self.device, nbytes) for _ in range(2)]
        copier = self.device.stream("copies")
        for first in range(0, len(order), rows):
            self._buffers.reverse()
            buffer, chosen = self._buffers[0], order[first : first + rows]
            call(cu.cuEventSynchronize, buffer.copied)
            for column, start in zip(self.columns, starts, strict=True):
                into = np.ndarray((len(chosen), *column.shape[1:]), column.dtype, buffer.bytes, start)
                np.take(column, chosen, 0, into, "clip")
            call(cu.cuStreamWaitEvent, copier, buffer.used, 0)
            call(cu.cuMemcpyHtoDAsync, buffer.twin.address, buffer.address, nbytes, copier)
            call(cu.cuEventRecord, buffer.copied, copier)
            call(cu.cuStreamWaitEvent, STREAM, buffer.copied, 0)
            try:
                yield Portion([buffer.twin.address + start for start in starts], np.arange(len(chosen)))
            finally:
                call(cu.cuEventRecord, buffer.used, STREAM)


def load(device: Device, columns: Sequence[Array], limit: int | None) -> Resident | Streamed:
    """By default a sample may take half of the memory that is free."""
    nbytes = sum(column.nbytes for column in columns)
    if limit is None:
        limit = nbytes if nbytes < _BUFFER_BYTES else device.free_bytes() // 2
    return (Resident if nbytes <= limit else Streamed)(device, columns)
