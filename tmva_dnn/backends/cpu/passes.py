"""Forward and backward passes on the caller's arrays, for the primitives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...graph import ops
from ...schedule import Schedule
from ..base import Passes, Shortcut
from ..explanation import Explanation
from ..options import LimitError
from .engine import chunk_events
from .kernels.base import Target
from .program import Compiled

_LEAST_CHUNK_BYTES = 1 << 15  # of the largest tensor for each thread, or the barrier after a chunk would count


class CpuPasses(Passes):
    """Where events are independent a batch goes through in chunks, so the scratchpad does not grow with it."""

    def __init__(self, schedule: Schedule, capacity: int, target: Target) -> None:
        graph, limit = schedule.graph, target.options.scratchpad_limit
        self.names = [*graph.inputs, *graph.outputs, *schedule.output_gradients.values(), *schedule.gradients.values()]
        self._events = range(1, capacity + 1)
        target = replace(target, options=replace(target.options, scratchpad_limit=None))

        def compiled(events: int, *, lean: bool = False) -> Compiled:
            return Compiled(schedule, min(events, capacity), replace(target, lean=lean), self.names, apart=True)

        self.compiled = compiled(capacity)
        chunkable = all(kernel.chunkable and kernel.problem.output.per_event for kernel in self.compiled.plan.kernels)
        largest = max((tensor.nbytes(1) for tensor in graph.types.values() if tensor.per_event), default=0)
        least = 0 if target.options.debug else _LEAST_CHUNK_BYTES // max(largest, 1)
        chunk = target.threads * max(chunk_events(graph), least)
        if chunkable and self.compiled.arenas.scratchpad_bytes and capacity > chunk:
            self.compiled = compiled(chunk)
        for lean in (False, True):
            if limit is not None and self.compiled.arenas.scratchpad_bytes > limit:
                self.compiled = compiled(target.threads if chunkable else capacity, lean=lean)
        arenas = self.compiled.arenas
        if limit is not None and arenas.scratchpad_bytes > limit:
            raise LimitError(limit, arenas.scratchpad_bytes)
        self.scratchpad_bytes = arenas.scratchpad_bytes
        self.workspace_bytes = arenas.workspace.nbytes * -(-capacity // self.compiled.capacity)
        forward, backward = (
            self.compiled.commands(0, schedule.forward_count),
            self.compiled.commands(schedule.forward_count),
        )
        backward.append(self.compiled.barrier)
        backward += [
            self.compiled.total(name, parts, over_chunks=True) for name, parts in self.compiled.unsummed.items()
        ]
        self.programs = [self.compiled.program(commands, chunk_workspace=True) for commands in (forward, backward)]

    def run(
        self, tensors: dict[str, Any], events: int, state: ops.StepState, buffers: Sequence[Any], *, backward: bool
    ) -> None:
        compiled, (scratchpad, workspace) = self.compiled, buffers
        for name in compiled.unsummed if backward and not events else ():
            tensors[name][...] = 0
        arrays = [*map(tensors.get, self.names)]
        bases = compiled.bases(scratchpad, arrays, workspace)
        if not compiled.target.options.debug:
            self.programs[backward].run(bases, events, compiled.capacity, compiled.target.threads, state)
            return
        arena = compiled.arenas.workspace
        chunks = [workspace[start:] for start in range(0, self.workspace_bytes, arena.nbytes or 1)]
        for chunk in () if backward else chunks:
            arena.poison(chunk)
        with compiled.guarded(scratchpad):
            self.programs[backward].run(bases, events, compiled.capacity, compiled.target.threads, state)
        for chunk in chunks:
            arena.check(chunk)

    def shortcut(self, scratchpad: Any, *, backward: bool) -> Shortcut | None:
        compiled, types = self.compiled, self.compiled.schedule.types
        if (
            compiled.target.options.debug
            or self.workspace_bytes
            or not all(types[name].count(1) for name in self.names)
        ):
            return None
        arenas = compiled.runtime.Spares()
        arenas.give(scratchpad)
        run: Shortcut = compiled.shortcut(self.programs[backward], arenas, self._events, 0, 1, backward=backward).run
        return run

    def explain(self) -> Explanation:
        return self.compiled.explain()
