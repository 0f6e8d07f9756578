"""Inference. Results come back to where the inputs are: on the host, or on the device if any input lies there."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...graph import Graph
from ...schedule import Schedule
from ..base import Engine
from ..explanation import Explanation
from . import commands
from .arrays import DeviceArray, Foreign, await_producers, download, hold_producers, upload
from .commands import Bases, Command
from .program import Constants, Program, most_events, outside
from .replay import Replay
from .staging import VECTOR_BYTES, Staging

if TYPE_CHECKING:
    from .backend import CudaBackend

_LEAST_EVENTS, _MOST_EVENTS = 16, 1 << 16
_MEMORY_SHARE = 8
_CALLS_BEFORE_REPLAY = 4
_KEPT_CALLS = 16


class _Call:
    """The commands for one number of events. If it comes again and again, those inside the arena become graphs."""

    def __init__(self, program: Program, events: int) -> None:
        self.program, self.direct = program, commands.compiled(program.device, program.commands(events))
        self.queue, self.scratchpad, self.count = self.direct, 0, 0

    def run(self, bases: Bases) -> None:
        device = self.program.device
        if bases["scratchpad"] != self.scratchpad:
            self.queue, self.scratchpad, self.count = self.direct, bases["scratchpad"], 0
        self.count += 1
        if self.count == _CALLS_BEFORE_REPLAY:
            runs = itertools.groupby((command for command in self.direct if not command.idle), _inside)
            queue: list[Command] = []
            for inside, run in ((inside, list(run)) for inside, run in runs):
                queue += [Replay(device, run, bases)] if inside and len(run) > 2 else run
            self.queue = queue
        commands.run(device, self.queue, bases)


def _inside(command: Command) -> bool:
    return not any(base.startswith(outside("")) for base, _, _ in command.reads + command.writes)


class GpuEngine(Engine):
    """Calls are queued one after the other on one stream, so that all callers can share a scratchpad."""

    def __init__(self, graph: Graph, backend: "CudaBackend") -> None:
        self.backend, self.device, self.schedule = backend, backend.device, Schedule(graph)
        self.inputs, self.outputs = ([graph.types[name] for name in names] for names in (graph.inputs, graph.outputs))
        self.names = [outside(name) for name in graph.inputs + graph.outputs]
        self.constants = Constants(self.device, graph)
        self._programs: dict[int, Program] = {}
        self._calls: dict[int, _Call] = {}
        self._scratchpad = DeviceArray(self.device, (0,))
        self.most = _LEAST_EVENTS
        self.most = most_events(self.device, self._program(1), _MEMORY_SHARE, _MOST_EVENTS)

    def shortcut(self, x: Any) -> Any:
        """For a device array that needs no conversion."""
        if isinstance(x, np.ndarray) or len(self.names) != 2:
            return None
        try:
            given = Foreign(x)
        except AttributeError:
            return None
        (tensor,), (result,), events = self.inputs, self.outputs, given.shape[0] if given.shape else 0
        plain = given.dtype == tensor.dtype and not given.strides and not given.address % VECTOR_BYTES
        if not (plain and 0 < events <= self.most and given.shape[1:] == tensor.shape[1:]):
            return None
        with self.device:
            await_producers(self.device, [given])
            y = DeviceArray(self.device, (events, *result.shape[1:]), result.dtype)  # type: ignore[arg-type]
            self._compute(events, [given.address, y.address])
            hold_producers(self.device, [given])
        return y

    def run(self, inputs: Sequence[Any], events: int) -> list[Any]:
        """Arrays on the host go through the device in chunks."""
        device, tensors, staging = self.device, self.inputs + self.outputs, Staging(self.backend)
        hosted = [isinstance(array, np.ndarray) for array in inputs]
        hosted += [all(hosted)] * len(self.outputs)
        empty: Any = np.empty if hosted[-1] else functools.partial(DeviceArray, device)
        outputs = [empty(tensor.sized(events), tensor.dtype) for tensor in self.outputs]
        arrays, chunk = [*inputs, *outputs], min(events, self.most)
        with device:
            windows = {
                position: DeviceArray(device, tensor.sized(chunk), tensor.dtype)
                for position, tensor in enumerate(tensors)
                if hosted[position] and tensor.per_event
            }
            starts = [
                windows[position].address
                if position in windows
                else staging.address(array, tensor.dtype, read=position < len(inputs), written=position >= len(inputs))
                for position, (array, tensor) in enumerate(zip(arrays, tensors, strict=True))
            ]
            for first in range(0, events, chunk or 1):
                rows, addresses = slice(first, first + chunk), list(starts)
                for position, tensor in enumerate(tensors):
                    if first and position not in windows and tensor.per_event:
                        addresses[position] += tensor.nbytes(first)
                    elif position in windows and position < len(inputs):
                        upload(device, starts[position], arrays[position][rows])
                self._compute(min(chunk, events - first), addresses)
                for position in (position for position in windows if position >= len(inputs)):
                    download(device, starts[position], arrays[position][rows])
            staging.finish()
        return outputs

    def explain(self, events: int) -> Explanation:
        return self._program(events).explain()

    def _program(self, events: int) -> Program:
        """Capacities are powers of four."""
        capacity = min(max(1 << ((events - 1).bit_length() + 1) // 2 * 2, _LEAST_EVENTS), self.most)
        if capacity not in self._programs:
            self._programs[capacity] = Program(self.schedule, capacity, self.backend, self.constants.refs)
        return self._programs[capacity]

    def _compute(self, events: int, addresses: list[int]) -> None:
        if events not in self._calls:
            if len(self._calls) == _KEPT_CALLS:
                del self._calls[next(iter(self._calls))]
            self._calls[events] = _Call(self._program(events), events)
        call = self._calls[events]
        program = call.program
        if self._scratchpad.nbytes < program.arenas["scratchpad"].nbytes:
            self._scratchpad = DeviceArray(self.device, (program.nbytes,))
        bases = dict(zip(self.names, addresses, strict=True))
        bases["scratchpad"] = self._scratchpad.address
        debug = self.backend.options.debug
        if debug:
            program.poison(bases, "scratchpad")
        call.run(bases)
        if debug:
            program.check(bases)
