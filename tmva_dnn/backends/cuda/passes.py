"""Forward and backward passes on the caller's arrays and buffers, for the primitives."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import OptionError
from ...graph import ops
from ...schedule import Schedule
from ..base import Passes
from ..explanation import Explanation
from . import commands
from .arrays import DeviceArray
from .commands import Command
from .program import STATE, Constants, Program, outside
from .staging import Staging

if TYPE_CHECKING:
    from .backend import CudaBackend


class GpuPasses(Passes):
    def __init__(self, schedule: Schedule, capacity: int, backend: "CudaBackend") -> None:
        self.backend, graph, limit = backend, schedule.graph, backend.options.scratchpad_limit
        self.constants = Constants(backend.device, graph)
        program = Program(schedule, capacity, backend, self.constants.refs, apart=True)
        if limit is not None and program.arenas["scratchpad"].nbytes > limit:
            program = Program(schedule, capacity, backend.changed(scratchpad_limit=0), self.constants.refs, apart=True)
        self.scratchpad_bytes, self.workspace_bytes = (arena.nbytes for arena in program.arenas.values())
        if limit is not None and self.scratchpad_bytes > limit:
            raise OptionError(
                f"scratchpad_limit={limit} is too small; the least that would do is {self.scratchpad_bytes} bytes"
            )
        self.program = program
        self._commands = functools.lru_cache(16)(functools.partial(_commands, program))
        norms = [node for node in graph.nodes if isinstance(node.op, ops.BatchNorm) and schedule.training]
        self._statistics = {schedule.root(str(name)) for node in norms for name in node.inputs[3:5]}

    def run(
        self, tensors: dict[str, Any], events: int, state: ops.StepState, buffers: Sequence[Any], *, backward: bool
    ) -> None:
        program, device = self.program, self.backend.device
        schedule, staging = program.schedule, Staging(self.backend)
        queued, used = self._commands(events, state.batch, backward)
        results = schedule.gradients.values() if backward else schedule.graph.outputs
        with device:
            bases = {
                name: staging.address(buffer, "uint8") for name, buffer in zip(program.arenas, buffers, strict=True)
            }
            if STATE.base in used:
                counters = DeviceArray.of(device, np.array([state.seed % 2**32, state.step % 2**32, 0], np.uint32))
                bases[STATE.base] = counters.address
            for name, array in tensors.items():
                if outside(name) in used:
                    written = name in results or (name in self._statistics and not backward)
                    dtype = schedule.types[name].dtype
                    bases[outside(name)] = staging.address(array, dtype, read=name not in results, written=written)
            program.poison(bases, "scratchpad", *["workspace"] * (not backward))
            commands.run(device, queued, bases)
            staging.finish()
            program.check(bases)

    def explain(self) -> Explanation:
        return self.program.explain()


def _commands(program: Program, events: int, batch: int, backward: bool) -> tuple[list[Command], set[str]]:
    """One pass, and the bases that it touches."""
    count = program.schedule.forward_count
    queued = program.commands(events, slice(count, None) if backward else slice(count), batch)
    used = {region[0] for command in queued for region in command.reads + command.writes}
    return commands.compiled(program.device, queued), used
