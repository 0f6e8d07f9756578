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
from .driver import STREAM
from .program import Constants, Program, most_events, outside
from .replay import Replay
from .staging import Staging

if TYPE_CHECKING:
    from .backend import CudaBackend

_LEAST_EVENTS, _MOST_EVENTS = 16, 1 << 16
_MEMORY_SHARE = 8
_CALLS_BEFORE_REPLAY, _CALLS_BEFORE_WHOLE_REPLAY = 4, 8
_KEPT_CALLS, _KEPT_ADDRESSES = 16, 16
_FEW_COMMANDS = 32


class _Call:
    """The commands for one number of events. If it comes again and again, those inside the arena become graphs.

    Allocators hand out the same few addresses in a loop. For each such set a short call becomes one graph as a whole,
    which the host queues in half the time of even a single launch.
    """

    def __init__(self, program: Program, events: int) -> None:
        self.program, self.device, graph = program, program.device, program.schedule.graph
        self.direct = commands.compiled(self.device, program.commands(events))
        self.names = [*map(outside, graph.inputs + graph.outputs), "scratchpad"]
        inputs, outputs = ([graph.types[name] for name in names] for names in (graph.inputs, graph.outputs))
        self.shapes, self.dtypes = [t.sized(events) for t in inputs], [np.dtype(t.dtype) for t in inputs]
        self.outputs = [(tensor.sized(events), np.dtype(tensor.dtype)) for tensor in outputs]
        self.events, self.nbytes = events, program.nbytes
        self.queue, self.scratchpad, self.count = self.direct, 0, 0
        self._seen: dict[tuple[int, ...], int] = {}
        self._replays: dict[tuple[int, ...], Replay] = {}

    def run(self, addresses: tuple[int, ...]) -> None:
        """The addresses are those of `names`."""
        if replay := self._replays.get(addresses):
            return replay.run(self.device, {})
        bases = self.bases(addresses)
        if addresses[-1] != self.scratchpad:
            self.queue, self.scratchpad, self.count = self.direct, addresses[-1], 0
        self.count += 1
        if self.count == _CALLS_BEFORE_REPLAY:
            self.queue = []
            for inside, run in ((inside, list(run)) for inside, run in itertools.groupby(self._busy(), _inside)):
                self.queue += [Replay(self.device, run, bases)] if inside and len(run) > 2 else run
        commands.run(self.device, self.queue, bases)
        if len(self.direct) <= _FEW_COMMANDS:
            _keep(self._seen, addresses, seen := self._seen.pop(addresses, 0) + 1, _KEPT_ADDRESSES)
            if seen % _CALLS_BEFORE_WHOLE_REPLAY == 0:
                _keep(self._replays, addresses, Replay(self.device, self._busy(), bases), _KEPT_ADDRESSES)

    def bases(self, addresses: tuple[int, ...]) -> Bases:
        return dict(zip(self.names, addresses))  # noqa: B905 (A keyword makes zip several times slower.)

    def _busy(self) -> list[Command]:
        return [command for command in self.direct if not command.idle]


def _keep(cache: dict[Any, Any], key: Any, value: Any, most: int) -> None:
    cache[key] = value
    if len(cache) > most:
        del cache[next(iter(cache))]


def _inside(command: Command) -> bool:
    return not any(base.startswith(outside("")) for base, _, _ in command.reads + command.writes)


class GpuEngine(Engine):
    """Calls are queued one after the other on one stream, so that all callers can share a scratchpad."""

    def __init__(self, graph: Graph, backend: "CudaBackend") -> None:
        self.backend, self.device, self.schedule = backend, backend.device, Schedule(graph)
        self.inputs, self.outputs = ([graph.types[name] for name in names] for names in (graph.inputs, graph.outputs))
        self.constants = Constants(self.device, graph)
        self._programs: dict[int, Program] = {}
        self._calls: dict[int, _Call] = {}
        self._latest: tuple[list[Any], _Call, list[int]] | None = None
        self._scratchpad = DeviceArray(self.device, (0,))
        self.most = _LEAST_EVENTS
        self.most = most_events(self.device, self._program(1), _MEMORY_SHARE, _MOST_EVENTS)

    def device_shortcut(self, *arrays: Any) -> Any:
        """For a number of events that has come before. Every microsecond here shows in a small network's calls.

        So arrays that are described exactly as the latest ones were, as in most loops, are not checked again.
        """
        try:
            described = [array.__cuda_array_interface__ for array in arrays]
        except AttributeError:
            return None
        latest, device = self._latest, self.device
        if latest and described == latest[0]:
            with device:
                return self._first_output(latest[1], latest[2])
        given = [*map(Foreign, arrays, described)]
        call = self._calls.get(given[0].shape[0] if given[0].shape else 0)
        if call is None or [array.shape for array in given] != call.shapes:
            return None
        if not all(map(Foreign.is_plain, given, call.dtypes)):
            return self.run(arrays, call.events)[0]
        addresses = [array.address for array in given]
        with device:
            await_producers(device, given)
            y = self._first_output(call, addresses)
            hold_producers(device, given)
        if all(array.stream == STREAM for array in given):
            self._latest = [*map(dict, described)], call, addresses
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
                self._compute(self._call(min(chunk, events - first)), addresses)
                for position in (position for position in windows if position >= len(inputs)):
                    download(device, starts[position], arrays[position][rows])
            staging.finish()
        return outputs

    def explain(self, events: int) -> Explanation:
        return self._program(events).explain()

    def _program(self, events: int) -> Program:
        """Capacities are powers of two."""
        capacity = min(max(1 << (events - 1).bit_length(), _LEAST_EVENTS), self.most)
        if capacity not in self._programs:
            self._programs[capacity] = Program(self.schedule, capacity, self.backend, self.constants.refs)
        return self._programs[capacity]

    def _call(self, events: int) -> _Call:
        if events not in self._calls:
            _keep(self._calls, events, _Call(self._program(events), events), _KEPT_CALLS)
        return self._calls[events]

    def _first_output(self, call: _Call, inputs: list[int]) -> DeviceArray:
        outputs, addresses = [], inputs.copy()
        for shape, dtype in call.outputs:
            outputs.append(output := DeviceArray(self.device, shape, dtype))
            addresses.append(output.address)
        self._compute(call, addresses)
        return outputs[0]

    def _compute(self, call: _Call, tensors: list[int]) -> None:
        if self._scratchpad.nbytes < call.nbytes:
            self._scratchpad = DeviceArray(self.device, (call.nbytes,))
        addresses = *tensors, self._scratchpad.address
        debug = self.backend.options.debug
        if debug:
            call.program.poison(call.bases(addresses), "scratchpad")
        call.run(addresses)
        if debug:
            call.program.check(call.bases(addresses))
