"""The ops of int8 inference."""

from typing import Any

from ....graph import Node, known, ops
from ....graph.sizes import product
from ....records import Array
from ....schedule.memory import round_up
from ..loops import Formula, View, compute, value
from ..program import Program, writes
from .packing import Layout, block_size, padded
from .recurrent import Stack

_BATCH = 48


@writes(ops.Quantize)
def quantize(p: Program, node: Node, op: ops.Quantize) -> None:
    *rows, features = p.shape(node.output)
    p.use("bytes", "float32")
    p.call(f"quantize<{features}>", product(rows), *map(p.pointer, (*node.inputs, node.output)))


@writes(ops.Dequantize)
def dequantize(p: Program, node: Node, op: ops.Dequantize) -> None:
    y = p.type(node.output)
    scale = View(p.pointer(node.inputs[1]), (*[0] * (y.rank - 1), 1))
    operands = value(p, node.output), value(p, node.inputs[0]), scale, scale.moved(-1, y.shape[-1])
    compute(p, y.shape, y.dtype, Formula("(static_cast<float>({0}) - {2}) / {1}"), *operands)


@writes(ops.Int8Recurrent)
def recurrent(p: Program, node: Node, op: ops.Int8Recurrent) -> None:
    _Int8Stack(p, node, op).write()


class _Int8Stack(Stack):
    def __init__(self, p: Program, node: Node, op: ops.Int8Recurrent) -> None:
        super().__init__(p, node, op.grid)
        self.scalings = op.split(node.inputs[4:])[1]
        longest = round_up(max(known(self.features), op.grid.width), block_size(self.dtype))
        self.codes = p.scratch(f"{node.name}.codes", [_BATCH, longest // 4], self.dtype)
        p.use("bytes", self.dtype)

    def matrix(self, layer: int, side: int, which: int, gates: range) -> str:
        layout, (scales, *codings) = Layout(len(gates) * self.units, self.dtype), self.scalings[layer]

        def pack(matrix: Array) -> Any:
            fours = padded(matrix.T, round_up(len(matrix), 4)).reshape(layout.columns, -1, 4)
            return layout.pack(fours.T).T

        fields = (
            self.gates(self.weights(layer)[which], side, gates, pack),
            self.gates(scales, (which, side), gates, layout.pad),
            self.p.pointer(codings[which]),
            self.codes,
        )
        return f"Coded<{layout.columns}, {layout.panel}, {_BATCH}>{{{', '.join(fields)}}}"
