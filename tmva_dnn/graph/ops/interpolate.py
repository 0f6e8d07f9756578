"""Piecewise linear maps, which carry the Uniformize and Gaussianize transforms."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...records import Array
from ..tensor import Tensor, expect, expect_rank
from .base import Call, Op, Operands


@dataclass(frozen=True)
class Interpolate(Op):
    """Maps each column (last axis) of x through its own table of `knots` and `values`, both [columns, points].

    Knots must not decrease; a short table is padded by repeating its last point. With j the last knot at or below x,
    y = values[j] + (x - knots[j]) / (knots[j+1] - knots[j]) (values[j+1] - values[j]). Outside the knots y is the
    first or last value. NaN gives NaN.
    """

    def infer(self, x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
        expect_rank("knots", knots, 2, "columns, points")
        if not x.rank or knots.shape[1] in (0, 1):
            raise ShapeError("x needs an axis, and a table at least two points")
        expect("knots", knots, x.shaped(x.shape[-1], knots.shape[1]))
        expect("values", values, knots)
        return x

    def forward(self, call: Call, x: Array, knots: Array, values: Array) -> Any:
        return np.stack([np.interp(x[..., i], knots[i], values[i]) for i in range(len(knots))], -1)

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        return 200 * super().work(inputs, outputs, events)
