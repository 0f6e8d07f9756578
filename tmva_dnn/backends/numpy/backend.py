"""Runs a plan step by step in Python."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...graph import Graph, Tensor, ops
from ...records import Array
from ...schedule import Arena, Booking, Schedule
from ...schedule.memory import allocate, keep_freed_memory
from ..base import Backend, Engine, Kernel, Objective, Passes, Trainer
from ..explanation import Explanation
from ..options import Options
from ..plan import Plan
from .definition import Definition, typed_view

_CHUNK_BYTES = 1 << 24
_CHUNK_WORK = 1 << 31  # multiply-adds, which bounds the ops' temporaries and the wait for Ctrl-C


class NumpyBackend(Backend):
    """NumPy's BLAS library has its own thread count, so `threads` has nothing to limit here."""

    name = "numpy"
    kernels: Sequence[type[Kernel]] = (Definition,)

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        options.allow(self.name, device=(None,), precision=("full",), scratchpad_limit=(None,))
        options.allow_convolutions(self.name, "im2col")
        keep_freed_memory()

    def engine(self, graph: Graph) -> Engine:
        return _Engine(Schedule(self.prepare(graph, training=False)), self)

    def passes(self, schedule: Schedule, capacity: int) -> Passes:
        return _Passes(schedule, capacity, self)

    def trainer(self, objective: Objective) -> Trainer:
        return _Trainer(objective, self)


class _Passes(Passes):
    def __init__(self, schedule: Schedule, capacity: int, backend: Backend, resident: Collection[str] = ()) -> None:
        self.plan = Plan(schedule, capacity, backend, resident)
        self.arenas = [
            Arena((booking for booking in self.plan.bookings if booking.kind == kind), debug=backend.options.debug)
            for kind in ("scratchpad", "workspace")
        ]
        self.scratchpad_bytes, self.workspace_bytes = (arena.nbytes for arena in self.arenas)

    def allocate(self) -> list[Array]:
        return [allocate(arena.nbytes) for arena in self.arenas]

    def run(
        self, tensors: dict[str, Any], events: int, state: ops.StepState, buffers: Sequence[Any], *, backward: bool
    ) -> None:
        schedule = self.plan.schedule

        def view(what: str | Booking, tensor: Tensor | None = None) -> Array:
            if isinstance(what, str):
                tensor, root = schedule.types[what], schedule.root(what)
                if root not in self.plan.tensors:
                    return (tensors if root in tensors else schedule.graph.arrays)[root].reshape(tensor.sized(events))
                what = self.plan.tensors[root]
            assert tensor
            region = what.kind == "workspace"
            return typed_view(buffers[region], self.arenas[region].offsets[what], tensor.sized(events), tensor.dtype)

        for arena, buffer in zip(self.arenas[: 1 if backward else 2], buffers, strict=False):
            arena.poison(buffer)
        part = slice(schedule.forward_count, None) if backward else slice(schedule.forward_count)
        for step, kernel in zip(schedule.steps[part], self.plan.kernels[part], strict=True):
            kernel.run(step, view, state)
        for arena, buffer in zip(self.arenas, buffers, strict=True):
            arena.check(buffer)

    def explain(self) -> Explanation:
        return self.plan.explain(self.scratchpad_bytes + self.workspace_bytes)


class _Engine(Engine):
    def __init__(self, schedule: Schedule, backend: Backend) -> None:
        self.graph = schedule.graph
        per_event = sum(tensor.nbytes(1) for tensor in self.graph.types.values() if tensor.per_event)
        fitting = min(_CHUNK_BYTES // max(per_event, 1), _CHUNK_WORK // max(self.graph.work(), 1))
        self.capacities = (8, min(max(fitting, 8), 4096))
        self.passes = [_Passes(schedule, capacity, backend) for capacity in self.capacities]

    def run(self, inputs: Sequence[Any], events: int) -> list[Any]:
        graph, large = self.graph, events > self.capacities[0]
        outputs = [np.empty(graph.types[name].sized(events), graph.types[name].dtype) for name in graph.outputs]
        passes, capacity = self.passes[large], self.capacities[large]
        buffers = passes.allocate()
        for first in range(0, events, capacity):
            tensors = {
                name: array[first : first + capacity] if graph.types[name].per_event else array
                for name, array in zip(graph.inputs + graph.outputs, [*inputs, *outputs], strict=True)
            }
            passes.run(tensors, min(capacity, events - first), ops.StepState(), buffers, backward=False)
        return outputs

    def explain(self, events: int) -> Explanation:
        return self.passes[events > self.capacities[0]].explain()


class _Trainer(Trainer):
    def __init__(self, objective: Objective, backend: Backend) -> None:
        super().__init__(objective, backend)
        self.flat = self.parameters.flatten(objective.graph.arrays)
        self.gradients, self.m, self.v = (self.parameters.zeros()[: self.parameters.trained] for _ in range(3))
        self.tensors = self.parameters.views(self.flat)
        for name, gradient in self.training.gradients.items():
            self.tensors[gradient] = self.gradients[self.parameters.offsets[name] :][: self.tensors[name].size]
        self.learn = _Passes(self.training, objective.batch, backend)
        self.judge = _Passes(self.validation, objective.batch, backend)
        self.buffers = {passes: passes.allocate() for passes in (self.learn, self.judge)}

    def train(self, sample: Any, order: Array, rates: Array) -> float:
        batch, total = self.objective.batch, 0.0
        for first, rate in zip(range(0, len(order), batch), rates.tolist(), strict=True):
            loss, gradient = self.gradient(sample, order[first : first + batch])
            self.update(gradient, rate)
            total += loss
        return total

    def gradient(self, sample: Any, rows: Array) -> tuple[float, Array]:
        objective = self.objective
        state = ops.StepState(objective.seed, objective.first_step + self.steps, objective.batch)
        loss = self._forward(self.learn, sample, rows, state)
        self.learn.run(self.tensors, len(rows), state, self.buffers[self.learn], backward=True)
        return loss, self.gradients

    def update(self, gradient: Array, rate: float) -> None:
        self.steps += 1
        trained, regularised = self.flat[: self.parameters.trained], self.parameters.regularised
        with np.errstate(all="ignore"):
            self.objective.update.apply(trained, gradient, self.m, self.v, regularised, rate, self.steps)

    def state(self) -> list[Array]:
        return [array.copy() for array in (self.flat, self.m, self.v)]

    def restore(self, state: Sequence[Array], steps: int) -> None:
        self.flat[:], self.m[:], self.v[:] = state
        self.steps = steps

    def evaluate(self, sample: Any, order: Array) -> float:
        batch = self.objective.batch
        batches = (order[first : first + batch] for first in range(0, len(order), batch))
        return sum(self._forward(self.judge, sample, rows, ops.StepState()) for rows in batches)

    def read(self) -> Array:
        return self.flat.copy()

    def explain(self) -> Explanation:
        return self.learn.explain()

    def _forward(self, passes: _Passes, sample: Sequence[Array], rows: Array, state: ops.StepState) -> float:
        graph = passes.plan.schedule.graph
        self.tensors.update((name, column[rows]) for name, column in zip(graph.inputs, sample, strict=True))
        self.tensors.update(
            (name, np.empty(graph.types[name].sized(len(rows)), self.flat.dtype)) for name in graph.outputs
        )
        passes.run(self.tensors, len(rows), state, self.buffers[passes], backward=False)
        with np.errstate(all="ignore"):
            return float(self.tensors[graph.outputs[0]].sum(dtype=np.float64))
