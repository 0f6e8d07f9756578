"""The kernel that runs an op's NumPy definition. Other architectures fall back to it too."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...graph import ops
from ...records import Array
from ...schedule import Memory, Step
from ..base import Kernel


class Definition(Kernel):
    name = "numpy"

    def book(self, memory: Memory) -> None:
        problem = self.problem
        wanted = problem.op.workspace(*problem.inputs) if problem.training else {}
        self.workspace = {
            name: (memory.workspace(name, tensor.sized(problem.capacity), tensor.dtype), tensor)
            for name, tensor in wanted.items()
        }

    def run(self, step: Step, view: Callable[..., Array], state: ops.StepState) -> None:
        """`view(name)` gives a tensor's live events, and `view(booking, tensor)` those of a booking."""

        def views(names: Sequence[str | None]) -> list[Any]:
            return [None if name is None else view(name) for name in names]

        op, inputs, outputs = self.problem.op, views(step.node.inputs), views(step.node.outputs)
        call = ops.Call(self.problem.training, state, {name: view(*booked) for name, booked in self.workspace.items()})
        with np.errstate(all="ignore"):
            if step.backward:
                call.outputs, call.gradients, call.wanted = (
                    outputs,
                    views(step.output_gradients),
                    self.problem.gradients,
                )
                results, targets = op.backward(call, *inputs), views(step.input_gradients)
            else:
                results, targets = op.forward(call, *inputs), outputs
            for target, result in zip(targets, results if isinstance(results, tuple) else (results,), strict=False):
                if target is not None:
                    target[...] = result


def typed_view(buffer: Array, offset: int, shape: tuple[int, ...], dtype: str) -> Array:
    return np.ndarray(shape, dtype, buffer, offset)
