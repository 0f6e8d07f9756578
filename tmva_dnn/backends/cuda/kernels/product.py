"""Products of plain matrices, by our kernels or by cuBLAS."""

import functools
import math
from typing import Any, NamedTuple

from ....graph import ops
from ....schedule.memory import round_up
from ..commands import THREADS, Command, LibraryCall, Ref, Shape
from ..libraries import cublas
from .base import Commands, Family, ending_arguments, function_literal
from .norm import Table
from .tiles import Sizes, Tiled

_SHALLOW = 16
"""The most depth at which plain arithmetic beats a tile, whose slabs would be mostly padding."""
_SHALLOW_ROWS = 256
"""MOST_ROWS of shallow.cu."""
_LARGE = 1 << 28
"""The multiply-adds from which cuBLAS is faster than our tiles, unless these use tensor cores at full precision."""


class Matrix(NamedTuple):
    """An operand in C order, or with `turned` its transpose. `step` is the distance between those of a batch."""

    ref: Ref
    stride: int
    turned: bool = False
    step: int = 0


class Product:
    """out = ending(a b) for at most these rows, columns, depth and batches. The results of a batch follow each other.

    `sums` tells whether a call may ask for the column sums of b. `lean` and `apart` are as for `Tiled`.
    """

    def __init__(
        self, family: Family, *sizes: int, sums: bool = False, lean: bool = False, apart: bool = False
    ) -> None:
        backend, self.family, self.sizes = family.backend, family, Sizes(*sizes)
        rows, self.columns, depth, _ = self.sizes
        large = math.prod(sizes) >= _LARGE and family.tensor_products != 3
        self.tiled, self.table = Tiled(family, self.sizes, lean=lean, apart=apart), Table(family, depth, self.columns)
        self.name, self.splits, self.scratch = "cuda", self.tiled.splits, self.tiled.scratch
        self.shallow = 0 < depth <= _SHALLOW and self.columns > 0 and self.sizes.batches == 1 and not apart
        if depth and (backend.prefers_libraries or (large and cublas.LIBRARY.present)):
            self.name, self.splits, self.scratch = "cublas", 1, self.table.scratch * sums + apart * rows * self.columns

    def __call__(
        self, a: Matrix, b: Matrix, rows: int, depth: int, scratch: Any, again: bool = False, **ending: Any
    ) -> Commands:
        sizes = self.sizes._replace(rows=rows, depth=depth)
        if sizes.batches > 1:
            ending["out_step"] = rows * self.columns
        if self.name == "cublas":
            return self._by_library(a, b, sizes, scratch, ending or {"out": scratch, "out_stride": self.columns})
        if self.shallow and not (ending.get("addend") or ending.get("sloped")):
            return [self._shallow(a, b, sizes, ending)]
        settings: dict[str, Any] = {}
        operands: dict[str, Any] = {}
        for name, matrix, outers in (("a", a, rows), ("b", b, self.columns)):
            along_depth = matrix.turned == (name == "b")
            counts = matrix.ref.offset // self.family.item, matrix.stride, matrix.step, depth if along_depth else outers
            settings[f"{name.upper()}_ALONG_DEPTH"] = along_depth
            settings[f"{name.upper()}_WIDTH"] = self.family.width(*counts)
            operands |= {name: matrix.ref, f"{name}_stride": matrix.stride, f"{name}_step": matrix.step}
        return self.tiled.launch("dense", settings, operands, sizes, scratch, ending, again=again)

    def _shallow(self, a: Matrix, b: Matrix, sizes: Sizes, ending: dict[str, Any]) -> Command:
        """Strips of columns are equally wide, and blocks take as many rows as lets them all be resident at once."""
        family, operands = self.family, {"rows": sizes.rows, "columns": sizes.columns, "depth": sizes.depth}
        for name, matrix in (("a", a), ("b", b)):
            down, across = (1, matrix.stride) if matrix.turned else (matrix.stride, 1)
            ending |= {name: matrix.ref, f"{name}_down": down, f"{name}_across": across}
        strips, warps = -(-sizes.columns * family.item // (32 * 16)), THREADS // 32
        each = -(-sizes.columns // (32 * strips))
        wave = max(2 * family.backend.device.processors // strips, 1)
        turns = min(-(-sizes.rows // (warps * wave)) or 1, _SHALLOW_ROWS // warps)
        function = function_literal(ending.pop("function", ops.IDENTITY))
        settings = {"DEPTH": round_up(self.sizes.depth, 4), "EACH": each, "FUNCTION": function}
        shape = Shape((-(-sizes.rows // (turns * warps)) * strips,))
        return family.launch(
            "shallow", "multiply_shallow", shape, settings, block_rows=turns * warps, **operands, **ending
        )

    def _by_library(self, a: Matrix, b: Matrix, sizes: Sizes, scratch: Any, ending: dict[str, Any]) -> Commands:
        """An addend is always the result itself."""
        family, out, beta = self.family, ending["out"], int(bool(ending.pop("addend", None)))
        kind = family.backend.device, family.dtype, family.tensor_products == 1, (*sizes, beta), (a.turned, b.turned)
        operands, result = (a.ref, a.stride, a.step, b.ref, b.stride, b.step), (out, ending["out_stride"])
        multiply, step = functools.partial(cublas.multiply, *kind), ending.pop("out_step", 0)
        if math.prod(sizes):
            yield LibraryCall("cublas", multiply, (*operands, *result, step), [out])
        if sums := ending.pop("column_sums", None):
            yield from self.table.column_sums(sizes.depth, b.ref, scratch, sums, b.stride)
        if any(map(ending.get, ("bias", "scale", "sloped"))) or ending.get("function", ops.IDENTITY) != ops.IDENTITY:
            place = {"rows": sizes.rows, "columns": self.columns}
            yield family.each("ending", "end", sizes.rows * self.columns, **place, **ending_arguments(ending))
