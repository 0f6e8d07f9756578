"""Inference: each thread takes chunks of events through the whole graph, in an arena of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...graph import Graph
from ...records import Array
from ...schedule import Schedule
from ..base import Engine
from ..explanation import Explanation
from . import threads
from .kernels.base import Target
from .kernels.fallback import Fallback
from .program import Compiled

_CHUNK_BYTES = 1 << 19  # of activations, to stay in the second-level cache
_FEWEST, _MOST = 8, 128  # events in a chunk
_RUN_WORK = 1 << 32  # multiply-adds for each thread between two chances for Ctrl-C
_SHORTCUT_WORK = 1 << 28
_TEAM_WEIGHT_BYTES = 1 << 21


def chunk_events(graph: Graph) -> int:
    """As many events as keep the activations in cache, or more if it takes that to pay for reading the weights."""
    made = (tensor for name, tensor in graph.types.items() if tensor.per_event and name not in graph.inputs)
    largest = max((tensor.nbytes(1) for tensor in made), default=1)
    weights = sum(array.nbytes for array in graph.arrays.values())
    return min(max(max(_CHUNK_BYTES, weights) // (2 * largest + 1), _FEWEST), _MOST)


class _Route:
    """A program with the arenas that no caller is using at present."""

    def __init__(self, compiled: Compiled, callers: int) -> None:
        self.compiled, self.callers = compiled, callers
        self.program = compiled.program(compiled.commands())
        self.idle = compiled.runtime.Spares()

    def run(self, tensors: Sequence[Array], events: int, chunk: int, count: int) -> None:
        if (scratchpad := self.idle.take()) is None:
            scratchpad = self.compiled.allocate(self.callers)
        with self.compiled.guarded(scratchpad, min(count, self.callers)):
            self.program.run(self.compiled.bases(scratchpad, tensors), events, chunk, count)
        self.idle.give(scratchpad)


class CpuEngine(Engine):
    """A call with too few events to share out, on large weights, goes to a team that splits the weights instead."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.threads, self.work = graph, target.threads, max(graph.work(), 1)
        schedule, external = Schedule(graph), graph.inputs + graph.outputs
        self.eventwise = all(graph.types[name].per_event for name in graph.outputs)
        self.capacity = chunk_events(graph) if self.eventwise else 1
        self.thread_events = 1 if target.options.debug else -(-threads.THREAD_WORK // self.work)
        self.solo = _Route(Compiled(schedule, self.capacity, replace(target, threads=1), external), self.threads)
        self.team, self.team_events = self.solo, 0
        weights = sum(array.nbytes for array in graph.arrays.values())
        # Reading a weight that is in no cache of the core's own takes as long as many multiply-adds.
        effort = max(self.work // 4, weights if weights > _TEAM_WEIGHT_BYTES else 0)
        team_size = self.threads if target.options.debug else threads.worthwhile(effort, self.threads)
        if team_size > 1 and (not self.eventwise or weights > _TEAM_WEIGHT_BYTES // 4):
            most = min(8 * team_size, _MOST) if self.eventwise else 1
            compiled = Compiled(schedule, most, replace(target, threads=team_size), external)
            if not self.eventwise or any(
                kernel.together and not isinstance(kernel, Fallback) for kernel in compiled.plan.kernels
            ):
                self.team, self.team_events = _Route(compiled, 1), most
        self._direct: Any = None
        if all(graph.types[name].per_event for name in external) and not target.options.debug:
            few = self._shortcut(self.team, range(1, self.team_events + 1), None)
            self._direct = self._shortcut(self.solo, range(self.team_events + 1, _SHORTCUT_WORK // self.work + 2), few)
            self.shortcut = self._direct.only if len(external) == 2 else None

    def run(self, inputs: Sequence[Any], events: int) -> list[Any]:
        if self._direct and (results := self._direct.run(list(inputs))) is not None:
            return list(results)
        types = [self.graph.types[name] for name in self.graph.inputs + self.graph.outputs]
        outputs = [np.empty(tensor.sized(events), tensor.dtype) for tensor in types[len(inputs) :]]
        tensors = [*inputs, *outputs]
        if 0 < events <= self.team_events:
            self.team.run(tensors, events, events, self.team.compiled.target.threads)
            return outputs
        block = self.threads * self.capacity * max(1, _RUN_WORK // (self.work * self.capacity))
        for first in range(0, events, block):
            count = min(block, events - first)
            callers, chunk = self.solo.compiled.runtime.deal(count, self.capacity, self.thread_events, self.threads)
            rest = [array[first:] if tensor.per_event else array for array, tensor in zip(tensors, types, strict=True)]
            self.solo.run(rest, count, chunk, callers)
        return outputs

    def explain(self, events: int) -> Explanation:
        if events <= self.team_events:
            return self.team.compiled.explain()
        compiled = self.solo.compiled
        callers, _ = compiled.runtime.deal(events, self.capacity, self.thread_events, self.threads)
        plan = compiled.explain()
        return Explanation(replace(compiled.target, threads=callers).describe(), plan.steps, callers * plan.arena_bytes)

    def _shortcut(self, route: _Route, events: range, fewer: Any) -> Any:
        compiled, types = route.compiled, self.graph.types
        inputs, outputs = (
            tuple(np.empty(types[name].sized(0), types[name].dtype) for name in names)
            for names in (self.graph.inputs, self.graph.outputs)
        )
        sharing, offset = (self.capacity, self.thread_events, self.threads), compiled.arenas.shared.nbytes
        return compiled.runtime.Shortcut(
            compiled, route.program, route.idle, inputs, outputs, events, sharing, offset, fewer
        )
