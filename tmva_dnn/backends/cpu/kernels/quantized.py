"""int8: the recurrent grid with byte products, and coding on its own."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from ....graph import ops
from ....records import Array
from ....schedule import Memory
from ...base import Problem
from .. import instruction_sets
from .base import Command, CpuKernel, Fields, Operands, Target, address, extent, last_size
from .recurrent import FIRST_WEIGHT, Recurrent


class Int8Recurrent(Recurrent):
    op = ops.Int8Recurrent
    name = "int8 grid"

    def __init__(self, problem: Problem, backend: Target) -> None:
        weights, self.scalings = problem.op.split(problem.constants[FIRST_WEIGHT:])
        inputs = problem.inputs[: FIRST_WEIGHT + len(weights)]
        super().__init__(replace(problem, op=problem.op.grid, inputs=inputs, training=False), backend)
        self.vnni = instruction_sets.has_vnni(backend.instruction_set)
        self.arithmetic = self.native.BYTES_VNNI if self.vnni else self.native.BYTES

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        if any(array is None for array in problem.constants[FIRST_WEIGHT:]):
            return "its weights are not constant"
        return super().declines(problem, backend)

    @property
    def cut(self) -> int:
        return int(self.native.WORDS if self.backend.instruction_set == "amx" else self.native.UNCUT)

    def book(self, memory: Memory) -> None:
        super().book(memory)
        self.name = f"int8 {self.name}" + ", VNNI" * self.vnni
        size = self.block * self.span * (max(*self.inputs, self.problem.op.hidden) // 4 + 2) + self.native.VECTOR_LANES
        self.scratch["coded"] = self.book_both(memory, "coded", (size,))

    def _depth(self, terms: int) -> int:
        return int(self.native.coded_depth(terms))

    def _matrices(self, layer: int, side: int) -> list[Array]:
        """Four rows make one, whose elements pass for float32. The scales are the last row."""
        matrices = []
        for weight, scales in zip(super()._matrices(layer, side), self.scalings[layer][0], strict=True):
            fours = np.pad(weight, ((0, -len(weight) % 4), (0, 0))).reshape(-1, 4, weight.shape[1])
            words = np.ascontiguousarray(fours.transpose(0, 2, 1)).view(np.int32)[:, :, 0]
            matrices.append(np.concatenate([words, scales[side, None].view(np.int32)]))
        return matrices

    def _codings(self, layer: int) -> Fields:
        return dict(zip(("input_coding", "state_coding"), map(address, self.scalings[layer][1:]), strict=True))


class Quantize(CpuKernel):
    op: ClassVar[type[ops.Op]] = ops.Quantize
    name = "vector"

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        return None

    def forward(self, o: Operands) -> list[Command]:
        y = self.problem.output
        sizes = {"rows": extent(y, -1), "columns": last_size(y), "inverse": y.dtype == "float32"}
        return [self.native.coding(sizes | {"x": o.inputs[0], "coding": o.inputs[1], "y": o.outputs[0]})]


class Dequantize(Quantize):
    op = ops.Dequantize
