"""A plan laid into arenas, from which the commands for any number of events follow."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...graph import Graph
from ...schedule import Arena, Booking, Schedule
from ...schedule.memory import round_up
from ..explanation import Explanation
from ..plan import Plan
from .arrays import DeviceArray, download, upload
from .commands import Bases, Command, Ref
from .driver import Device
from .handovers import hand_over
from .kernels.base import MOST_ELEMENTS, Operands

if TYPE_CHECKING:
    from .backend import CudaBackend

ALIGNMENT = 256
STATE = Ref("state", 0, 12, 4)
_ROOMY_BYTES = 1 << 28


class Constants:
    """The arrays of a graph that never change, in one buffer on the device."""

    def __init__(self, device: Device, graph: Graph) -> None:
        arrays = {name: values for name, values in graph.arrays.items() if name not in graph.roles}
        self._buffer = DeviceArray(device, (sum(round_up(values.nbytes, ALIGNMENT) for values in arrays.values()),))
        self.refs: dict[str, Ref] = {}
        address = self._buffer.address
        for name, values in arrays.items():
            upload(device, address, values)
            self.refs[name] = Ref("", address, address + values.nbytes, values.itemsize)
            address += round_up(values.nbytes, ALIGNMENT)


class Program:
    """Tensors lie in the "scratchpad" or the "workspace", at the `fixed` places, or else in a buffer of their own name.

    With `apart` the two arenas are separate. With `roomy` memory is not reused while that costs little, so that more
    of a graph's branches can run side by side.
    """

    def __init__(
        self,
        schedule: Schedule,
        capacity: int,
        backend: "CudaBackend",
        fixed: Mapping[str, Ref],
        resident: Collection[str] = (),
        *,
        apart: bool = False,
        roomy: bool = False,
    ) -> None:
        self.schedule, self.capacity, self.device, self.fixed = schedule, capacity, backend.device, fixed
        with self.device:
            self.plan = Plan(schedule, capacity, backend, resident)
        bookings = self.plan.bookings
        life: dict[str, Any] = (
            {"first": 0, "last": 0} if roomy and sum(b.nbytes for b in bookings) < _ROOMY_BYTES else {}
        )
        placed = {booking: dataclasses.replace(booking, alignment=ALIGNMENT, **life) for booking in bookings}
        homes = {booking: booking.kind if apart else "scratchpad" for booking in bookings}
        self.arenas = {
            name: Arena(
                (placed[booking] for booking in bookings if homes[booking] == name), debug=backend.options.debug
            )
            for name in ("scratchpad", "workspace")
        }
        self._places = {booking: (home, self.arenas[home].offsets[placed[booking]]) for booking, home in homes.items()}
        hand_over(self)

    @property
    def nbytes(self) -> int:
        return sum(arena.nbytes for arena in self.arenas.values())

    def explain(self) -> Explanation:
        return self.plan.explain(self.nbytes)

    def at(self, booking: Booking, item: int) -> Ref:
        home, offset = self._places[booking]
        return Ref(home, offset, offset + booking.nbytes, item)

    def tensor(self, name: str) -> Ref:
        tensor, root = self.schedule.types[name], self.schedule.root(name)
        item = np.dtype(tensor.dtype).itemsize
        if root in self.plan.tensors:
            return self.at(self.plan.tensors[root], item)
        return self.fixed.get(root) or Ref(outside(root), 0, tensor.nbytes(self.capacity), item)

    def commands(self, events: int, part: slice = slice(None), batch: int = 0, state: Ref = STATE) -> list[Command]:
        """Some of the steps. `batch` is the size of a full batch."""
        commands: list[Command] = []
        for step, kernel in zip(self.schedule.steps[part], self.plan.kernels[part], strict=True):
            if kernel.handed_over:
                continue
            names = step.node.inputs, step.node.outputs, step.output_gradients, step.input_gradients
            x, y, dy, dx = ([name and self.tensor(name) for name in group] for group in names)
            operands = Operands(events, batch, x, y, dy, dx, state, self.at)
            commands += kernel.backward(operands) if step.backward else kernel.forward(operands)
        return commands

    def poison(self, bases: Bases, *names: str) -> None:
        """In debug mode fill arenas with NaN, so that reading what was never written shows in the result."""
        for name in names:
            if (arena := self.arenas[name]).debug:
                arena.poison(pattern := np.empty(arena.nbytes, np.uint8))
                upload(self.device, bases[name], pattern)

    def check(self, bases: Bases) -> None:
        """In debug mode verify the guards between bookings."""
        for name, arena in self.arenas.items():
            if arena.debug and arena.nbytes:
                arena.check(download(self.device, bases[name], np.empty(arena.nbytes, np.uint8)))


def outside(name: str) -> str:
    """The base of a caller's tensor. The prefix keeps its name apart from those of our own buffers."""
    return f"tensor {name}"


def most_events(device: Device, probe: Program, share: int, limit: int) -> int:
    """A power of two of events for which a program like `probe` takes at most a `share`-th of the memory."""
    tensors = [tensor for tensor in probe.schedule.types.values() if tensor.per_event]
    per_event = probe.nbytes // probe.capacity + max((tensor.nbytes(1) for tensor in tensors), default=0) + 1
    booked = (booking.nbytes // 4 // probe.capacity for booking in probe.plan.bookings)
    widest = max([*booked, *(tensor.count(1) for tensor in tensors), 1])
    fitting = min(device.total_bytes // share // per_event, MOST_ELEMENTS // widest, limit)
    return max(probe.capacity, 1 << max(fitting.bit_length() - 1, 0))
