"""Winograd's tiles for native/winograd.pxi: their size, their buffers, and whether they pay.

Costs are those of one image, in multiply-adds of a vector.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ....graph import Graph, Node, Window, ops

_BLOCK_BYTES = 1 << 18  # of a block of tiles, transformed
_FEWEST_IN_BLOCK = 48
_TRANSFORM = 9  # the cost of a vector of a tile's point
_PRODUCT = 100  # the cost of starting one
_READ_WEIGHTS, _TRANSFORM_WEIGHTS = 1.5, 32  # the costs of a vector of them
_SATURATING = ("sigmoid", "tanh", "softsign", "gauss", "scaled_tanh", "hard_sigmoid", "erf", "min")
SIDES = (2, 4)


def safe_sides(graph: Graph) -> Sequence[int]:
    """The sides of the tiles that a graph's convolutions may take.

    A large tile spreads the rounding error of a huge pixel to outputs that do not depend on it. That error is harmless
    once it is summed with the huge outputs next to it, but not if pixels are saturated first, or leave the graph.
    """
    if not graph.holds(ops.Conv):
        return SIDES
    pixels: set[str] = set()
    for node in graph.nodes:
        if (isinstance(node.op, ops.Conv) or not pixels.isdisjoint(node.inputs)) and not _sums_pixels(graph, node):
            if _saturates(node):
                return SIDES[:1]
            pixels.add(node.output)
    return SIDES if pixels.isdisjoint(graph.outputs) else SIDES[:1]


def _sums_pixels(graph: Graph, node: Node) -> bool:
    long_axes = sum(size > 1 for size in graph.types[node.output].sized(1)[1:])
    return isinstance(node.op, ops.Dense | ops.MatMul | ops.Conv | ops.Pool | ops.Reduce) and long_axes <= 1


def _saturates(node: Node) -> bool:
    op = node.op.activation if isinstance(node.op, ops.Conv | ops.Dense) else node.op
    return isinstance(op, ops.Softmax) or (isinstance(op, ops.Activation | ops.Binary) and op.kind in _SATURATING)


def fits(windows: Sequence[Window], groups: int) -> bool:
    return groups == 1 and [(w.kernel, w.stride, w.dilation) for w in windows] == [(3, 1, 1)] * 2


def direct_cost(taps: int, channels: int, written: Sequence[int], lanes: int) -> float:
    """A tile of the microkernel that is one vector wide waits for its loads."""
    height, width, filters = written
    return height * width * -(-filters // lanes) * (taps * channels * (1.12 if filters <= lanes else 1) + 4)


@dataclass(frozen=True)
class Tiles:
    """Tiles of `side` x `side` pixels, from `channels` to an image [height, width, filters].

    `events` share one transform of the weights, or are None if those are constant.
    """

    side: int
    channels: int
    written: Sequence[int]
    lanes: int
    events: float | None

    @classmethod
    def best(
        cls, sides: Sequence[int], channels: int, written: Sequence[int], lanes: int, events: float | None
    ) -> "Tiles":
        return min((cls(side, channels, written, lanes, events) for side in sides), key=cls.cost)

    @property
    def points(self) -> int:
        return (self.side + 2) ** 2

    @property
    def count(self) -> int:
        """In one image."""
        return math.prod(-(-size // self.side) for size in self.written[:2])

    def cost(self) -> float:
        inputs, outputs = self._vectors()
        weights = self.channels * outputs
        each = _READ_WEIGHTS * weights + _PRODUCT if self.events is None else _TRANSFORM_WEIGHTS * weights / self.events
        return self.points * (self.count * (weights + _TRANSFORM * (inputs + outputs)) + each)

    def gain(self) -> float:
        """How many times as fast as a direct convolution, which in a narrow image skips many taps of padding."""
        return direct_cost(9, self.channels, self.written, self.lanes) / self.cost() * (min(self.written[:2]) >= 4)

    def block(self, itemsize: int) -> int:
        """How many to take at a time: whole tiles of the microkernel at any width."""
        tile_bytes = self.points * sum(self._vectors()) * self.lanes * itemsize
        return max(_BLOCK_BYTES // tile_bytes // 24 * 24, _FEWEST_IN_BLOCK)

    def sizes(self, block: int) -> dict[str, int]:
        inputs, outputs = self._vectors()
        return {
            "inputs": block * (self.points * inputs + 1) * self.lanes,
            "outputs": self.points * (block * outputs + 1) * self.lanes,
            "weights": self.points * self.channels * outputs * self.lanes,
        }

    def _vectors(self) -> tuple[int, int]:
        return -(-self.channels // self.lanes), -(-self.written[2] // self.lanes)
