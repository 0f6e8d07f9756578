"""Runs steps on consecutive batches as replayed graphs. What changes between them lies in a control block."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...records import Array
from . import commands
from .arrays import DeviceArray, upload
from .commands import THREADS, Command, Ref, Shape
from .driver import Device
from .feeding import Portion
from .kernels.base import Family
from .program import Program
from .replay import Replay

_MOST_UNROLLED = 8
_GRAPH_COMMANDS = 128
_PORTION_ROWS = 1 << 20
_PORTION_STEPS = 4096


class Control:
    """For a portion of the events: the steps' states and paces, the sample's addresses and the order of its rows.

    `totals` collects losses, in one place for each block of a resident kernel.
    """

    def __init__(self, device: Device, columns: int, batch: int) -> None:
        self.device, self.most_steps = device, min(max(_PORTION_ROWS // batch, 1), _PORTION_STEPS)
        layout = [
            ("states", np.uint32, (_MOST_UNROLLED, 3)),
            ("arrivals", np.uint32, (2,)),
            ("samples", np.uint64, (columns,)),
            ("paces", np.float64, (self.most_steps, 3)),
        ]
        self._header: Any = np.zeros((), layout)
        self._buffers = {
            "control": DeviceArray(device, (self._header.nbytes,)),
            "order": DeviceArray(device, (self.most_steps * batch,), np.int64),
            "totals": DeviceArray(device, (device.processors,), np.float64),
        }
        self.totals = self._buffers["totals"]
        self.bases = {name: buffer.address for name, buffer in self._buffers.items()}
        self.refs = {name: Ref(name, 0, buffer.nbytes, 8) for name, buffer in self._buffers.items()}
        for name, (kind, start) in self._header.dtype.fields.items():
            self.refs[name] = Ref("control", start, start + kind.itemsize, kind.base.itemsize)

    def write(self, portion: Portion, seed: int, first_step: int, paces: Array) -> None:
        header = self._header
        header["states"] = seed % 2**32, first_step % 2**32, 0
        header["states"][:, 2] = np.arange(_MOST_UNROLLED)
        header["samples"], header["paces"][: len(paces)] = portion.addresses, paces
        used = self.refs["paces"].start + paces.nbytes
        upload(self.device, self.bases["control"], header.reshape(1).view(np.uint8)[:used])
        upload(self.device, self.bases["order"], portion.order.astype(np.int64, copy=False))


class Stepper:
    """A step gathers a batch, runs the program, adds up the losses and ends with the commands of `closing(state)`.

    The first step of each size is launched directly, which also lets libraries settle before they are captured.
    """

    def __init__(
        self,
        program: Program,
        family: Family,
        control: Control,
        bases: Mapping[str, int],
        closing: Callable[[Ref], list[Command]] = lambda state: [],
    ) -> None:
        self.program, self.family, self.control, self.closing = program, family, control, closing
        self._scratchpad = DeviceArray(program.device, (program.nbytes,))
        self.bases = {**bases, **control.bases, "scratchpad": self._scratchpad.address}
        self._unrolled: dict[int, int] = {}
        self._replays: dict[tuple[int, int], Replay] = {}

    def run(self, rows: int, taken: Callable[[int], None] = lambda steps: None) -> None:
        """Queue the steps for the rows in the control block, and tell `taken` about them as they are queued."""
        program, batch = self.program, self.program.capacity
        program.poison(self.bases, "scratchpad")
        while rows:
            events, steps = min(rows, batch), 1
            if events not in self._unrolled:
                queued = commands.compiled(program.device, self.commands(events, 1))
                commands.run(program.device, queued, self.bases)
                self._unrolled[events] = min(max(_GRAPH_COMMANDS // len(queued), 1), _MOST_UNROLLED)
            else:
                steps = self._unrolled[events] if rows >= self._unrolled[events] * batch else 1
                if (events, steps) not in self._replays:
                    self._replays[events, steps] = Replay(program.device, self.commands(events, steps), self.bases)
                self._replays[events, steps].run(program.device, self.bases)
            taken(steps)
            rows -= events * steps
        program.check(self.bases)

    def commands(self, events: int, steps: int) -> list[Command]:
        program, family, refs = self.program, self.family, self.control.refs
        losses, queued = program.tensor(program.schedule.graph.outputs[0]), []
        for turn in range(steps):
            state = refs["states"] + 3 * turn
            queued += self._gathers(events, state)
            queued += program.commands(events, batch=program.capacity, state=state)
            queued.append(
                family.launch("batch", "tally", Shape((1,)), losses=losses, total=refs["totals"], events=events)
            )
            queued += self.closing(state)
        advance = family.each("batch", "advance", 1, states=refs["states"], count=_MOST_UNROLLED, steps=steps)
        return [*queued, advance]

    def _gathers(self, events: int, state: Ref) -> list[Command]:
        program, refs, graph = self.program, self.control.refs, self.program.schedule.graph
        launches: list[Command] = []
        for first in range(0, len(graph.inputs), 8):
            names = graph.inputs[first : first + 8]
            words = [graph.types[name].nbytes(1) // 4 for name in names]
            shape = Shape((-(-events * max(words) // (4 * THREADS)), len(names)))
            source = {"samples": refs["samples"] + first, "order": refs["order"], "state": state}
            batches = {"batch": program.capacity, "events": events, "batches": [*map(program.tensor, names)]}
            launches.append(self.family.launch("batch", "gather", shape, words=words, **source, **batches))
        return launches
