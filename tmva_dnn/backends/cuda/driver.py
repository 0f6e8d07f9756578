"""The CUDA driver: checked calls, and for each device its primary context and its memory.

All work goes to the legacy default stream, under the device's lock. So it is ordered with what PyTorch and CuPy queue
by default, and memory can be reused as soon as its last user has been queued.
"""

import collections
import contextlib
import os
import threading
import types
from collections.abc import Callable
from typing import Any, NoReturn

from ...errors import ArchitectureError, OptionError, require
from ...schedule.memory import round_up

cu: Any = require("cuda.bindings.driver", "cuda")

STREAM = 1
"""The legacy default stream, as both the driver and `__cuda_array_interface__` number it."""

_SPARE_BYTES, _SMALL_BYTES = 1 << 28, 1 << 20
_OLDEST = (7, 5)
_devices: dict[int, "Device"] = {}
_opening = threading.Lock()
_process = types.SimpleNamespace(started=False, forked=False)
os.register_at_fork(after_in_child=lambda: setattr(_process, "forked", _process.started))


class DeviceMemoryError(ArchitectureError, MemoryError):
    """The GPU has too little free memory."""


def call(function: Any, *arguments: Any) -> Any:
    """Call the driver and return its first result. A failure becomes an exception that names the call."""
    results = function(*arguments)
    if results[0]:
        fail(function, results[0])
    return results[1] if len(results) > 1 else None


def fail(function: Any, status: Any) -> NoReturn:
    """The calls that every prediction makes test their status themselves, which is quicker."""
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise DeviceMemoryError(f"the GPU is out of memory in {function.__name__}; free some, or choose another device")
    raise ArchitectureError(f"{function.__name__} failed with {status.name}")


def device_count() -> int:
    """Start the driver, which makes no context yet."""
    if _process.forked:
        _refuse_fork()
    try:
        (status,) = cu.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise ArchitectureError(f"no NVIDIA driver was found ({error}); install one for CUDA 13") from None
    if status:
        raise ArchitectureError(
            f"the NVIDIA driver offers no GPU ({status.name}); check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "and that this process is not a fork of one that used CUDA"
        )
    _process.started = True
    return int(call(cu.cuDeviceGetCount))


def open_device(number: int) -> "Device":
    count = device_count()
    with _opening:
        if number >= count:
            raise OptionError(f"device must be below {count}, the number of GPUs, not {number}")
        if number not in _devices:
            _devices[number] = Device(number)
        return _devices[number]


def _refuse_fork() -> NoReturn:
    raise ArchitectureError(
        "CUDA cannot be used in a fork of a process that has used it; start workers with multiprocessing's "
        '"spawn" method, or move the model with to("cpu")'
    )


class Device:
    """`with device:` takes its lock and makes its context current, and leaves the thread's own context as it was."""

    def __init__(self, number: int) -> None:
        self.number, self._handle = number, call(cu.cuDeviceGet, number)
        self.name = call(cu.cuDeviceGetName, 128, self._handle).split(b"\0")[0].decode()
        self.capability = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        if self.capability < _OLDEST:
            raise ArchitectureError(f"the {self.name} is too old: compute capability 7.5 or newer is needed")
        self.processors = self._attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.cooperative = bool(self._attribute("COOPERATIVE_LAUNCH"))
        self.total_bytes = int(call(cu.cuDeviceTotalMem, self._handle))
        self.held_bytes = 0
        self._context: Any = None
        self._lock, self._depth = threading.RLock(), 0
        self._spare: dict[int, list[int]] = collections.defaultdict(list)
        self._spare_bytes = 0
        self._returned: list[tuple[int, int]] = []
        self._chores: collections.deque[tuple[Callable[..., Any], tuple[Any, ...]]] = collections.deque()
        self._kept: dict[Any, Any] = {}

    def __enter__(self) -> None:
        if _process.forked:
            _refuse_fork()
        self._lock.acquire()
        self._depth += 1
        if self._depth == 1:
            try:
                if self._context is None:
                    self._context = call(cu.cuDevicePrimaryCtxRetain, self._handle)
                if status := cu.cuCtxPushCurrent(self._context)[0]:
                    fail(cu.cuCtxPushCurrent, status)
            except BaseException:
                self._depth = 0
                self._lock.release()
                raise

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        try:
            if self._depth == 1 and (self._chores or self._returned):
                self._do_chores()
        finally:
            if self._depth == 1:
                cu.cuCtxPopCurrent()
            self._depth -= 1
            self._lock.release()

    def kept(self, key: Any, make: Callable[[], Any]) -> Any:
        """What lasts as long as the context: loaded kernels, library handles, streams."""
        with self:
            if key not in self._kept:
                self._kept[key] = make()
            return self._kept[key]

    def stream(self, purpose: object) -> Any:
        """A stream that is not ordered with the default one."""
        flags = cu.CUstream_flags.CU_STREAM_NON_BLOCKING
        return self.kept(("stream", purpose), lambda: call(cu.cuStreamCreate, flags))

    def order(self, first: Any, then: Any) -> None:
        """Make one stream wait for what has been queued on another so far."""
        event = self.kept("event", lambda: call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        call(cu.cuEventRecord, event, first)
        call(cu.cuStreamWaitEvent, then, event, 0)

    def release(self, function: Callable[..., Any], *arguments: Any) -> None:
        """For finalisers, which may run at any moment: make a call once this device is not in the middle of work."""
        self._chores.append((function, arguments))
        if not _process.forked and self._lock.acquire(blocking=False):
            try:
                if not self._depth:
                    with self:
                        pass
            finally:
                self._lock.release()

    def free_bytes(self) -> int:
        with self:
            self._do_chores()
            return int(call(cu.cuMemGetInfo)) + self._spare_bytes

    def take(self, nbytes: int) -> int:
        """The address of `nbytes` of memory, which goes back through `give_back`."""
        try:  # In a loop the latest piece fits, and popping it needs no lock.
            address, size = self._returned.pop()
            if size == nbytes:
                return address
            self._returned.append((address, size))
        except IndexError:
            pass
        nbytes = round_up(nbytes or 1, 256)
        with self:
            self._do_chores()
            if spare := self._spare.get(nbytes):
                self._spare_bytes -= nbytes
                return spare.pop()
            try:
                return self._allocate(nbytes)
            except DeviceMemoryError:
                self.trim()
            try:
                return self._allocate(nbytes)
            except DeviceMemoryError:
                raise DeviceMemoryError(
                    f"the {self.name} is out of memory: it takes {nbytes:,} bytes, and {self.free_bytes():,} are "
                    "free. Lower batch_size, scratchpad_limit or data_limit, free other arrays, or change the device"
                ) from None

    def give_back(self, address: int, nbytes: int) -> None:
        if nbytes > _SMALL_BYTES:
            self.release(self._keep_spare, address, nbytes)
        else:
            self._returned.append((address, nbytes))

    def trim(self) -> None:
        """Hand the driver the memory that was kept for reuse."""
        with self:
            self._do_chores()
            self._free_spare()

    def _allocate(self, nbytes: int) -> int:
        address = int(call(cu.cuMemAlloc, nbytes))
        self.held_bytes += nbytes
        return address

    def _keep_spare(self, address: int, nbytes: int) -> None:
        nbytes = round_up(nbytes or 1, 256)
        self._spare[nbytes].append(address)
        self._spare_bytes += nbytes
        if self._spare_bytes > _SPARE_BYTES:
            self._free_spare()

    def _free_spare(self) -> None:
        cu.cuStreamSynchronize(STREAM)
        while self._spare:
            nbytes, addresses = self._spare.popitem()
            for address in addresses:
                cu.cuMemFree(address)
                self.held_bytes -= nbytes
        self._spare_bytes = 0

    def _do_chores(self) -> None:
        while self._chores:
            function, arguments = self._chores.popleft()
            function(*arguments)
        with contextlib.suppress(IndexError):
            while True:
                self._keep_spare(*self._returned.pop())

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(cu.cuDeviceGetAttribute, attribute, self._handle))
