"""Recurrent stacks, as one sweep for each layer and direction."""

from collections.abc import Callable
from typing import Any

from ....graph import Node, known, ops
from ....graph.sizes import product
from ....records import Array
from ....schedule.memory import round_up
from ..loops import SAME, View, compute, value
from ..program import Program, writes
from ..text import block, literal
from .arithmetic import BINARY, function, function_type
from .packing import Layout, block_size, padded

_PADDED_BLOCKS = 4  # Gates narrower than this are padded to whole blocks. Wider ones are bound by reading the weights.


@writes(ops.Recurrent)
def recurrent(p: Program, node: Node, op: ops.Recurrent) -> None:
    Stack(p, node, op).write()


class Stack:
    def __init__(self, p: Program, node: Node, op: ops.Recurrent) -> None:
        self.p, self.node, self.op = p, node, op
        x = p.type(node.inputs[0])
        self.dtype, (self.events, self.steps, self.features) = x.dtype, x.shape
        line = block_size(x.dtype)
        self.units = round_up(op.hidden, line) if op.hidden < _PADDED_BLOCKS * line else op.hidden
        self.state, gates = round_up(op.hidden, line), round_up(op.gates * self.units, line)
        shapes = {
            "h": (self.events, self.state),
            "c": (self.events, self.state),
            "a": (self.events, self.steps, gates),
            "p": (self.events, gates),
        }
        self.room = [p.scratch(f"{node.name}.{name}", shape, x.dtype) for name, shape in shapes.items()]

    def write(self) -> None:
        p, node, op = self.p, self.node, self.op
        p.use("recurrent", self.dtype)
        shape = (self.events, self.steps, op.width)
        between = [p.scratch(f"{node.name}.between", shape, self.dtype) for _ in range(min(op.layers - 1, 2))]
        x = p.pointer(node.inputs[0])
        for layer in range(op.layers):
            last = layer == op.layers - 1
            y = p.pointer(node.outputs[0] if op.sequence else None) if last else between[layer % 2]
            if last and y != "nullptr" and node.inputs[1]:
                p.call("std::fill_n", y, product(shape), literal(0, self.dtype))
            for side in range(op.directions):
                self._load_states(layer * op.directions + side)
                self._sweep(layer, side, x, y)
                self._store_states(layer, side)
            x = y

    def matrix(self, layer: int, side: int, which: int, gates: range) -> str:
        """Some gates of the input (0) or the recurrent (1) weights."""
        layout = Layout(len(gates) * self.units, self.dtype)
        return f"{layout.type}{{{self.gates(self.weights(layer)[which], side, gates, layout.pack)}}}"

    def weights(self, layer: int) -> tuple[str | None, ...]:
        each = len(self.op.weights(0, 0))
        return self.node.inputs[4 + layer * each :][:each]

    def gates(
        self, name: str | None, side: int | tuple[int, int], gates: range, finish: Callable[[Array], Array]
    ) -> str:
        """A direction's share of an array whose last axis holds gates, with each gate padded to `units`."""

        def arrange(array: Array) -> Any:
            rows = array[side].shape[:-1]
            apart = array[side].reshape(*rows, -1, self.op.hidden)[..., gates, :]
            return finish(padded(apart, self.units).reshape(*rows, -1))

        return self.p.arranged(name, arrange)

    def _sweep(self, layer: int, side: int, x: str, y: str) -> None:
        p, op, weights = self.p, self.op, self.weights(layer)
        everything = range(op.gates)
        parts = [range(2), range(2, 3)] if op.cell == "gru" and not op.linear_before_reset else [everything]
        bias = self.gates(weights[2], side, everything, Layout(op.gates * self.units, self.dtype).pad)
        arrays = [self.matrix(layer, side, 0, everything), bias, *(self.matrix(layer, side, 1, part) for part in parts)]
        if y != "nullptr" and side and op.direction == "bidirectional":
            y += f" + {op.hidden}"
        reverse, adds = bool(side) or op.direction == "reverse", bool(side) and op.direction == "bidirectional_sum"
        from_zero = self.node.op == op and not self.node.inputs[2] and p.is_finite(weights[1])  # Zero's code is not 0.
        flags = (str(flag).lower() for flag in (reverse, adds, from_zero))
        fields = [p.size(self.events), p.size(self.steps), p.pointer(self.node.inputs[1]), x, *self.room, y, op.width]
        features = op.width if layer else known(self.features)
        body = [
            f"const {self._cell(layer, side)};",
            f"const Sweep sweep{{{', '.join(map(str, (*fields, *flags)))}}};",
            f"recur<{features}, {op.hidden}>(cell, sweep, {', '.join(arrays)});",
        ]
        p.emit(*block("", body))

    def _cell(self, layer: int, side: int) -> str:
        """The declaration of `cell`."""
        op, weights = self.op, self.weights(layer)
        each = len(op.activations) // op.directions
        activations = op.activations[side * each :][:each]
        types, fields = list(map(function_type, activations)), [function(self.p, a, self.dtype) for a in activations]
        if op.gates > 1 and activations[0].kind == "sigmoid":
            types[0], fields[0] = "Gate", "Gate{}"
        if op.clip is not None:
            types[:2] = (f"Clipped<{name}>" for name in types[:2])
            fields[:2] = (f"{{{field}, {literal(op.clip, self.dtype)}}}" for field in fields[:2])
        flags = {"lstm": (op.coupled, op.peepholes), "gru": (not op.linear_before_reset,)}.get(op.cell, ())
        if op.peepholes:
            fields.append(self.gates(weights[3], side, range(1), lambda array: array))
        if op.linear_before_reset:
            fields.append(self.gates(weights[2], side, range(3, 4), lambda array: array))
        parameters = ", ".join([str(self.units), *types, *(str(flag).lower() for flag in flags)])
        return f"{op.cell.title()}<{parameters}> cell{{{', '.join(fields)}}}"

    def _slot(self, name: str, slot: int) -> View:
        view = value(self.p, name).moved(1, slot)
        return view._replace(strides=view.strides[::2])

    def _copy(self, y: View, x: View, *, add: bool = False) -> None:
        operands = (y, x) if add else (x,)
        compute(self.p, (self.events, self.op.hidden), self.dtype, BINARY["add"] if add else SAME, y, *operands)

    def _load_states(self, slot: int) -> None:
        for room, given in zip(self.room, self.node.inputs[2:4], strict=False):
            self.p.call("std::fill_n", room, self.events * self.state, literal(0, self.dtype))
            if given:
                self._copy(View(room, (self.state, 1)), self._slot(given, slot))

    def _store_states(self, layer: int, side: int) -> None:
        op, (y, *finals) = self.op, self.node.outputs
        for room, final in zip(self.room, finals, strict=False):
            if final:
                self._copy(self._slot(final, layer * op.directions + side), View(room, (self.state, 1)))
        if y and not op.sequence and layer == op.layers - 1:
            summed = op.direction == "bidirectional_sum"
            target = View(self.p.pointer(y), (op.width, 1), 0 if summed else side * op.hidden)
            self._copy(target, View(self.room[0], (self.state, 1)), add=summed and side > 0)
