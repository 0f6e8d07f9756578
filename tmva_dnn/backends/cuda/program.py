"""A plan laid into arenas, from which the commands for any number of events follow."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...graph import Graph, ops
from ...schedule import Arena, Booking, Schedule, Step
from ...schedule.memory import round_up
from ..explanation import Explanation
from ..plan import Plan
from .arrays import DeviceArray, download, upload
from .commands import Bases, Command, Ref
from .driver import Device
from .kernels.base import MOST_ELEMENTS, Operands
from .kernels.conv import Conv
from .kernels.conv_methods import PASSES
from .kernels.narrow import Judgement, NarrowDense
from .kernels.norm import BatchNorm
from .kernels.pointwise import Loss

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
        self._hand_over_slopes()
        self._hand_over_sums()
        self._hand_over_loss()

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

    def _hand_over_slopes(self) -> None:
        """Let a layer's only reader apply the slope of its fused activation, which saves a pass over the gradient."""
        schedule = self.schedule
        backward = [pair for pair in zip(schedule.steps, self.plan.kernels, strict=True) if pair[0].backward]
        givers = {step.input_gradients[0]: (step, kernel) for step, kernel in backward if kernel.can_slope}
        for step, kernel in backward:
            op, arriving = step.node.op, step.output_gradients[0]
            if isinstance(op, ops.Affine) and op.activation.kind in ("relu", "sigmoid", "tanh") and arriving:
                reader, giver = givers.get(schedule.root(arriving), (None, None))
                if reader and giver and self._reads(reader, step):
                    giver.slope, kernel.sloped = op.activation, True

    def _hand_over_sums(self) -> None:
        """Let the convolutions around a batch norm take its sums as they write, which saves a pass each way."""
        schedule, pairs = self.schedule, list(zip(self.schedule.steps, self.plan.kernels, strict=True))
        convolutions = [(step, kernel.methods) for step, kernel in pairs if isinstance(kernel, Conv)]
        writers = {step.node.output: methods[PASSES[0]] for step, methods in convolutions}
        givers = {
            (step.node.inputs[0], step.input_gradients[0]): methods.get(PASSES[1])
            for step, methods in convolutions
            if step.backward
        }
        for step, norm in pairs:
            if not (isinstance(norm, BatchNorm) and norm.takes_parts and norm.saved):
                continue
            x, arriving = str(step.node.inputs[0]), step.backward and schedule.root(str(step.output_gradients[0]))
            if not step.backward and x in writers:
                norm.moments = writers[x].leave_sums({})
            elif arriving and (giver := givers.get((step.node.output, arriving))):
                operands = {"sloped": self.tensor(x), "saved": self.at(norm.saved, norm.family.item)}
                norm.gradient_parts = giver.leave_sums(operands)

    def _hand_over_loss(self) -> None:
        """Let a narrow last layer compute the loss between its two passes, which makes one launch of three."""
        count, steps, kernels = self.schedule.forward_count, self.schedule.steps, self.plan.kernels
        if not 0 < count < len(steps):
            return
        (loss, layer), (judge, kernel) = steps[count - 1 : count + 1], kernels[count - 1 : count + 1]
        if not (isinstance(judge, Loss) and isinstance(kernel, NarrowDense) and layer.backward):
            return
        (z, *given), (losses, dz) = loss.node.inputs, loss.node.outputs
        plain = kernel.problem.op.activation == ops.IDENTITY and len(self.schedule.graph.readers()[str(z)]) == 1
        if plain and losses and z == layer.node.output and self.schedule.root(str(layer.output_gradients[0])) == dz:
            tensors = (self.tensor(str(name)) for name in (*given, losses))
            kernel.judgement, judge.handed_over = Judgement(judge.problem.op.kind, *tensors), True

    def _reads(self, reader: Step, step: Step) -> bool:
        return self.schedule.root(str(reader.node.inputs[0])) == step.node.output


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
