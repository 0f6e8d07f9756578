"""Matrix products on our tiles: which tile computes one, and into how many shares its depth is cut."""

import functools
from typing import Any, NamedTuple

from ....graph import ops
from ....schedule.memory import round_up
from ..arrays import DeviceArray
from ..commands import THREADS, Launch, Ref, Shape, absolute
from .base import Commands, Family, Settings, ending_arguments, function_literal

_SETTINGS = "TILE_ROWS TILE_COLUMNS TILE_DEPTH WARPS_DOWN WARPS_ACROSS STAGES BLOCKS_PER_PROCESSOR WARP_GROUPS"
_MOST_SCRATCH = 1 << 26


class Sizes(NamedTuple):
    rows: int
    columns: int
    depth: int
    batches: int = 1


class Tile(NamedTuple):
    """The settings of tile.cuh, in the order of `_SETTINGS`."""

    rows: int
    columns: int
    depth: int
    warps_down: int
    warps_across: int
    stages: int
    resident: int
    warp_groups: bool = False

    def slab(self, outers: int) -> int:
        return max(outers * (self.depth + 4), self.depth * (outers + 8))

    def shared_bytes(self, item: int) -> int:
        right = (2 * self.depth + 1) * self.columns + 32 if self.warp_groups else self.slab(self.columns)
        layers = THREADS // 32 // self.warps_down // self.warps_across
        return item * max(
            self.stages * (self.slab(self.rows) + right), layers * self.rows * (self.columns + 8) + THREADS
        )

    def blocks(self, sizes: Sizes) -> int:
        return -(-sizes.rows // self.rows) * -(-sizes.columns // self.columns) * sizes.batches

    def packed(self, sizes: Sizes) -> int:
        """The elements of the right operand, once it is packed for warp groups."""
        return (
            self.warp_groups
            * sizes.batches
            * round_up(sizes.columns, self.columns)
            * -(-sizes.depth // self.depth)
            * (2 * self.depth + 1)
        )


_COSTS = {
    Tile(128, 128, 32, 8, 1, 3, 1, True): (1.0, 2.9, 0, 0),
    Tile(128, 64, 32, 8, 1, 3, 2, True): (0.38, 1.6, 0.43, 0),
    Tile(128, 32, 32, 8, 1, 3, 2, True): (0.24, 1.1, 0.43, 0.3),
    Tile(128, 128, 32, 2, 4, 4, 1): (2.1, 2.4, 0, 0),
    Tile(128, 64, 32, 4, 2, 3, 2): (1.09, 0.7, 0.17, 1.3),
    Tile(128, 64, 16, 4, 2, 2, 3): (0.7, 0.6, 0.5, 2.0),
    Tile(128, 32, 32, 4, 1, 4, 2): (0.62, 0.45, 0.15, 1.5),
    Tile(64, 64, 32, 2, 2, 4, 2): (0.54, 0.55, 0.22, 1.0),
    Tile(64, 16, 64, 2, 1, 4, 2): (0.35, 0.8, 0.24, 0),
    Tile(32, 32, 64, 2, 1, 5, 2): (0.35, 0.65, 0.22, 0),
    Tile(32, 32, 32, 2, 1, 8, 2): (0.18, 0.72, 0.17, 0),
    Tile(16, 16, 128, 1, 1, 4, 2): (0.22, 0.6, 0.27, 0),
}
"""Microseconds that a processor spends on each slab and on the rest of a block, and then those that it waits for each
slab and for the rest, which the blocks that are resident together share. They were fitted on an H200."""


def _shares(sizes: Sizes, splits: int) -> int:
    return round_up(splits * (sizes.rows + 1) * sizes.columns * sizes.batches, 64)


def _microseconds(tile: Tile, splits: int, sizes: Sizes, processors: int) -> float:
    turns, slabs = -(-tile.blocks(sizes) * splits // processors), -(-sizes.depth // (tile.depth * splits))
    slab, rest, slab_wait, rest_wait = _COSTS[tile]
    product = turns * (slabs * slab + rest) + -(-turns // tile.resident) * (slabs * slab_wait + rest_wait)
    packing = 1.3 + tile.packed(sizes) / 650e3 if tile.warp_groups else 0
    results = sizes.rows * sizes.columns * sizes.batches
    adding = 1.6 + results * (splits / 1200e3 + (1 if splits > 8 else 0.2) / 25e3) if splits > 1 else 0
    return product + packing + adding


@functools.lru_cache(1024)
def _cheapest(
    tiles: tuple[Tile, ...], sizes: Sizes, processors: int, most_scratch: int, whole: bool
) -> tuple[Tile, int]:
    choices = [
        (tile, splits)
        for tile in tiles
        for splits in {1, 2, 4, *(max(waves * processors // max(tile.blocks(sizes), 1), 1) for waves in (1, 2))}
        if (splits == 1 or (splits * tile.depth <= sizes.depth and not whole))
        and _shares(sizes, splits) * (splits > 1) + tile.packed(sizes) <= most_scratch
    ]
    return min(choices, key=lambda choice: (_microseconds(choice[0], choice[1], sizes, processors), choice))


def _usable(family: Family) -> tuple[Tile, ...]:
    """Without tensor cores the largest tiles run out of registers."""
    device = family.backend.device
    return tuple(
        tile
        for tile in _COSTS
        if tile._replace(stages=2).shared_bytes(family.item) <= device.shared_bytes
        and (family.tensor_products or tile.rows < 128)
        and (device.capability == (9, 0) or not tile.warp_groups)
    )


def end_shares(family: Family, sizes: Sizes, splits: int, shares: Ref, ending: Settings) -> Launch:
    """Add up shares of rows + 1 rows each, and apply an ending."""
    columns, lanes = sizes.columns * sizes.batches, 1 if splits <= 8 else THREADS // 32
    parts = {"parts": shares, "splits": splits, "rows": sizes.rows, "columns": columns, "lanes": lanes}
    return family.each("ending", "end_parts", (sizes.rows + 1) * columns * lanes, **parts, **ending_arguments(ending))


class Tiled:
    """A product of at most these sizes. `scratch` counts the elements that it needs, which if it is `lean` are none.

    With `apart` it has no ending, and leaves its result in the scratchpad as `splits` shares of rows + 1 rows each.
    With `whole` its depth is not cut.
    """

    def __init__(
        self, family: Family, sizes: Sizes, *, lean: bool = False, apart: bool = False, whole: bool = False
    ) -> None:
        self.family, self.sizes, self.apart, limit = family, sizes, apart, family.backend.options.scratchpad_limit
        most_scratch = 0 if lean else _MOST_SCRATCH if limit is None else limit // family.item
        self.tile, self.splits = _cheapest(
            _usable(family), sizes, family.backend.device.processors, most_scratch, whole
        )
        self._fitted = self.tile
        if self.tile.shared_bytes(family.item) > family.backend.device.shared_bytes:
            self.tile = self.tile._replace(stages=2)
        if family.item > 4:
            self.tile = self.tile._replace(resident=1)
        self._shares = _shares(sizes, self.splits) * (apart or self.splits > 1)
        self.scratch = self._shares + self.tile.packed(sizes)
        self._packed_constants: dict[Ref, tuple[DeviceArray, Launch]] = {}

    def launch(
        self,
        file: str,
        settings: Settings,
        operands: Settings,
        sizes: Sizes,
        scratch: Any,
        ending: Settings,
        *,
        again: bool = False,
    ) -> Commands:
        """`ending` has the fields of an Ending and perhaps `column_sums`. With `again`, b is as in the last call."""
        tile, family, own, splits = self.tile, self.family, dict(ending), self._splits(sizes)
        if self.splits > 1:
            own = {"parts": scratch, "column_sums": ending.get("column_sums") and scratch}
        elif self.apart:
            own = {"out": scratch, "out_stride": sizes.columns}
        own.setdefault("out_step", sizes.columns)
        offsets = [value.offset // family.item for value in own.values() if isinstance(value, Ref)]
        settings = {
            **settings,
            **dict(zip(_SETTINGS.split(), tile, strict=True)),
            "TENSOR_PRODUCTS": family.tensor_products,
            "FUNCTION": function_literal(own.pop("function", ops.IDENTITY)),
            "OUT_WIDTH": family.width(sizes.columns, own["out_step"], own.get("out_stride", 0), *offsets),
        }
        if tile.warp_groups:
            own["packed"], packing = self._packing(file, settings, operands, sizes, scratch + self._shares)
            yield from [packing] * (not again)
        shape = Shape((tile.blocks(sizes), splits), THREADS, self._claim(tile.blocks(sizes) * splits))
        yield family.launch(file, "product", shape, settings, splits=splits, **operands, **sizes._asdict(), **own)
        if self.splits > 1 and not self.apart:
            yield end_shares(family, sizes, splits, scratch, ending)

    def _claim(self, blocks: int) -> int:
        """The shared bytes of a block. Large tiles that can each have a processor ask for over half of one.

        A launch that overlaps with the one before would else put two on one processor, and leave others idle.
        """
        device, needed = self.family.backend.device, self.tile.shared_bytes(self.family.item)
        alone = device.capability >= (9, 0) and self.tile.rows >= 128 and blocks <= device.processors
        return max(needed, alone * (device.shared_bytes // 2 + 2048))

    def _splits(self, sizes: Sizes) -> int:
        """Fewer rows than were planned for leave room for more shares, in the scratchpad and on the processors."""
        if self.splits == 1 or self.apart or not 0 < sizes.rows < self.sizes.rows:
            return self.splits
        processors = self.family.backend.device.processors
        more = self.splits * self.tile.blocks(self.sizes) // self.tile.blocks(sizes)
        choices = [n for n in range(self.splits, more + 1)[:8] if _shares(sizes, n) <= self._shares]
        return min(choices, key=lambda splits: _microseconds(self._fitted, splits, sizes, processors))

    def _packing(
        self, file: str, settings: Settings, operands: Settings, sizes: Sizes, place: Ref
    ) -> tuple[Ref, Launch]:
        """The packed b and the launch that makes it. A constant is packed once, into memory of its own."""
        tile, family, b = self.tile, self.family, operands["b"]

        def packing(place: Ref) -> Launch:
            grid = -(-sizes.depth // tile.depth), -(-sizes.columns // tile.columns), sizes.batches
            shape = Shape(grid, THREADS, tile.slab(tile.columns) * family.item)
            right = {name: value for name, value in operands.items() if name.startswith("b")}
            return family.launch(
                file, "pack", shape, settings, packed=place, columns=sizes.columns, depth=sizes.depth, **right
            )

        if b.base:
            return place, packing(place)
        if b not in self._packed_constants:
            array = DeviceArray(family.backend.device, (tile.packed(sizes),), family.dtype)
            self._packed_constants[b] = array, packing(absolute(array)).once()
        return absolute(self._packed_constants[b][0]), self._packed_constants[b][1]
