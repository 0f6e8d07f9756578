"""Training with the parameters, the optimiser's state and, if they fit, the events on the device."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...records import Array
from ...schedule import Schedule, Update
from ..base import Objective, Trainer
from ..explanation import Explanation
from . import commands, feeding, sources
from .arrays import DeviceArray, upload
from .commands import THREADS, Command, Ref, Shape
from .kernels.base import Family
from .program import Constants, Program, most_events
from .resident import ResidentTraining, lay_out
from .stepping import Control, Stepper

if TYPE_CHECKING:
    from .backend import CudaBackend

_JUDGED_EVENTS = 4096
_MEMORY_SHARE = 32
_LARGE_ARRAY = 1 << 16
_NO_PACES = np.empty((0, 3))


class GpuTrainer(Trainer):
    """The host waits for the device once in each call, to fetch the sum of the losses."""

    leaves_host_idle = True

    def __init__(self, objective: Objective, backend: "CudaBackend") -> None:
        super().__init__(objective, backend)
        self.backend, self.device, parameters = backend, backend.device, self.parameters
        self.family, item = Family(backend, parameters.dtype), np.dtype(parameters.dtype).itemsize
        self.buffers = {"flat": DeviceArray.of(self.device, parameters.flatten(objective.graph.arrays))}
        for name in ("gradients", "first", "second"):
            self.buffers[name] = DeviceArray(self.device, (parameters.trained,), parameters.dtype).fill()
        self.buffers["sums"] = DeviceArray(self.device, (THREADS,), np.float64)
        self.refs = {name: Ref(name, 0, buffer.nbytes, item) for name, buffer in self.buffers.items()}
        self.bases = {name: buffer.address for name, buffer in self.buffers.items()}

        def place(base: str, name: str) -> Ref:
            start = parameters.offsets[name] * item
            return Ref(base, start, start + parameters.types[name].nbytes(1), item)

        self.fixed = {name: place("flat", name) for name in parameters.offsets}
        self.fixed |= {gradient: place("gradients", name) for name, gradient in self.training.gradients.items()}
        self.control = Control(self.device, len(objective.graph.inputs), objective.batch)
        self.constants = {
            schedule: Constants(self.device, schedule.graph) for schedule in (self.training, self.validation)
        }
        self.program = self._program(self.training, objective.batch)
        self.layout = lay_out(self.training, objective, self.family)
        self.resident = None
        if not isinstance(self.layout, str):
            self.resident = ResidentTraining(self.layout, objective, self.family, self.fixed)
        self.closing = functools.partial(
            _update, self.family, objective.update, parameters, self.refs | self.control.refs
        )

    def load(self, columns: Sequence[Any]) -> Any:
        return feeding.load(self.device, columns, self.backend.options.data_limit)

    def train(self, sample: Any, order: Array, rates: Array) -> float:
        objective, control, first = self.objective, self.control, self.steps
        paces = _paces(objective.update, rates, first)
        with self.device:
            control.totals.fill()
            for portion in sample.portions(order, objective.batch, control.most_steps):
                rows = len(portion.order)
                steps = -(-rows // objective.batch)
                control.write(
                    portion, objective.seed, objective.first_step + self.steps, paces[self.steps - first :][:steps]
                )
                if self.resident:
                    self.resident.run(rows, self.refs | control.refs, self.bases | control.bases)
                    self._count(steps)
                else:
                    self._learner.run(rows, self._count)
            return _total(control.totals)

    def evaluate(self, sample: Any, order: Array) -> float:
        return self._without_update(self._judge, sample, order)

    def gradient(self, sample: Any, rows: Array) -> tuple[float, Array]:
        return self._without_update(self._differentiator, sample, rows), self.buffers["gradients"].get()

    def update(self, gradient: Array, rate: float) -> None:
        control, nothing = self.control, feeding.Portion([0] * len(self.objective.graph.inputs), np.empty(0, np.int64))
        with self.device:
            control.write(nothing, 0, 0, _paces(self.objective.update, np.array([rate]), self.steps))
            upload(self.device, self.bases["gradients"], gradient.astype(self.parameters.dtype))
            commands.run(self.device, self.closing(control.refs["states"]), self.bases | control.bases)
            self.steps += 1

    def read(self) -> Array:
        return self.buffers["flat"].get()

    def checksum(self) -> float:
        with self.device:
            commands.run(self.device, [self._summation], self.bases)
            return _total(self.buffers["sums"])

    def state(self) -> list[Array]:
        return [self.buffers[name].get() for name in ("flat", "first", "second")]

    def restore(self, state: Sequence[Array], steps: int) -> None:
        for name, values in zip(("flat", "first", "second"), state, strict=True):
            buffer = self.buffers[name]
            upload(self.device, buffer.address, values.astype(buffer.dtype).reshape(buffer.shape))
        self.steps = steps

    def explain(self) -> Explanation:
        plan = self.program.explain()
        if self.resident:
            steps = [step._replace(implementation=self.resident.name, declined=()) for step in plan.steps]
            steps = [step._replace(scratchpad_bytes=0, workspace_bytes=0, output_bytes=0) for step in steps]
            return Explanation(plan.architecture, steps, self.resident.exchange.nbytes)
        *others, last = plan.steps
        note = f"{ResidentTraining.name} declined: {self.layout}"
        return Explanation(
            plan.architecture, [*others, last._replace(declined=(*last.declined, note))], plan.arena_bytes
        )

    @functools.cached_property
    def _summation(self) -> Command:
        operands = {"values": self.refs["flat"], "sums": self.refs["sums"], "count": len(self.buffers["flat"])}
        return self.family.launch("update", "sum_powers", Shape((THREADS,)), power=1, **operands)

    @functools.cached_property
    def _learner(self) -> Stepper:
        return self._stepper(self.program, self.control, self.closing)

    @functools.cached_property
    def _differentiator(self) -> Stepper:
        return self._stepper(self.program, self.control)

    @functools.cached_property
    def _judge(self) -> Stepper:
        capacity = most_events(self.device, self._program(self.validation, 16), _MEMORY_SHARE, _JUDGED_EVENTS)
        control = Control(self.device, len(self.objective.graph.inputs), capacity)
        return self._stepper(self._program(self.validation, capacity), control)

    def _program(self, schedule: Schedule, capacity: int) -> Program:
        graph, fixed = schedule.graph, self.fixed | self.constants[schedule].refs
        return Program(schedule, capacity, self.backend, fixed, graph.inputs + graph.outputs, roomy=schedule.training)

    def _stepper(self, program: Program, control: Control, *closing: Any) -> Stepper:
        return Stepper(program, self.family, control, self.bases, *closing)

    def _without_update(self, stepper: Stepper, sample: Any, order: Array) -> float:
        objective, control = self.objective, stepper.control
        with self.device:
            control.totals.fill()
            for portion in sample.portions(order, stepper.program.capacity, control.most_steps):
                control.write(portion, objective.seed, objective.first_step + self.steps, _NO_PACES)
                stepper.run(len(portion.order))
            return _total(control.totals)

    def _count(self, steps: int) -> None:
        self.steps += steps


def _total(sums: DeviceArray) -> float:
    with np.errstate(all="ignore"):
        return float(sums.get().sum())


def _paces(update: Update, rates: Array, taken: int) -> Array:
    """For each step its rate and Adam's two corrections."""
    paces = np.ones((len(rates), 3))
    paces[:, 0] = rates
    if update.rule == "adam":
        paces[:, 1:] /= 1 - np.array([update.momentum, update.decay]) ** (taken + 1.0 + np.arange(len(rates)))[:, None]
    return paces


def _update(family: Family, update: Update, parameters: Any, refs: dict[str, Ref], state: Ref) -> list[Command]:
    """A large array has a launch of its own, which runs beside the backward pass of the layers in front of it."""
    count = parameters.trained
    blocks = min(-(-count // (4 * THREADS)), THREADS)
    arguments = dataclasses.asdict(update) | {"rule": sources.member("update", "Rule", update.rule)}
    arguments |= {"squares": refs["sums"], "square_count": blocks, "paces": refs["paces"], "state": state}
    squares = {"values": refs["gradients"], "sums": refs["sums"], "count": count, "power": 2}
    launches: list[Command] = []
    if update.clip_norm:
        launches.append(family.launch("update", "sum_powers", Shape((blocks,)), **squares))
    arrays = itertools.pairwise([*(parameters.offsets[name] for name in parameters.trained_names), count])
    edges = {edge for start, end in arrays if end - start >= _LARGE_ARRAY for edge in (start, end)}
    for start, end in reversed(list(itertools.pairwise(sorted({0, count} | edges)))):
        own = {name: refs[name].stretch(start, end) for name in ("gradients", "first", "second")}
        own["weights"] = refs["flat"].stretch(start, end)
        sizes = {"count": end - start, "regularised": max(parameters.regularised - start, 0)}
        launches.append(family.each("update", "update", end - start, **arguments, **own, **sizes))
    return launches
