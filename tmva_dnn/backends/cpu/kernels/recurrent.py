"""Recurrent layers: chooses how events, steps and hidden units are blocked, and books the grid's buffers."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from ....graph import ops
from ....records import Array
from ....schedule import Booking, Memory
from ....schedule.memory import round_up
from .base import Command, CpuKernel, Fields, Operands, address, extent

_CACHED_WEIGHT_BYTES = 1 << 20  # of one layer and direction: more than this leaves a core's second-level cache
_NARROWED_BYTES = 56 << 10  # fewer are mostly read from the first-level cache
_SMALL = {"block": 64, "span_bytes": 1 << 18}
_LARGE = {"block": 96, "span_bytes": 1 << 22}
_UNIT_BLOCKS = 64, 128  # for small and large weights, where the steps take the matrix unit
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
        self.name += ", AMX" * self.on_unit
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
        self._book_products(memory)
        self._book_pairs(memory)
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
        own = self.events if self.together else -(-self.events // threads)
        sizes = _LARGE if large else _SMALL
        if self._choose_unit(own, _UNIT_BLOCKS[large]):
            sizes = sizes | {"block": _UNIT_BLOCKS[large]}
        usual = op.plain and len(stages) == 1 and not self.arithmetic
        self.lone_rows = usual and not (shareable or self.problem.training)
        bounded = op.plain and self.dtype == "float32" and not (self.arithmetic or self.problem.training)
        self.narrow = bounded and self.backend.instruction_set == "avx512_zen" and weight_bytes >= _NARROWED_BYTES
        self.block = -(-own // -(-own // sizes["block"]))
        self.span = max(1, min(self.steps, sizes["span_bytes"] // (self.block * op.gates * op.hidden * self.itemsize)))
        self.span = -(-self.steps // -(-self.steps // self.span)) if self.problem.training else self.span
        # A layer can hand on a few steps at a time only if the next runs the same way, and no backward pass follows.
        self.window = self.steps if self.problem.training or op.directions > 1 or op.layers == 1 else self.span

    def _choose_unit(self, events: int, block: int) -> bool:
        """Settle whether any product takes the matrix unit, and tell whether those of the steps do."""
        op, pays, panel = self.problem.op, self.native.cut_pays, self.native.PANEL_COLUMNS
        columns, depth = op.gates * op.hidden, self._depth(op.hidden)
        cached = self._cut_size(columns) * self.itemsize <= _CACHED_WEIGHT_BYTES * 5 // 4
        stepwise = bool(pays(self.cut, min(events, block), columns, depth, cached))
        # The input product and the gradients take many steps at once.
        terms = max(*self.inputs, op.hidden * self.problem.training)
        self.on_unit = stepwise or pays(self.cut, events * self.steps, columns, self._depth(terms), False)
        if stepwise and op.hidden >= panel * self.backend.threads:
            self.part = panel
        self.cut_weights = depth * self._packed_columns() if stepwise and cached else 0
        return stepwise

    def _largest_left(self, depth: int) -> tuple[int, int]:
        """Bounds on the rows and depth of any product's left operand. The gradients' products swap the extents."""
        op, rows = self.problem.op, self.block * self.span
        most = max(rows, depth, op.gates * op.hidden)
        return (most, most) if self.problem.gradients else (rows, depth)

    def _book_products(self, memory: Memory) -> None:
        panel = 0
        if not self.constant or self.problem.gradients:
            self.scratch["packed_recurrent"] = self.book_both(memory, "packed", (self._packed_size(),))
            panel = self.native.PANEL_ELEMENTS
        if self.on_unit:
            depth = self._depth(max(self.problem.op.hidden, *self.inputs))
            panel = self.native.cut_scratch(self.cut, *self._largest_left(depth))
            self.scratch["ready_states"] = self.book_both(memory, "ready states", (self._cut_size(self.block),))
        if panel:
            self.scratch["panel"] = self.book_both(memory, "panel", (panel,))

    def _book_pairs(self, memory: Memory) -> None:
        op, native = self.problem.op, self.native
        columns, depth = op.gates * op.hidden, max(op.hidden, *self.inputs)
        pays = functools.partial(self.pairs_pay, columns=columns, kept=self.constant)
        self.paired = not self.arithmetic and pays(self.block * self.steps, depth=depth)
        if not self.paired:
            return
        self.name += ", paired terms"
        sizes = {"pairs": native.pairs_scratch(*self._largest_left(depth))}
        if pays(self.block * (self.steps - 1), depth=op.hidden):
            sizes["ready_states"] = native.balanced_left_size(self.block, op.hidden)
            if not self.constant or self.problem.gradients:
                sizes["balanced_recurrent"] = self._balanced_size()
        self.scratch |= {name: self.book_both(memory, name.replace("_", " "), (size,)) for name, size in sizes.items()}

    def _balanced_size(self) -> int:
        op = self.problem.op
        return int(op.gates * self.native.balanced_right_size(op.hidden, round_up(op.hidden, self.part)))

    def _depth(self, terms: int) -> int:
        """The steps of a product."""
        return terms

    def _cut_size(self, lines: int) -> int:
        """Of an operand of the recurrent product."""
        return int(self.native.cut_size(self.cut, lines, self._depth(self.problem.op.hidden)))

    def _packed_columns(self) -> int:
        return int(self.problem.op.gates * round_up(self.problem.op.hidden, self.part))

    def _packed_size(self) -> int:
        columns = self._packed_columns()
        return self._depth(self.problem.op.hidden) * columns + (self._cut_size(columns) if self.cut_weights else 0)

    def _packing(self) -> Fields:
        """The fields of the grid that settle how R is packed."""
        return {
            **{name: getattr(self.problem.op, name) for name in ("hidden", "gates")},
            **{name: getattr(self, name) for name in ("part", "arithmetic", "cut_weights")},
            "cut": self.cut if self.on_unit else self.native.UNCUT,
            "stage_count": len(self.stages),
            "stages": (self.stages * 2)[:2],
        }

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
            native.pack_recurrent(self._packing(), address(recurrent), target)

        sizes = depth * round_up(columns, native.VECTOR_LANES), self._packed_size()
        packed = {
            name: self.prepacked(source, (name, side, op, self.part, size), size, pack)
            for name, source, size, pack in zip(
                ("weight", "packed_recurrent"), sources, sizes, (pack_weight, pack_recurrent), strict=False
            )
            if source is not None
        }
        forms = {
            "balanced_weight": (sources[0], self.paired * native.balanced_right_size(depth, columns)),
            "balanced_recurrent": (sources[1], ("ready_states" in self.scratch) * self._balanced_size()),
            "narrow_recurrent": (sources[1], self.narrow * native.narrow_size(op.hidden, self._packed_columns())),
        }
        return packed | {
            name: self.spare(source, (name, side, op, self.part, self.lone_rows), size)
            for name, (source, size) in forms.items()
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
            slot |= dict.fromkeys(("packed_recurrent", "balanced_weight", "balanced_recurrent", "narrow_recurrent"), 0)
            slot |= self._prepack(layer, side) if self.constant and not backward else {}
            slots.append(self.native.recurrent_slot(slot | self._codings(layer) | {"inputs": self.inputs[layer]}))
        return {
            **{name: getattr(op, name) for name in ("width", "layers", "directions", "sequence")},
            **{name: getattr(self, name) for name in ("steps", "together", "block", "span", "window", "time_first")},
            **self._packing(),
            **dict(zip(("x", "lengths", "h0", "c0"), o.inputs, strict=False)),
            **dict(zip(("y", "h_final", "c_final"), o.outputs, strict=False)),
            "events": extent(self.problem.input(0), 1),
            "reverse": op.direction == "reverse",
            "lone_rows": self.lone_rows,
            "training": self.problem.training,
            "options": [self._options(0), self._options(1)],
            "slots": self._structs(slots),
            "packed_recurrent": 0,
            "panel": 0,
            "coded": 0,
            "ready_states": 0,
            "pairs": 0,
            "balanced_recurrent": 0,
            **{name: o.at(booking) for name, booking in self.kept.items()},
            **{name: o.at(bookings[backward]) for name, bookings in self.scratch.items()},
        }
