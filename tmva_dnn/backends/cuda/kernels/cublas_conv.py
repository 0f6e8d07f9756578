"""The gradient of a convolution's weights as a product by cuBLAS."""

import math
from typing import Any

from ....schedule.memory import round_up
from ..commands import Ref
from .base import MOST_ELEMENTS, Commands
from .conv_methods import Method
from .product import Matrix, Product
from .tiles import Sizes, end_shares

_TILE_ROWS, _TILE_COLUMNS, _LEAST_DEPTH = 128, 64, 256


class WrittenOut(Method):
    """The patches are written out, and the pixels cut into shares whose products are added in a fixed order.

    cuDNN's quick algorithm for this pass adds them in any order, and those that do not take up to twice as long.
    """

    def prepare(self) -> None:
        pixels, self.entries = self.events * math.prod(self.slid), self.taps * self.channels
        self.pitch, self.run = round_up(self.entries + 1, 4), self.family.width(self.channels)
        if self.groups > 1 or not 0 < pixels * self.pitch <= MOST_ELEMENTS:
            self.objection = "it is for one group, and for patches of under 2^31 elements"
        tiles = -(-self.pitch // _TILE_ROWS) * -(-self.filters // _TILE_COLUMNS)
        self.most_shares = max(
            min(4 * self.family.backend.device.processors // max(tiles, 1), pixels // _LEAST_DEPTH), 1
        )
        self.patches = round_up(pixels * self.pitch, 64)
        self.scratch = self.patches + self.most_shares * (self.entries + 1) * self.filters

    def __call__(self, events: int, scratch: Any, a: Ref, b: Ref, ending: dict[str, Any]) -> Commands:
        family, pixels = self.family, events * math.prod(self.slid)
        shares = max(count for count in range(1, self.most_shares + 1) if pixels % count == 0)
        depth, count = pixels // shares, pixels * self.pitch // self.run
        settings = self.settings | {"RUN": self.run}
        yield family.each("patches", "write_patches", count, settings, x=a, patches=scratch, count=count)
        patches = Matrix(scratch, self.pitch, True, depth * self.pitch)
        dz, parts = Matrix(b, self.filters, step=depth * self.filters), scratch + self.patches
        product = Product(family, self.entries + 1, self.filters, depth, shares)
        yield from product(patches, dz, self.entries + 1, depth, None, out=parts, out_stride=self.filters)
        yield end_shares(family, Sizes(self.entries, self.filters, depth), shares, parts, ending)
