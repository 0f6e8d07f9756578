"""Training: one program gathers a batch, runs forward and backward, and updates, for many steps a call."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...graph import ops
from ...records import Array
from ...schedule import Schedule
from ...schedule.memory import round_up
from ..base import Backend, Objective, Trainer
from ..explanation import Explanation
from . import instruction_sets, threads
from .engine import chunk_events
from .kernels.base import Command, Fields, Target, address
from .kernels.dense import LEAST_SHARED_WEIGHTS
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
        self.learn, self.passes = self._compile(
            self.training, objective.batch, dataclasses.replace(target, threads=team)
        )
        self.learning = self._program(self.learn, self.passes + self._update(self.learn.unsummed))
        self.judge, commands = self._compile(
            self.validation, chunk_events(self.validation.graph), dataclasses.replace(target, threads=1)
        )
        self.judging = self._program(self.judge, commands)
        self.scratchpads = self.learn.allocate(), self.judge.allocate(target.threads)

    def train(self, sample: Any, order: Array, rates: Array) -> float:
        loss = self._run(self.learning, sample, order, rates)
        self.steps += len(rates)
        return loss

    def gradient(self, sample: Any, rows: Array) -> tuple[float, Array]:
        return self._run(self._halves[0], sample, rows, np.zeros(1)), self.gradients[: self.parameters.trained]

    def update(self, gradient: Array, rate: float) -> None:
        if not np.may_share_memory(gradient, self.gradients):
            self.gradients[: len(gradient)] = gradient
        self._run(self._halves[1], [None] * len(self.training.graph.inputs), np.zeros(1), np.array([rate]))
        self.steps += 1

    def state(self) -> list[Array]:
        trained = self.parameters.trained
        return [self.flat.copy(), self.m[:trained].copy(), self.v[:trained].copy()]

    def restore(self, state: Sequence[Array], steps: int) -> None:
        trained = self.parameters.trained
        self.flat[:], self.m[:trained], self.v[:trained] = state
        self.steps = steps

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

    def checksum(self) -> float:
        return _sum(self.flat)

    def release(self) -> None:
        del self.scratchpads

    def explain(self) -> Explanation:
        return self.learn.explain()

    @functools.cached_property
    def _halves(self) -> tuple[Any, Any]:
        """A step as two programs, between which the whole gradient lies in `gradients`."""
        learn = self.learn
        totals = [learn.total(name, copies) for name, copies in learn.unsummed.items()]
        return self._program(learn, [*self.passes, learn.barrier, *totals]), self._program(learn, self._update({}))

    def _run(self, program: Any, sample: Any, order: Array, rates: Array) -> float:
        objective, losses = self.objective, np.zeros(len(order), self.flat.dtype)
        state = ops.StepState(objective.seed, objective.first_step + self.steps, objective.batch)
        bases = self.learn.bases(self.scratchpads[0], [np.ascontiguousarray(order, np.int64), losses, *sample])
        with self.learn.guarded(self.scratchpads[0]):
            rates = np.ascontiguousarray(rates, np.float64)
            program.run(bases, len(order), objective.batch, self.learn.target.threads, state, rates, self.steps)
        return _sum(losses)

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

    def _update(self, unsummed: dict[str, Fields]) -> list[Command]:
        """Clipping by the norm needs the whole gradient first; otherwise the update adds up the threads' copies."""
        learn, update = self.learn, self.objective.update
        totals: list[Command] = []
        updates: list[Command] = []
        sizes = {
            name: self.fixed[name].size for name in self.parameters.trained_names if name in self.training.gradients
        }
        owners = _owners(sizes, learn.target.threads)
        for name, gradient_name in self.training.gradients.items():
            offset = self.parameters.offsets[name]
            partial = {"first": learn.tensor(gradient_name), "stride": 0}
            whole: Fields = {"partial": partial, "copies": 1, "count": self.fixed[name].size}
            gradient = unsummed.get(gradient_name, whole)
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
            fields = dataclasses.asdict(update) | spared | state | fields
            updates += [self.native.update(fields | owner) for owner in owners[name]]
        return [learn.barrier, *totals, *[learn.barrier] * bool(totals), *updates]


def _owners(sizes: dict[str, int], threads: int) -> dict[str, list[Fields]]:
    """Who updates what. All threads share a large array. The small ones are cut into one run for each thread."""
    owners = {name: [{"owner": -1, "part": {"first": 0, "count": 0}}] for name in sizes}
    small = {name: size for name, size in sizes.items() if size < LEAST_SHARED_WEIGHTS}
    each, start = round_up(sum(round_up(size, 16) for size in small.values()) // threads + 1, 16), 0
    for name, size in small.items():
        edges = [0, *range(-start % each or each, size, each), size]
        owners[name] = [
            {"owner": (start + first) // each, "part": {"first": first, "count": end - first}}
            for first, end in itertools.pairwise(edges)
        ]
        start += round_up(size, 16)
    return owners


def _sum(values: Array) -> float:
    with np.errstate(all="ignore"):
        return float(values.sum(dtype=np.float64))
