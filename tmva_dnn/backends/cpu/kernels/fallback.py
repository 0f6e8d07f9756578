"""Runs an op's NumPy definition as one command of a program."""

from typing import Any

import numpy as np

from ....graph import Tensor, ops
from ....records import Array
from ....schedule import Booking, Memory
from ...base import Problem
from ...numpy.definition import Definition
from .. import instruction_sets
from .base import Command, CpuKernel, Operands, Target


class Fallback(CpuKernel):
    name = "numpy (slower)"
    together = True

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        return None

    def book(self, memory: Memory) -> None:
        self.chunkable = not self.problem.training
        self.definition = Definition(self.problem, self.backend)
        self.definition.book(memory)

    def forward(self, o: Operands) -> list[Command]:
        runtime, definition, step = instruction_sets.runtime(), self.definition, o.step
        places: dict[str | Booking, tuple[int, Tensor]] = {name: o.named(name) for name in step.tensors}
        places |= {booking: (o.at(booking), tensor) for booking, tensor in definition.workspace.values()}

        def run(bases: list[int], events: int, *state: int) -> None:
            def view(what: str | Booking, _: Any = None) -> Array:
                reference, tensor = places[what]
                base, offset = divmod(reference, 1 << runtime.REF_SHIFT)
                return np.ndarray(
                    tensor.sized(events), tensor.dtype, runtime.memory(bases[base] + offset, tensor.nbytes(events))
                )

            definition.run(step, view, ops.StepState(*state))

        return [runtime.callback(run)]

    backward = forward
