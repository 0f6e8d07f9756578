"""Recurrent layers: chooses how events, steps and hidden units are blocked, and books the grid's buffers."""

import math
from typing import Any, ClassVar

import numpy as np

from ....graph import ops
from ....records import Array
from ....schedule import Booking, Memory
from ....schedule.memory import round_up
from .base import Command, CpuKernel, Fields, Operands, address, extent

_CACHED_WEIGHT_BYTES = 1 << 20  # of one layer and direction: more than this leaves a core's second-level cache
_SMALL = {"block": 48, "span_bytes": 1 << 18}
_LARGE = {"block": 96, "span_bytes": 1 << 22}
FIRST_WEIGHT = 4


class Recurrent(CpuKernel):
    op: ClassVar[type[ops.Op]] = ops.Recurrent
    arithmetic, time_first = 0, False

    def book(self, memory: Memory) -> None:
        problem, op = self.problem, self.problem.op
        self.events, self.steps, features = problem.input(0).sized(problem.capacity)
        self.each, self.slots = len(op.weights(0, 0)), op.layers * op.directions
        self.inputs = [op.width if layer else features for layer in range(op.layers)]
        self.constant = all(array is not None for array in problem.constants[FIRST_WEIGHT:])
        self._choose_blocks()
        self.name = "grid" + ", packed once" * self.constant + ", split by weights" * self.together
        hidden, rows, alone = op.hidden, self.block * self.span, not self.together
        lanes = self.native.VECTOR_LANES
        units = hidden if alone else round_up(-(-hidden // self.backend.threads), self.part) + self.part
        few = min(self.block, self.native.FEW_ROWS) * op.gates * round_up(units, self.part)
        tile = max(few, self.block * max(op.gates * self.part, units * (len(self.stages) > 1)))
        self.scratch = {
            "states": self.book_both(
                memory, "states", (2, self.slots, round_up(self.block * hidden, lanes)), private=alone
            ),
            "packed_inputs": self.book_both(memory, "inputs", (rows, max(self.inputs)), private=alone),
            "order": self.book_both(memory, "order", (2, self.block), "int32"),
            "tile": self.book_both(memory, "tile", (tile,)),
        }
        if not self.constant or problem.gradients:
            self.scratch["packed_recurrent"] = self.book_both(memory, "packed", (self._packed_size(hidden),))
            self.scratch["panel"] = self.book_both(memory, "panel", (self.native.PANEL_ELEMENTS,))
        widths = {"gate_values": op.gates * hidden, "previous": hidden, "extra": hidden * (op.cell != "rnn")}
        self.kept: dict[str, Booking] = {}
        for name, width in widths.items():
            shape = (self.events, self.steps, self.slots, width) if problem.training else (rows * width + lanes,)
            self.kept[name] = self._keep(memory, name, shape)
        layers = (self.events, op.layers - 1) if problem.training else (2 * (op.layers > 1), self.block)
        self.kept["between"] = self._keep(memory, "between", (*layers, self.window, op.width))
        if problem.gradients:
            self.bias_size = op.weights(0, 0)["bias"][1]
            shapes = {
                "dgates": (rows, self.bias_size),
                "dbetween": (2 * (op.layers > 1), self.block, self.steps, op.width),
            }
            self.backward_scratch = {
                name: memory.scratch(name, shape, self.dtype, during="backward", private=alone)
                for name, shape in shapes.items()
            }
            for position in range(FIRST_WEIGHT, len(problem.inputs)):
                self.book_partials(memory, position, self.backend.threads if alone else 1)

    def forward(self, o: Operands) -> list[Command]:
        return [self.native.recurrent(self._grid(o, 0))]

    def backward(self, o: Operands) -> list[Command]:
        slots = [
            self.native.recurrent_slot_gradients(
                self._slot(layer, side, lambda position, offset: self.partial(o, position, offset))
            )
            for layer, side in np.ndindex(self.problem.op.layers, self.problem.op.directions)
        ]
        fields = {"grid": self._grid(o, 1), "bias_size": self.bias_size, "slot_gradients": self._structs(slots)}
        fields |= dict(zip(("dy", "dh_final", "dc_final"), o.output_gradients, strict=False))
        fields |= {"dx": o.input_gradients[0], "dh0": o.input_gradients[2], "dc0": o.input_gradients[3]}
        return [
            self.native.recurrent_backward(
                fields | {name: o.at(booking) for name, booking in self.backward_scratch.items()}
            )
        ]

    def _choose_blocks(self) -> None:
        op, native, threads = self.problem.op, self.native, self.backend.threads
        kinds = {
            "gru": [("linear_gru", 0, 3)] if op.linear_before_reset else [("gru_gates", 0, 2), ("gru_candidate", 2, 1)]
        }
        stages = kinds.get(op.cell, [(op.cell, 0, op.gates)])
        self.stages = [
            {"kind": native.CELL_STAGES.index(kind), "first_gate": first, "gates": gates}
            for kind, first, gates in stages
        ]
        weight_bytes = op.hidden * op.gates * op.hidden * (1 if self.arithmetic else self.itemsize)
        large = weight_bytes > _CACHED_WEIGHT_BYTES
        # With few events for each thread, reading the weights takes longer than multiplying by them.
        shareable = weight_bytes > _CACHED_WEIGHT_BYTES // 3
        self.together = threads > 1 and (large or (shareable and self.events <= 8 * threads))
        # Whole panels are fastest, but threads can share smaller parts more evenly.
        panel, lanes = native.PANEL_COLUMNS, native.VECTOR_LANES
        self.part = lanes * max(1, panel // lanes // stages[0][2]) if shareable else panel
        usual = op.plain and len(stages) == 1 and not self.arithmetic
        self.lone_rows = usual and not (shareable or self.problem.training)
        sizes, own = _LARGE if large else _SMALL, self.events if self.together else -(-self.events // threads)
        self.block = -(-own // -(-own // sizes["block"]))
        self.span = max(1, min(self.steps, sizes["span_bytes"] // (self.block * op.gates * op.hidden * self.itemsize)))
        self.span = -(-self.steps // -(-self.steps // self.span)) if self.problem.training else self.span
        # A layer can hand on a few steps at a time only if the next runs the same way, and no backward pass follows.
        self.window = self.steps if self.problem.training or op.directions > 1 or op.layers == 1 else self.span

    def _packed_size(self, depth: int) -> int:
        op = self.problem.op
        size: int = depth * op.gates * round_up(op.hidden, self.part)
        return size

    def _keep(self, memory: Memory, name: str, shape: tuple[int, ...]) -> Booking:
        if self.problem.training:
            return memory.workspace(name, shape, self.dtype)
        return memory.scratch(name, shape, self.dtype, private=not self.together)

    def _structs(self, structs: list[bytes]) -> int:
        return self.table(np.frombuffer(b"".join(structs), np.int64))

    def _slot(self, layer: int, side: int, locate: Any) -> Fields:
        """For each weight of a layer, what `locate` makes of its position among the inputs and a direction's offset."""
        shapes = list(self.problem.op.weights(layer, self.inputs[0]).values())
        first = FIRST_WEIGHT + layer * self.each
        found = [locate(first + i, side * math.prod(shape[1:])) for i, shape in enumerate(shapes)]
        return dict(zip(("weight", "recurrent", "bias", "peepholes"), [*found, locate(-1, 0)], strict=False))

    def _matrices(self, layer: int, side: int) -> list[Array]:
        """The constant W and R as the products take them."""
        first = FIRST_WEIGHT + layer * self.each
        return [array[side] for array in self.problem.constants[first : first + 2] if array is not None]

    def _prepack(self, layer: int, side: int) -> Fields:
        op, native, (weight, recurrent) = self.problem.op, self.native, self._matrices(layer, side)
        sources, (depth, columns) = self.problem.constants[FIRST_WEIGHT + layer * self.each :], weight.shape

        def pack_weight(target: int) -> None:
            native.pack(address(weight), depth, columns, columns, target)

        def pack_recurrent(target: int) -> None:
            native.pack_recurrent(
                op.hidden, op.gates, self.part, self.arithmetic, self.stages, address(recurrent), target
            )

        sizes = depth * round_up(columns, native.VECTOR_LANES), self._packed_size(len(recurrent))
        return {
            name: self.prepacked(source, (name, side, op, self.part), size, pack)
            for name, source, size, pack in zip(
                ("weight", "packed_recurrent"), sources, sizes, (pack_weight, pack_recurrent), strict=False
            )
            if source is not None
        }

    def _codings(self, layer: int) -> Fields:
        return {"input_coding": 0, "state_coding": 0}

    def _options(self, side: int) -> Fields:
        op = self.problem.op
        count = len(op.activations) // op.directions
        functions = (op.activations[side % op.directions * count :][:count] * 3)[:3]
        return {
            "plain": op.plain,
            "coupled": op.coupled,
            "clip": op.clip or math.inf,
            "functions": list(map(self.function, functions)),
        }

    def _grid(self, o: Operands, backward: int) -> Fields:
        op, slots = self.problem.op, []
        for layer, side in np.ndindex(op.layers, op.directions):
            slot = self._slot(
                layer, side, lambda position, offset: o.inputs[position] + offset * self.itemsize if position > 0 else 0
            )
            slot |= self._prepack(layer, side) if self.constant and not backward else {"packed_recurrent": 0}
            slots.append(self.native.recurrent_slot(slot | self._codings(layer) | {"inputs": self.inputs[layer]}))
        return {
            **{name: getattr(op, name) for name in ("hidden", "gates", "width", "layers", "directions", "sequence")},
            **{
                name: getattr(self, name)
                for name in ("steps", "together", "block", "span", "window", "part", "arithmetic", "time_first")
            },
            **dict(zip(("x", "lengths", "h0", "c0"), o.inputs, strict=False)),
            **dict(zip(("y", "h_final", "c_final"), o.outputs, strict=False)),
            "events": extent(self.problem.input(0), 1),
            "reverse": op.direction == "reverse",
            "lone_rows": self.lone_rows,
            "training": self.problem.training,
            "stage_count": len(self.stages),
            "stages": (self.stages * 2)[:2],
            "options": [self._options(0), self._options(1)],
            "slots": self._structs(slots),
            "packed_recurrent": 0,
            "panel": 0,
            "coded": 0,
            **{name: o.at(booking) for name, booking in self.kept.items()},
            **{name: o.at(bookings[backward]) for name, bookings in self.scratch.items()},
        }
