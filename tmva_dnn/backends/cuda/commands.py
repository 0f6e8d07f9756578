"""What a step is made of: kernel launches and library calls, on memory whose addresses come only when they run."""

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import sources
from .arrays import DeviceArray
from .compiler import Modules, Unit
from .driver import STREAM, Device, cu, fail

THREADS = 256
Bases = Mapping[str, int]
Region = tuple[str, int, int]


@dataclass(frozen=True, slots=True)
class Ref:
    """A place in the buffer named `base`, inside the bytes from `start` to `end`. Adding moves it by elements.

    Without a base these are addresses. An operand of a product that has none is a constant.
    """

    base: str
    start: int
    end: int
    item: int
    moved: int = 0

    def __add__(self, elements: int) -> "Ref":
        return Ref(self.base, self.start, self.end, self.item, self.moved + elements * self.item)

    def stretch(self, first: int, end: int) -> "Ref":
        """Only these elements, so that commands that touch the others need not wait."""
        return Ref(self.base, self.offset + first * self.item, self.offset + end * self.item, self.item)

    @property
    def offset(self) -> int:
        return self.start + self.moved

    @property
    def region(self) -> Region:
        return self.base, self.start, self.end


def absolute(array: DeviceArray) -> Ref:
    return Ref("", array.address, array.address + array.nbytes, array.dtype.itemsize)


class Command(ABC):
    """`reads` and `writes` tell a graph which commands must wait for which. An `idle` one has nothing to do.

    `strand` is set by `side_by_side`.
    """

    reads: list[Region]
    writes: list[Region]
    idle = False
    strand: tuple[object, int] | None = None

    @abstractmethod
    def run(self, device: Device, bases: Bases, stream: Any) -> None: ...


@dataclass(frozen=True)
class Shape:
    """How a kernel is launched. `together` is "cluster" or "grid" if its blocks meet at barriers."""

    grid: tuple[int, ...]
    threads: int = THREADS
    shared_bytes: int = 0
    together: str | None = None


class Launch(Command):
    """Arguments go by the names in the kernel's source. Those that are left out are zero or null."""

    def __init__(self, unit: Unit, name: str, shape: Shape, arguments: Mapping[str, Any]) -> None:
        self.unit, self.name, self.shape = unit, name, shape
        self.reads, self.writes = [], []
        signature = sources.signature(unit.family, name)
        self._words = (ctypes.c_uint64 * (signature.nbytes // 8 + 1))()
        first = ctypes.addressof(self._words)
        self._parameters = (ctypes.c_uint64 * len(signature.starts))(*[first + start for start in signature.starts])
        self._address = ctypes.addressof(self._parameters)
        self._pointers: list[tuple[int, str, int]] = []
        self._ready: tuple[Any, Any] | None = None
        self._stream: Any = None
        self.idle, self._repeats = 0 in shape.grid, True
        for key, value in arguments.items():
            offset, code, length, written = signature.fields[key]
            values = value if length else (value,)
            assert len(values) <= (length or 1), key
            if code != "Q":
                struct.pack_into(f"{len(values)}{code}", self._words, offset, *values)
                continue
            for position, ref in enumerate(values):
                if ref is not None:
                    self._words[offset // 8 + position] = 0 if ref.base else ref.offset
                    self._pointers += [(offset // 8 + position, ref.base, ref.offset)] * bool(ref.base)
                    (self.writes if written else self.reads).append(ref.region)

    def once(self) -> "Launch":
        """Do nothing after the first run."""
        self._repeats = False
        return self

    def run(self, device: Device, bases: Bases, stream: Any) -> None:
        if self.idle:
            return
        if self._ready is None:
            self._ready = self._configuration(device), Modules.of(device).function(self.unit, self.name)
        configuration, function = self._ready
        words = self._words
        for index, base, offset in self._pointers:
            words[index] = bases[base] + offset
        if stream is not self._stream:
            configuration.hStream = self._stream = stream
        if status := cu.cuLaunchKernelEx(configuration, function, self._address, 0)[0]:
            fail(cu.cuLaunchKernelEx, status)
        self.idle = not self._repeats

    def _configuration(self, device: Device) -> Any:
        shape, configuration, attributes = self.shape, cu.CUlaunchConfig(), []

        def attribute(name: str) -> Any:
            attributes.append(cu.CUlaunchAttribute())
            attributes[-1].id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
            return attributes[-1].value

        if shape.together == "grid":
            attribute("COOPERATIVE").cooperative = 1
        elif shape.together == "cluster":
            cluster = attribute("CLUSTER_DIMENSION").clusterDim
            cluster.x, cluster.y, cluster.z = shape.grid[0], 1, 1
        elif device.capability >= (9, 0):
            attribute("PROGRAMMATIC_STREAM_SERIALIZATION").programmaticStreamSerializationAllowed = 1
        configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = (*shape.grid, 1, 1)[:3]
        configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = shape.threads, 1, 1
        configuration.sharedMemBytes = shape.shared_bytes
        configuration.attrs, configuration.numAttrs = attributes, len(attributes)
        return configuration


@dataclass
class LibraryCall(Command):
    """`function(stream, *arguments)`, with each Ref replaced by its address. Those in `written` are written.

    Calls into one `library` wait for each other, as they share its handle.
    """

    library: str
    function: Callable[..., None]
    arguments: Sequence[Any]
    written: Sequence[Ref | None] = field(default=())

    def __post_init__(self) -> None:
        self.reads = [argument.region for argument in self.arguments if isinstance(argument, Ref)]
        self.writes = [ref.region for ref in self.written if ref] + [(f"handle of {self.library}", 0, 1)]

    def run(self, device: Device, bases: Bases, stream: Any) -> None:
        self.function(
            stream,
            *[
                ctypes.c_void_p((bases[a.base] if a.base else 0) + a.offset) if isinstance(a, Ref) else a
                for a in self.arguments
            ],
        )


def side_by_side(*strands: Iterable[Command]) -> Iterator[Command]:
    """The commands of all strands. No strand touches an element that another writes, even in the same tensor.

    So the launches of one need not wait for those of another. Library calls still do, as they share their handles.
    """
    owner = object()
    for number, strand in enumerate(strands):
        for command in strand:
            if isinstance(command, Launch):
                command.strand = owner, number
            yield command


def compiled(device: Device, commands: Iterable[Command]) -> list[Command]:
    """The commands, with all their kernels compiled side by side."""
    commands = list(commands)
    Modules.of(device).load(command.unit for command in commands if isinstance(command, Launch))
    return commands


def run(device: Device, commands: Iterable[Command], bases: Bases) -> None:
    """Queue commands in order. The caller holds the device."""
    for command in commands:
        command.run(device, bases, STREAM)
