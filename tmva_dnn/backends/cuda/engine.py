"""Inference. Results come back to where the inputs are: on the host, or on the device if any input lies there."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...graph import Graph
from ...inputs import on_device
from ...schedule import Schedule
from ..base import Engine
from ..explanation import Explanation
from . import commands
from .arrays import DeviceArray, Foreign, await_producers, download, hold_producers, upload
from .program import Constants, Program, most_events, outside
from .staging import VECTOR_BYTES, Staging

if TYPE_CHECKING:
    from .backend import CudaBackend

_LEAST_EVENTS, _MOST_EVENTS = 16, 1 << 16
_MEMORY_SHARE = 8


class _Tier:
    """The program for calls of up to `capacity` events."""

    def __init__(self, schedule: Schedule, capacity: int, backend: "CudaBackend", constants: Constants) -> None:
        self.program = program = Program(schedule, capacity, backend, constants.refs)
        self.commands = functools.lru_cache(8)(
            lambda events: commands.compiled(program.device, program.commands(events))
        )


class GpuEngine(Engine):
    """Calls are queued one after the other on one stream, so that all callers can share a scratchpad."""

    def __init__(self, graph: Graph, backend: "CudaBackend") -> None:
        self.backend, self.device, self.schedule = backend, backend.device, Schedule(graph)
        self.inputs, self.outputs = ([graph.types[name] for name in names] for names in (graph.inputs, graph.outputs))
        self.names = [outside(name) for name in graph.inputs + graph.outputs]
        self.constants = Constants(self.device, graph)
        self._tiers: dict[int, _Tier] = {}
        self._scratchpad = DeviceArray(self.device, (0,))
        self.most = _LEAST_EVENTS
        self.most = most_events(self.device, self._tier(1).program, _MEMORY_SHARE, _MOST_EVENTS)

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
        empty: Any = functools.partial(DeviceArray, device) if any(map(on_device, inputs)) else np.empty
        outputs = [empty(tensor.sized(events), tensor.dtype) for tensor in self.outputs]
        arrays, chunk = [*inputs, *outputs], min(events, self.most)
        with device:
            windows = {
                position: DeviceArray(device, tensor.sized(chunk), tensor.dtype)
                for position, (array, tensor) in enumerate(zip(arrays, tensors, strict=True))
                if tensor.per_event and not on_device(array)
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
                    if position not in windows and tensor.per_event:
                        addresses[position] += tensor.nbytes(first)
                    elif position in windows and position < len(inputs):
                        upload(device, starts[position], arrays[position][rows])
                self._compute(min(chunk, events - first), addresses)
                for position in (position for position in windows if position >= len(inputs)):
                    download(device, starts[position], arrays[position][rows])
            staging.finish()
        return outputs

    def explain(self, events: int) -> Explanation:
        return self._tier(events).program.explain()

    def _tier(self, events: int) -> _Tier:
        """Capacities are powers of four."""
        capacity = min(max(1 << ((events - 1).bit_length() + 1) // 2 * 2, _LEAST_EVENTS), self.most)
        if capacity not in self._tiers:
            self._tiers[capacity] = _Tier(self.schedule, capacity, self.backend, self.constants)
        return self._tiers[capacity]

    def _compute(self, events: int, addresses: list[int]) -> None:
        tier = self._tier(events)
        program = tier.program
        if self._scratchpad.nbytes < program.arenas["scratchpad"].nbytes:
            self._scratchpad = DeviceArray(self.device, (program.nbytes,))
        bases = dict(zip(self.names, addresses, strict=True))
        bases["scratchpad"] = self._scratchpad.address
        debug = self.backend.options.debug
        if debug:
            program.poison(bases, "scratchpad")
        commands.run(self.device, tier.commands(events), bases)
        if debug:
            program.check(bases)
