"""Binds a plan to memory, and turns its steps into the command lists that the runtime runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...graph import Tensor
from ...records import Array
from ...schedule import Booking, Schedule
from ...schedule.memory import allocate
from ..explanation import Explanation
from ..plan import Plan
from . import instruction_sets
from .kernels.base import Command, Fields, Operands, Target, address
from .kernels.conv_tiles import safe_sides
from .placement import MOST_EVENT_SIZES, Arenas

_OPERANDS = 6  # lists of references are padded with absent ones to at least this length


class Compiled:
    """A schedule for up to `capacity` events at a time, on `target.threads` threads that run it together.

    Each call brings the tensors named in `external`, in that order. `fixed` gives other tensors their arrays for good.
    """

    def __init__(
        self,
        schedule: Schedule,
        capacity: int,
        target: Target,
        external: Sequence[str],
        *,
        fixed: Mapping[str, Array] | None = None,
        resident: Collection[str] = (),
        apart: bool = False,
    ) -> None:
        self.schedule, self.capacity, self.target, self.external = schedule, capacity, target, external
        self.runtime = runtime = instruction_sets.runtime()
        if len(external) > (most := runtime.MOST_TENSORS - MOST_EVENT_SIZES):
            raise UnsupportedError(f"cpu takes at most {most} inputs and outputs")
        self.plan = Plan(schedule, capacity, replace(target, tile_sides=safe_sides(schedule.graph)), resident)
        joint = [
            i for i, kernel in enumerate(self.plan.kernels) if kernel.together or not kernel.problem.output.per_event
        ]
        self.arenas = Arenas(self.plan, joint, target.threads, apart=apart, debug=target.options.debug)
        self._arrays = {**schedule.graph.arrays, **(fixed or {})}
        self._bases = {name: runtime.FIRST_TENSOR + index for index, name in enumerate(external)}
        self._event_sizes = sorted(set(self.arenas.event_bytes.values()))
        self.unsummed: dict[str, Fields] = {}

    @property
    def barrier(self) -> Command:
        command: Command = self.runtime.BARRIER
        return command

    def base(self, name: str) -> int:
        """The reference of an external tensor."""
        return int(self._bases[name] << self.runtime.REF_SHIFT)

    def at(self, booking: Booking | None) -> int:
        if booking is None:
            return 0
        arena, offset = self.arenas.find(booking)
        runtime, arenas = self.runtime, self.arenas
        base = {arenas.private: runtime.PRIVATE, arenas.workspace: runtime.WORKSPACE}.get(arena, runtime.SCRATCHPAD)
        if booking in arenas.event_bytes:
            base = runtime.FIRST_TENSOR + len(self.external) + self._event_sizes.index(arenas.event_bytes[booking])
        return int(base << runtime.REF_SHIFT) + offset

    def copies(self, booking: Booking) -> tuple[int, int]:
        """The reference of the first thread's copy, and the bytes from one to the next, or 0 if there is only one."""
        if not booking.private:
            return self.at(booking), 0
        offset, stride = self.arenas.across(booking)
        return int(self.runtime.SCRATCHPAD << self.runtime.REF_SHIFT) + offset, stride

    def tensor(self, name: str | None) -> int:
        if name is None:
            return 0
        root = self.schedule.root(name)
        if root in self.plan.tensors:
            return self.at(self.plan.tensors[root])
        return self.base(root) if root in self._bases else address(self._arrays[root])

    def commands(self, first: int = 0, end: int | None = None) -> list[Command]:
        """The commands of some steps. The threads' copies of final gradients are left to the caller, in `unsummed`."""
        commands: list[Command] = []
        final = set(self.schedule.gradients.values())
        for index in range(len(self.schedule.steps))[first:end]:
            step, kernel = self.schedule.steps[index], self.plan.kernels[index]
            names = (step.node.inputs, step.node.outputs, step.output_gradients, step.input_gradients)
            inputs, outputs, arriving, leaving = ([*map(self.tensor, group), *[0] * _OPERANDS] for group in names)
            operands = Operands(inputs, outputs, arriving, leaving, self.at, self.copies, step, self._named)
            commands += [self.barrier] * (index in self.arenas.barriers)
            commands += kernel.backward(operands) if step.backward else kernel.forward(operands)
            for position, partials in kernel.partials.items() if step.backward else ():
                name = str(step.input_gradients[position])
                gradient = {
                    "partial": kernel.partial(operands, position),
                    "copies": partials.copies,
                    "count": partials.size,
                }
                if name in final:
                    self.unsummed[name] = gradient
                else:
                    commands += [self.barrier, self.total(name, gradient), self.barrier]
        return commands

    def total(self, name: str, gradient: Fields, **changes: Any) -> Command:
        """The command that adds up the threads' copies of a gradient."""
        native = instruction_sets.kernels(self.target.instruction_set, self.schedule.types[name].dtype)
        fields = {"gradient": gradient, "target": self.tensor(name), "over_chunks": False, "squares": 0, "first": False}
        command: Command = native.total(fields | changes)
        return command

    def program(
        self, commands: list[Command], event_bytes: Mapping[str, int] | None = None, *, chunk_workspace: bool = False
    ) -> Any:
        """External tensors move on by their size per event from chunk to chunk; `event_bytes` gives it for others."""
        arenas, types, solo = self.arenas, self.schedule.types, self.target.threads == 1
        sizes = {name: types[name].nbytes(1) for name in self.external if name in types and types[name].per_event}
        sizes |= event_bytes or {}
        private = arenas.scratchpad_bytes if solo else arenas.private_stride
        strides = [
            (0, 0, 0, 0),
            (0, 0, private, 0),
            (0, 0, arenas.scratchpad_bytes * solo, 0),
            (0, arenas.workspace.nbytes * chunk_workspace, 0, 0),
            *((sizes.get(name, 0), 0, 0, 0) for name in self.external),
            *((0, 0, private, size) for size in self._event_sizes),
        ]
        needed = [command for command in commands if command is not self.barrier or not solo]
        return self.runtime.Program(needed, strides, self.target.threads)

    def shortcut(
        self, program: Any, arenas: Any, events: range, thread_events: int, callers: int, *, backward: bool = False
    ) -> Any:
        """Runs a program without Python or a workspace, from the first external tensors to those after them."""
        schedule, graph = self.schedule, self.schedule.graph
        before = [*graph.inputs, *graph.outputs, *schedule.output_gradients.values()]
        inputs, outputs = (
            tuple(np.empty(schedule.types[name].sized(0), schedule.types[name].dtype) for name in names)
            for names in ((before, schedule.gradients) if backward else (graph.inputs, graph.outputs))
        )
        sharing, offset = (self.capacity, thread_events, callers), self.arenas.shared.nbytes
        return self.runtime.Shortcut(self, program, arenas, inputs, outputs, events, sharing, offset)

    def allocate(self, callers: int = 1) -> Array:
        """A scratchpad for a team, or for so many threads that each run a one-thread program."""
        return allocate(callers * self.arenas.scratchpad_bytes, zeroed=False)

    def bases(self, scratchpad: Array, tensors: Sequence[Any], workspace: Array | None = None) -> list[Any]:
        return [scratchpad[self.arenas.shared.nbytes :], scratchpad, workspace, *tensors]

    def guarded(self, scratchpad: Array, callers: int = 1) -> AbstractContextManager[None]:
        """In debug mode, poison the scratchpad before a run and check its guards afterwards."""
        return self._guarding(scratchpad, callers) if self.target.options.debug else nullcontext()

    @contextmanager
    def _guarding(self, scratchpad: Array, callers: int) -> Iterator[None]:
        starts = [caller * self.arenas.scratchpad_bytes for caller in range(callers)]
        parts = [part for start in starts for part in self.arenas.parts(scratchpad[start:])]
        for arena, buffer in parts:
            arena.poison(buffer)
        yield
        for arena, buffer in parts:
            arena.check(buffer)

    def explain(self) -> Explanation:
        return self.plan.explain(self.arenas.scratchpad_bytes + self.arenas.workspace.nbytes, self.target.threads)

    def _named(self, name: str) -> tuple[int, Tensor]:
        return self.tensor(name), self.schedule.types[name]
