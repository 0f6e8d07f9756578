"""A recurrent layer written out step by step in plain operators. `ops.Recurrent` has the equations."""

from collections.abc import Sequence

import numpy as np

from ....graph import known, ops
from ..draft import Draft, Value, integers
from .functions import activated


def unrolled(
    d: Draft, op: ops.Recurrent, x: Value, real: str | None, initial: Sequence[str | None], weights: Sequence[Value]
) -> list[str]:
    """The outputs of ONNX's own operator. x and `real` have the steps first; x's type holds the first two sizes."""
    steps, zero = known(x.shape[0]), np.zeros((), x.dtype)
    sides = []
    for side in range(op.directions):
        cell = _Cell(d, op, side, weights)
        inputs = d.add("Add", d.add("MatMul", x, cell.input), cell.columns(cell.bias, 0, op.gates))
        state = [_part(d, start, side) if start else d.expand(zero, (x.shape[1], op.hidden)) for start in initial]
        outputs = [""] * steps
        for t in range(steps)[:: -1 if side or op.direction == "reverse" else 1]:
            new = cell.step(_part(d, inputs, t), *state)
            live = real and _part(d, real, t)
            state = [d.add("Where", live, *pair) for pair in zip(new, state, strict=True)] if live else new
            outputs[t] = d.add("Where", live, new[0], zero) if live else new[0]
        sides.append([_stacked(d, outputs, 0), *state])
    return [_stacked(d, parts, 0 if position else 1) for position, parts in enumerate(zip(*sides, strict=True))]


def _part(d: Draft, x: Value | str, index: int) -> str:
    return d.add("Gather", x, np.array(index, np.int64), axis=0)


def _stacked(d: Draft, parts: Sequence[str], axis: int) -> str:
    return d.add("Concat", *(d.unsqueeze(part, axis) for part in parts), axis=axis)


class _Cell:
    """One direction of one layer."""

    def __init__(self, d: Draft, op: ops.Recurrent, side: int, weights: Sequence[Value]) -> None:
        self.d, self.op, self.dtype = d, op, weights[0].dtype
        self.input, recurrent, self.bias, *peepholes = (_part(d, array, side) for array in weights)
        self.recurrent = [self.columns(recurrent, gate, 1) for gate in range(op.gates)]
        self.peepholes = [_part(d, array, gate) for array in peepholes for gate in range(3)]
        self.inner_bias = self.columns(self.bias, op.gates, 1) if op.linear_before_reset else None
        self.activations = op.activations[side * len(op.activations) // op.directions :]

    def columns(self, array: str, first: int, gates: int) -> str:
        return self.d.add(
            "Gather", array, integers(*range(first * self.op.hidden, (first + gates) * self.op.hidden)), axis=-1
        )

    def step(self, inputs: str, h: str, c: str = "") -> list[str]:
        add, op = self.d.add, self.op
        a = self.d.add_all("Split", op.gates, inputs, axis=1, num_outputs=op.gates)

        def gate(number: int, activation: int, peephole: int = 0, seen: str = "") -> str:
            total = add("Add", a[number], add("MatMul", h, self.recurrent[number]))
            if self.peepholes and seen:
                total = add("Add", total, add("Mul", self.peepholes[peephole], seen))
            return self._activated(activation, total)

        if op.cell == "rnn":
            return [gate(0, 0)]
        if op.cell == "lstm":
            i = gate(0, 0, 0, c)
            f = self._complement(i) if op.coupled else gate(1, 0, 1, c)
            c = add("Add", add("Mul", f, c), add("Mul", i, gate(2, 1)))
            return [add("Mul", gate(3, 0, 2, c), activated(self.d, self.activations[2], c, self.dtype)), c]
        r, z = gate(0, 0), gate(1, 0)
        if self.inner_bias:
            reset = add("Mul", r, add("Add", add("MatMul", h, self.recurrent[2]), self.inner_bias))
        else:
            reset = add("MatMul", add("Mul", r, h), self.recurrent[2])
        n = self._activated(1, add("Add", a[2], reset))
        return [add("Add", add("Mul", z, h), add("Mul", self._complement(z), n))]

    def _activated(self, which: int, x: str) -> str:
        if self.op.clip is not None:
            x = self.d.add("Clip", x, np.array(-self.op.clip, self.dtype), np.array(self.op.clip, self.dtype))
        return activated(self.d, self.activations[which], x, self.dtype)

    def _complement(self, x: str) -> str:
        return self.d.add("Sub", np.ones((), self.dtype), x)
