"""Dense layers."""

from collections.abc import Sequence

import numpy as np

from ....graph import ops
from ....schedule import Booking, Memory
from ....schedule.memory import round_up
from .base import Command, CpuKernel, Fields, Operands, address, extent

LEAST_SHARED_WEIGHTS = 1 << 16
_SPARSE_DENSITIES = {"avx512_zen": 0.6, "avx2": 0.55, "baseline": 0.55}  # up to which skipping zeros pays


class Dense(CpuKernel):
    op = ops.Dense

    def book(self, memory: Memory) -> None:
        problem, threads = self.problem, self.backend.threads
        self.inputs, self.outputs = problem.input(1).sized(1)
        rows, weights = problem.output.count(problem.capacity) // self.outputs, self.inputs * self.outputs
        self.together = threads > 1 and weights >= max(LEAST_SHARED_WEIGHTS, rows * (self.inputs + self.outputs))
        self.constant = problem.constants[1]
        self.name = (
            "product" + (", packed once" if self.constant is not None else "") + ", split by weights" * self.together
        )
        self.sparse = self.may_skip_zeros()
        shapes = [
            (rows, self.inputs, self.outputs, False),
            (rows, self.outputs, self.inputs, False),
            (self.inputs, rows, self.outputs, True),
        ]
        shapes = shapes if problem.gradients else shapes[:1]
        self.on_unit = any(self.native.cut_pays(self.cut, m, n, depth, False) for m, depth, n, _ in shapes)
        self.name += ", AMX" * self.on_unit
        sizes = [0]
        for count, depth, columns, transposed in shapes:
            sizes.append(self.on_unit * self.native.cut_scratch(self.cut, count, depth))
            if self.constant is None or problem.gradients:
                sizes.append(min(self.native.PANEL_ELEMENTS, depth * self.native.PANEL_COLUMNS))
            sizes.append(self.sparse * self.native.sparse_scratch(count, depth, columns, transposed))
        self.panels = self.book_both(memory, "panel", (max(sizes),))
        kept = self.constant is not None
        sizes = [self.native.pairs_scratch(m, k) for m, k, n, _ in shapes if self.pairs_pay(m, n, k, kept=kept)]
        self.pairs: Sequence[Booking | None] = self.book_both(memory, "pairs", (max(sizes),)) if sizes else [None, None]
        self.name += ", paired terms" * bool(sizes)
        self.sums = None
        if self.together and self.constant is None:
            self.sums = memory.scratch("sums", (rows, self.outputs), self.dtype, private=True)
        self.book_partials(memory, 1, 1 if self.together else threads)
        self.book_partials(memory, 2, threads)

    def may_skip_zeros(self) -> bool:
        """Skipping a zero would hide an infinite weight. A fit finds that out by itself."""
        return self.backend.fitting if self.constant is None else bool(np.isfinite(self.constant).all())

    def forward(self, o: Operands) -> list[Command]:
        fields = self._fields(o, 0)
        if (weight := self.constant) is not None and self.outputs > 1:

            def pack(target: int) -> None:
                self.native.pack(address(weight), self.inputs, self.outputs, self.outputs, target)

            size = self.inputs * round_up(self.outputs, self.native.VECTOR_LANES)
            fields |= {"packed": True, "weight": self.prepacked(weight, weight.shape, size, pack)}
            if self.pairs[0]:
                size = self.native.balanced_right_size(self.inputs, self.outputs)
                fields["balanced"] = self.spare(weight, (weight.shape, "balanced"), size)
        return [self.native.dense(fields)]

    def backward(self, o: Operands) -> list[Command]:
        gradients = {"dx": o.input_gradients[0], "dweight": self.partial(o, 1), "dbias": self.partial(o, 2)}
        return [self.native.dense_backward({"layer": self._fields(o, 1), "dy": o.output_gradients[0], **gradients})]

    def _fields(self, o: Operands, backward: int) -> Fields:
        return {
            "rows": extent(self.problem.output, -1),
            "inputs": self.inputs,
            "outputs": self.outputs,
            "together": self.together,
            "packed": False,
            "balanced": 0,
            "sparse": self.sparse * _SPARSE_DENSITIES.get(self.backend.instruction_set, 0.45),
            "cut": self.cut if self.on_unit else self.native.UNCUT,
            "x": o.inputs[0],
            "weight": o.inputs[1],
            "bias": o.inputs[2],
            "ending": self.ending(o),
            "y": o.outputs[0],
            "sums": self.spread(o, self.sums),
            "panel": o.at(self.panels[backward]),
            "pairs": o.at(self.pairs[backward]),
        }
