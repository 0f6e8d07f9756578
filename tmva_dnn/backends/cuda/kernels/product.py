"""Matrix products: which tile computes one and into how many shares its depth is cut, or whether cuBLAS does."""

import functools
from typing import Any, NamedTuple

from ..commands import THREADS, LibraryCall, Ref, Shape
from ..libraries import cublas
from .base import Commands, Family, Settings
from .norm import Table

_LARGE = 1 << 28
"""The multiply-adds from which cuBLAS is faster than our tiles, unless these use tensor cores at full precision."""


class Tile(NamedTuple):
    """The settings of tile.cuh."""

    rows: int
    columns: int
    depth: int
    warps_down: int
    warps_across: int
    stages: int
    blocks: int
    warp_groups: bool = False

    def shared_bytes(self, item: int) -> int:
        left, right = (
            max(outers * (self.depth + 4), self.depth * (outers + 8)) for outers in (self.rows, self.columns)
        )
        slabs = self.stages * left + (4 * self.depth * self.columns if self.warp_groups else self.stages * right)
        layers = THREADS // 32 // self.warps_down // self.warps_across
        return item * max(slabs, layers * self.rows * (self.columns + 8) + THREADS)

    def settings(self) -> dict[str, int]:
        names = (
            "TILE_ROWS",
            "TILE_COLUMNS",
            "TILE_DEPTH",
            "WARPS_DOWN",
            "WARPS_ACROSS",
            "STAGES",
            "BLOCKS_PER_PROCESSOR",
        )
        return dict(zip((*names, "WARP_GROUPS"), self, strict=True))


TILES = (
    Tile(128, 128, 32, 2, 4, 4, 1),
    Tile(128, 64, 32, 4, 2, 3, 2),
    Tile(128, 32, 32, 4, 1, 4, 2),
    Tile(64, 64, 32, 2, 2, 4, 2),
    Tile(64, 16, 64, 2, 1, 4, 2),
    Tile(32, 32, 64, 2, 1, 5, 2),
    Tile(16, 16, 128, 1, 1, 4, 2),
)
GROUP_TILES = (
    Tile(128, 128, 32, 8, 1, 4, 1, True),
    Tile(128, 64, 32, 8, 1, 4, 2, True),
    Tile(128, 32, 32, 8, 1, 4, 2, True),
)


def _microseconds(tile: Tile, splits: int, sizes: tuple[int, int, int, int], processors: int) -> float:
    """A rough model of one launch, and of the one that adds up its shares."""
    rows, columns, depth, batches = sizes
    blocks = -(-rows // tile.rows) * -(-columns // tile.columns) * batches * splits
    slabs = -(-depth // (tile.depth * splits))
    area = tile.rows * tile.columns
    block = (
        slabs * tile.depth * (area / (900e3 if tile.warp_groups else 330e3) + (tile.rows + tile.columns) / 25e3)
        + area / 8e3
        + 0.3
    )
    adding = 2 + splits * rows * columns * batches / 250e3 if splits > 1 else 0
    return -(-blocks // processors) * block + adding


@functools.lru_cache(1024)
def _cheapest(
    tiles: tuple[Tile, ...], sizes: tuple[int, int, int, int], processors: int, most_parts: int
) -> tuple[Tile, int]:
    rows, columns, depth, batches = sizes
    choices = []
    for tile in tiles:
        blocks = max(-(-rows // tile.rows) * -(-columns // tile.columns) * batches, 1)
        for splits in {1, 2, 4, *(waves * processors // blocks for waves in (1, 2))}:
            fits = splits * (rows + 1) * columns * batches <= most_parts and splits * tile.depth <= depth
            if splits == 1 or (splits and fits):
                choices.append((tile, splits))
    return min(choices, key=lambda choice: (_microseconds(*choice, sizes, processors), choice))


class Tiled:
    """A product on our tiles, for at most these sizes. `scratch` counts the elements that its shares need."""

    name = "cuda"

    def __init__(
        self, family: Family, rows: int, columns: int, depth: int, batches: int = 1, *, lean: bool = False
    ) -> None:
        self.family, self.columns, self.batches = family, columns, batches
        device, limit = family.backend.device, family.backend.options.scratchpad_limit
        tiles = []
        large = GROUP_TILES if device.capability == (9, 0) else TILES[:3]
        for tile in large * bool(family.tensor_products) + TILES[3:]:
            if tile.shared_bytes(family.item) > device.shared_bytes:
                tile = tile._replace(stages=2)
            if tile.shared_bytes(family.item) <= device.shared_bytes:
                tiles.append(tile if family.item == 4 else tile._replace(blocks=1))
        most_parts = 0 if lean else 1 << 26 if limit is None else limit // family.item
        self.tile, self.splits = _cheapest(tuple(tiles), (rows, columns, depth, batches), device.processors, most_parts)
        self.scratch = self.splits * (rows + 1) * columns * batches if self.splits > 1 else 0

    def launch(
        self,
        file: str,
        settings: Settings,
        operands: Settings,
        rows: int,
        depth: int,
        parts: Ref | None,
        ending: Settings,
    ) -> Commands:
        """`ending` has the fields of an Ending and perhaps `column_sums`. If it is empty, the shares stay apart."""
        tile, family, columns = self.tile, self.family, self.columns
        blocks = -(-rows // tile.rows) * -(-columns // tile.columns) * self.batches
        shape = Shape((blocks, self.splits), THREADS, tile.shared_bytes(family.item))
        settings = {**settings, **tile.settings(), "TENSOR_PRODUCTS": family.tensor_products}
        sizes = {"rows": rows, "columns": columns, "depth": depth, "batches": self.batches, "splits": self.splits}
        if self.splits == 1:
            ending = ending or {"out": parts, "out_stride": columns}
            yield family.launch(
                file, "product", shape, settings, **{"out_step": columns, **operands, **sizes, **ending}
            )
            return
        wanted = {"parts": parts, "out_step": columns, "column_sums": ending.get("column_sums") and parts}
        yield family.launch(file, "product", shape, settings, **operands, **sizes, **wanted)
        if ending:
            columns *= self.batches
            lanes = 1 if self.splits <= 8 else THREADS // 32
            sizes = {"splits": self.splits, "rows": rows, "columns": columns, "lanes": lanes}
            yield family.each("ending", "end_parts", (rows + 1) * columns * lanes, parts=parts, **sizes, **ending)


class Matrix(NamedTuple):
    """An operand in C order, or with `turned` its transpose. `step` is the distance between those of a batch."""

    ref: Ref
    stride: int
    turned: bool = False
    step: int = 0


class Product:
    """out = ending(a b) for plain matrices of at most these sizes. The results of a batch follow each other."""

    def __init__(
        self,
        family: Family,
        rows: int,
        columns: int,
        depth: int,
        batches: int = 1,
        *,
        sums: bool = False,
        lean: bool = False,
    ) -> None:
        """`sums` tells whether a call may ask for the column sums of b. A `lean` product needs no scratchpad."""
        backend, self.family, self.columns, self.batches = family.backend, family, columns, batches
        large = rows * columns * depth * batches >= _LARGE and family.tensor_products != 3
        self.library = bool(depth) and (backend.prefers_libraries or (large and cublas.LIBRARY.present))
        self.tiled = Tiled(family, rows, columns, depth, batches, lean=lean)
        self.table = Table(family, depth, columns)
        self.name, self.splits = ("cublas", 1) if self.library else ("cuda", self.tiled.splits)
        self.scratch = self.table.scratch * sums if self.library else self.tiled.scratch

    def __call__(self, a: Matrix, b: Matrix, rows: int, depth: int, scratch: Any, **ending: Any) -> Commands:
        """Without an ending, `scratch` takes the result as `splits` shares of rows + 1 rows each."""
        if self.batches > 1:
            ending["out_step"] = rows * self.columns
        if self.library:
            return self._by_library(a, b, rows, depth, scratch, ending or {"out": scratch, "out_stride": self.columns})
        settings, operands = {}, {}
        for name, matrix, outers in (("a", a, rows), ("b", b, self.columns)):
            along_depth = matrix.turned == (name == "b")
            counts = matrix.ref.offset // self.family.item, matrix.stride, matrix.step, depth if along_depth else outers
            settings |= {
                f"{name.upper()}_ALONG_DEPTH": along_depth,
                f"{name.upper()}_WIDTH": self.family.width(*counts),
            }
            operands |= {name: matrix.ref, f"{name}_stride": matrix.stride, f"{name}_step": matrix.step}
        return self.tiled.launch("dense", settings, operands, rows, depth, scratch, ending)

    def _by_library(
        self, a: Matrix, b: Matrix, rows: int, depth: int, scratch: Any, ending: dict[str, Any]
    ) -> Commands:
        family, out = self.family, ending["out"]
        sizes = rows, self.columns, depth, self.batches, int(bool(ending.pop("addend", None)))
        kind = family.backend.device, family.dtype, family.tensor_products == 1, sizes, (a.turned, b.turned)
        matrices = (
            a.ref,
            a.stride,
            a.step,
            b.ref,
            b.stride,
            b.step,
            out,
            ending["out_stride"],
            ending.pop("out_step", 0),
        )
        if rows and self.columns:
            yield LibraryCall(functools.partial(cublas.multiply, *kind), matrices, [out])
        if sums := ending.pop("column_sums", None):
            yield from self.table.column_sums(depth, b.ref, scratch, sums, b.stride)
        yield from finish(family, rows, self.columns, ending)


def finish(family: Family, rows: int, columns: int, ending: Settings) -> Commands:
    """Apply an ending in place to the sums that a library has left in `out`."""
    if any(ending.get(name) for name in ("bias", "scale", "sloped", "kind")):
        yield family.each("ending", "end", rows * columns, rows=rows, columns=columns, **ending)
