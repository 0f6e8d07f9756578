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
    """A call with too few events to share out, on large weights, goes to a team that splits the weights instead.

    Where there is a team, the plan for other calls waits for the first of them, unless it could fail on a limit.
    """

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.threads, self.work = graph, target.threads, max(graph.work(), 1)
        self._schedule, self._target, self._external = Schedule(graph), target, graph.inputs + graph.outputs
        self.eventwise = all(graph.types[name].per_event for name in graph.outputs)
        self.capacity = chunk_events(graph) if self.eventwise else 1
        self.thread_events = 1 if target.options.debug else -(-threads.THREAD_WORK // self.work)
        self._solo: _Route | None = None
        self._direct: Any = None
        self.team, self.team_events = None, 0
        if (team := self._team()) is not None:
            self.team, self.team_events = _Route(team, 1), team.capacity
            self._offer(self.team, range(1, self.team_events + 1))
        if team is None or target.options.scratchpad_limit is not None:
            self.solo()

    def solo(self) -> _Route:
        """Callers that meet here each make a route, of which any will do."""
        if (route := self._solo) is None:
            route = _Route(self._compiled(self.capacity, 1), self.threads)
            self._offer(route, range(self.team_events + 1, _SHORTCUT_WORK // self.work + 2))
            self._solo = route
        return route

    def run(self, inputs: Sequence[Any], events: int) -> list[Any]:
        if self._direct and (results := self._direct.run(list(inputs))) is not None:
            return list(results)
        types = [self.graph.types[name] for name in self.graph.inputs + self.graph.outputs]
        outputs = [np.empty(tensor.sized(events), tensor.dtype) for tensor in types[len(inputs) :]]
        tensors = [*inputs, *outputs]
        if self.team and 0 < events <= self.team_events:
            self.team.run(tensors, events, events, self.team.compiled.target.threads)
            return outputs
        solo = self.solo()
        block = self.threads * self.capacity * max(1, _RUN_WORK // (self.work * self.capacity))
        for first in range(0, events, block):
            count = min(block, events - first)
            callers, chunk = solo.compiled.runtime.deal(count, self.capacity, self.thread_events, self.threads)
            rest = [array[first:] if tensor.per_event else array for array, tensor in zip(tensors, types, strict=True)]
            solo.run(rest, count, chunk, callers)
        return outputs

    def explain(self, events: int) -> Explanation:
        if self.team and events <= self.team_events:
            return self.team.compiled.explain()
        compiled = self.solo().compiled
        callers, _ = compiled.runtime.deal(events, self.capacity, self.thread_events, self.threads)
        plan = compiled.explain()
        return Explanation(replace(compiled.target, threads=callers).describe(), plan.steps, callers * plan.arena_bytes)

    def _compiled(self, capacity: int, count: int) -> Compiled:
        return Compiled(self._schedule, capacity, replace(self._target, threads=count), self._external)

    def _team(self) -> Compiled | None:
        weights = sum(array.nbytes for array in self.graph.arrays.values())
        # Reading a weight that is in no cache of the core's own takes as long as many multiply-adds.
        effort = max(self.work // 4, weights if weights > _TEAM_WEIGHT_BYTES else 0)
        size = self.threads if self._target.options.debug else threads.worthwhile(effort, self.threads)
        if size == 1 or (self.eventwise and weights <= _TEAM_WEIGHT_BYTES // 4):
            return None
        compiled = self._compiled(min(8 * size, _MOST) if self.eventwise else 1, size)
        splits = any(kernel.together and not isinstance(kernel, Fallback) for kernel in compiled.plan.kernels)
        return compiled if splits or not self.eventwise else None

    def _offer(self, route: _Route, events: range) -> None:
        """Let calls with so many events, which are more than those offered before, skip Python."""
        compiled, types = route.compiled, self.graph.types
        if self._target.options.debug or not all(types[name].per_event for name in self._external):
            return
        direct = compiled.shortcut(route.program, route.idle, events, self.thread_events, self.threads)
        if self._direct:
            self._direct.more = direct
        else:
            self._direct, self.shortcut = direct, direct.only if len(self._external) == 2 else None
