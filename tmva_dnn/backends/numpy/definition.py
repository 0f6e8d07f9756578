"""The kernel that runs an op's NumPy definition. Other architectures fall back to it too."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...graph import ops
from ...records import Array
from ...schedule import Memory, Step
from ..base import Kernel

_RUN_ELEMENTS = 1 << 17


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

        inputs, outputs, gradients = views(step.node.inputs), views(step.node.outputs), views(step.output_gradients)
        targets = views(step.input_gradients) if step.backward else outputs
        call = ops.Call(self.problem.training, state, {name: view(*booked) for name, booked in self.workspace.items()})
        call.outputs, call.gradients, call.wanted = outputs, gradients, self.problem.gradients
        define = self.problem.op.backward if step.backward else self.problem.op.forward
        with np.errstate(all="ignore"):
            if self.problem.op.by_event and max(inputs[0].size, outputs[0].size) > _RUN_ELEMENTS:
                _in_runs(define, call, inputs, targets)
            else:
                for target, result in zip(targets, _several(define(call, *inputs)), strict=False):
                    if target is not None:
                        target[...] = result


def _in_runs(define: Callable[..., Any], call: ops.Call, inputs: list[Any], targets: list[Any]) -> None:
    """Take a few events at a time, so that temporaries stay in cache. The weights' gradients add up over the runs."""
    (x, *weights), (y,), gradients = inputs, call.outputs, call.gradients
    elements = max([_RUN_ELEMENTS, *(weight.size for weight in weights if weight is not None)])
    length = max(1, len(x) * elements // max(x.size, y.size))
    for first in range(0, len(x), length):
        run = slice(first, first + length)
        call.outputs, call.gradients = [y[run]], [dy[run] for dy in gradients]
        own, *shares = _several(define(call, x[run], *weights))
        if targets[0] is not None:
            targets[0][run] = own
        for total, share in zip(targets[1:], shares, strict=False):
            if total is not None:
                total[...] = total + share if first else share


def _several(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def typed_view(buffer: Array, offset: int, shape: tuple[int, ...], dtype: str) -> Array:
    return np.ndarray(shape, dtype, buffer, offset)
