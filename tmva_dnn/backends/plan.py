"""A schedule with an implementation chosen for each step and all its memory booked."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Protocol

from ..errors import OptionError, UnsupportedError
from ..schedule import Booking, Memory, Schedule, Step
from .base import Kernel, Problem
from .explanation import Explanation, StepReport
from .options import LimitError, Options


class Planner(Protocol):
    """What a plan needs of a back end, which it hands on to the kernels."""

    name: ClassVar[str]
    kernels: Sequence[type[Kernel]]
    options: Options

    def describe(self) -> str: ...


class Plan:
    """`kernels[i]` runs `schedule.steps[i]`; a node's forward and backward steps share one kernel.

    `tensors` books the values between steps. The graph's arrays, inputs and outputs and the final gradients lie
    elsewhere, except those in `resident`, which are booked for the whole run. `bookings` adds the kernels' own.
    """

    def __init__(self, schedule: Schedule, capacity: int, backend: Planner, resident: Collection[str] = ()) -> None:
        self.schedule, self.capacity, self.backend = schedule, capacity, backend
        self.tensors = self._book_tensors(resident)
        self.bookings = list(self.tensors.values())
        self.kernels: list[Any] = [None] * len(schedule.steps)
        self._notes: dict[int, tuple[list[Booking], list[str]]] = {}
        backward = {id(step.node): index for index, step in enumerate(schedule.steps) if step.backward}
        too_large: list[tuple[float, str]] = []
        for index, step in enumerate(schedule.steps):
            try:
                if not step.backward:
                    self._implement(index, backward.get(id(step.node)))
            except LimitError as error:
                too_large.append((error.least, f"{step.node.name}: "))
            except OptionError as error:
                raise OptionError(f"{step.node.name}: {error}") from None
        if too_large:
            raise LimitError(backend.options.scratchpad_limit, *max(too_large))

    def explain(self, arena_bytes: int, threads: int = 1) -> Explanation:
        """A step's output bytes are what it hands to later steps through the arena."""
        reports = []
        for index, (bookings, declined) in self._notes.items():
            node, booked = self.schedule.steps[index].node, {"scratchpad": 0, "workspace": 0}
            for booking in bookings:
                booked[booking.kind] += booking.nbytes * (threads if booking.private else 1)
            outputs = sum(self.tensors[name].nbytes for name in node.outputs if name in self.tensors)
            what = node.name, type(node.op).__name__, self.kernels[index].name, node.fused
            reports.append(StepReport(*what, booked["scratchpad"], booked["workspace"], outputs, tuple(declined)))
        return Explanation(self.backend.describe(), reports, arena_bytes)

    def _implement(self, index: int, backward: int | None) -> None:
        steps = self.schedule.steps
        node = steps[index].node
        problem = self._problem(steps[index], None if backward is None else steps[backward])
        declined: list[str] = []
        for candidate in self.backend.kernels:
            if not isinstance(node.op, candidate.op) or not candidate.applies(problem, self.backend):
                continue
            reason = candidate.declines(problem, self.backend)
            if reason is None:
                break
            declined.append(f"{candidate.name} declined: {reason}")
        else:
            why = "; ".join(declined) or "it has no implementation"
            raise UnsupportedError(f"{node.name}: {self.backend.name} cannot run {type(node.op).__name__}: {why}")
        memory = Memory(node.name, index, backward, len(steps))
        kernel = candidate(problem, self.backend)
        kernel.book(memory)
        self.kernels[index] = self.kernels[index if backward is None else backward] = kernel
        self.bookings += memory.bookings
        self._notes[index] = memory.bookings, declined

    def _problem(self, step: Step, backward: Step | None) -> Problem:
        schedule, node = self.schedule, step.node
        inputs, outputs = (
            tuple(None if name is None else schedule.types[name] for name in names)
            for names in (node.inputs, node.outputs)
        )
        gradients = tuple(name is not None for name in backward.input_gradients) if backward else ()
        constants = tuple(map(schedule.graph.constant, node.inputs))
        return Problem(node.op, inputs, outputs, self.capacity, schedule.training, gradients, constants)

    def _book_tensors(self, resident: Collection[str]) -> dict[str, Booking]:
        schedule, graph = self.schedule, self.schedule.graph
        outside = {
            *graph.arrays,
            *graph.inputs,
            *graph.outputs,
            *schedule.gradients.values(),
            *schedule.output_gradients.values(),
        }
        lifetimes = dict.fromkeys(resident, (0, len(schedule.steps)))
        for index, step in enumerate(schedule.steps):
            for name in map(schedule.root, step.tensors):
                if name not in outside and name not in resident:
                    lifetimes[name] = lifetimes.get(name, (index,))[0], index
        return {
            name: Booking(
                name,
                schedule.types[name].nbytes(self.capacity),
                first,
                last,
                "workspace" if first < schedule.forward_count <= last else "scratchpad",
            )
            for name, (first, last) in lifetimes.items()
        }
