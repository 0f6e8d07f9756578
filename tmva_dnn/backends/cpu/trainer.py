"""Training: one program gathers a batch, runs forward and backward, and updates, for many steps a call."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph import ops
from ...records import Array
from ...schedule import Schedule
from ..base import Backend, Objective, Trainer
from ..explanation import Explanation
from . import instruction_sets, threads
from .engine import chunk_events
from .kernels.base import Command, Fields, Target, address
from .program import Compiled


class CpuTrainer(Trainer):
    def __init__(self, objective: Objective, backend: Backend, target: Target) -> None:
        super().__init__(objective, backend)
        parameters = self.parameters
        self.native = instruction_sets.kernels(target.instruction_set, parameters.dtype)
        self.flat = parameters.flatten(objective.graph.arrays)
        self.gradients, self.m, self.v = (parameters.zeros() for _ in range(3))
        self.squares = np.zeros((target.threads, 16))
        self.fixed = parameters.views(self.flat)
        gradients = parameters.views(self.gradients)
        self.fixed |= {gradient: gradients[name] for name, gradient in self.training.gradients.items()}
        self.most_threads, self.work = target.threads, objective.graph.work()
        team = (
            target.threads
            if target.options.debug
            else threads.worthwhile(3 * self.work * objective.batch, target.threads)
        )
        self.learn, commands = self._compile(self.training, objective.batch, dataclasses.replace(target, threads=team))
        self.learning = self._program(self.learn, commands + self._update())
        self.judge, commands = self._compile(
            self.validation, chunk_events(self.validation.graph), dataclasses.replace(target, threads=1)
        )
        self.judging = self._program(self.judge, commands)
        self.scratchpads = self.learn.allocate(), self.judge.allocate(target.threads)

    def train(self, sample: Any, order: Array, rates: Array) -> float:
        objective, losses = self.objective, np.empty(len(order), self.flat.dtype)
        state = ops.StepState(objective.seed, objective.first_step + self.steps, objective.batch)
        bases = self.learn.bases(self.scratchpads[0], [np.ascontiguousarray(order, np.int64), losses, *sample])
        with self.learn.guarded(self.scratchpads[0]):
            rates = np.ascontiguousarray(rates, np.float64)
            self.learning.run(bases, len(order), objective.batch, self.learn.target.threads, state, rates, self.steps)
            self.steps += len(rates)
        return _sum(losses)

    def evaluate(self, sample: Any, order: Array) -> float:
        losses, callers = (
            np.empty(len(order), self.flat.dtype),
            threads.worthwhile(self.work * len(order), self.most_threads),
        )
        bases = self.judge.bases(self.scratchpads[1], [np.ascontiguousarray(order, np.int64), losses, *sample])
        with self.judge.guarded(self.scratchpads[1], callers):
            self.judging.run(bases, len(order), self.judge.capacity, callers)
        return _sum(losses)

    def read(self) -> Array:
        return self.flat.copy()

    def explain(self) -> Explanation:
        return self.learn.explain()

    def _compile(self, schedule: Schedule, capacity: int, target: Target) -> tuple[Compiled, list[Command]]:
        """A call brings the order of the rows, an array for their losses, and the sample's columns."""
        graph = schedule.graph
        columns = [f"sample of {name}" for name in graph.inputs]
        external: Sequence[str] = ["order of rows", graph.outputs[0], *columns]
        compiled = Compiled(
            schedule, capacity, target, external, fixed=self.fixed, resident=graph.inputs + graph.outputs[1:]
        )
        gathers = [
            self.native.gather(
                {
                    "nbytes": graph.types[name].nbytes(1),
                    "x": compiled.base(column),
                    "order": compiled.base(external[0]),
                    "y": compiled.tensor(name),
                }
            )
            for name, column in zip(graph.inputs, columns, strict=True)
        ]
        return compiled, gathers + compiled.commands()

    def _program(self, compiled: Compiled, commands: list[Command]) -> Any:
        return compiled.program(commands, {compiled.external[0]: np.dtype(np.int64).itemsize})

    def _update(self) -> list[Command]:
        """Clipping by the norm needs the whole gradient first; otherwise the update adds up the threads' copies itself."""
        learn, update = self.learn, self.objective.update
        totals, updates = [], []
        for name, gradient_name in self.training.gradients.items():
            offset = self.parameters.offsets[name]
            partial = {"first": learn.tensor(gradient_name), "stride": 0}
            whole: Fields = {"partial": partial, "copies": 1, "count": self.fixed[name].size}
            gradient = learn.unsummed.get(gradient_name, whole)
            if update.clip_norm:
                totals.append(learn.total(gradient_name, gradient, squares=address(self.squares), first=not totals))
                gradient = whole
            spared = {} if offset < self.parameters.regularised else {"l1": 0, "l2": 0, "weight_decay": 0}
            state = {key: address(flat[offset:]) for key, flat in (("w", self.flat), ("m", self.m), ("v", self.v))}
            fields = {
                "gradient": gradient,
                "rule": self.native.UPDATE_RULES.index(update.rule),
                "squares": address(self.squares),
            }
            updates.append(self.native.update(dataclasses.asdict(update) | spared | state | fields))
        return [learn.barrier, *totals, *[learn.barrier] * bool(totals), *updates]


def _sum(losses: Array) -> float:
    with np.errstate(all="ignore"):
        return float(losses.sum(dtype=np.float64))
