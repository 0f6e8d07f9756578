"""Inference on 8-bit numbers. A coding [2, features] holds a scale and a shift for each element of the last axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...errors import ShapeError
from ...records import Array
from ..sizes import known
from ..tensor import Tensor, expect
from .base import Arrays, Call, Op, Operands
from .recurrent import Recurrent

MOST_TERMS = 1 << 16
"""So many products of an unsigned and a signed byte always fit an int32."""


def codes(x: Array, coding: Array) -> Any:
    """x scale + shift, rounded to the nearest of 0 to 255, ties to even. NaN stays."""
    return np.rint(np.clip(x * coding[0] + coding[1], 0, 255))


def _check_coded(x: Tensor, dtype: str, coding: Tensor) -> None:
    if x.dtype != dtype or not x.rank:
        raise ShapeError(f"x must be an array of {dtype}, not {x}")
    expect("coding", coding, Tensor((2, x.shape[-1])))


@dataclass(frozen=True)
class Quantize(Op):
    """The `codes` of float32 x as uint8, with 0 for NaN."""

    def infer(self, x: Tensor, coding: Tensor) -> Tensor:
        _check_coded(x, "float32", coding)
        return Tensor(x.shape, "uint8")

    def forward(self, call: Call, x: Array, coding: Array) -> Any:
        return np.nan_to_num(codes(x, coding)).astype(np.uint8)


@dataclass(frozen=True)
class Dequantize(Op):
    """y = (x - shift) / scale, for uint8 x."""

    def infer(self, x: Tensor, coding: Tensor) -> Tensor:
        _check_coded(x, "uint8", coding)
        return Tensor(x.shape)

    def forward(self, call: Call, x: Array, coding: Array) -> Any:
        return (x - coding[1]) / coding[0]


@dataclass(frozen=True)
class Int8Recurrent(Op):
    """The float32 `grid`, with (codes(x) W) s in place of x W and (codes(h) R) s' in place of h R.

    W and R are int8, the sums are exact, and s and s' hold a scale for each gate and unit. The bias must make up for
    the codings' shifts. A NaN in x or h makes the whole row of its product NaN.

    The inputs are those of `grid`, followed for each layer by the arrays of `scalings`. So are the outputs.
    """

    outputs_optional: ClassVar[bool] = True
    grid: Recurrent

    def scalings(self, layer: int, features: int) -> dict[str, tuple[int, ...]]:
        """The names and shapes of one layer's further inputs, in order."""
        directions, inputs, columns = self.grid.weights(layer, features)["input_weight"]
        return {"scales": (2, directions, columns), "input_coding": (2, inputs), "state_coding": (2, self.grid.hidden)}

    def split(self, arrays: Sequence[Any]) -> tuple[Sequence[Any], list[Sequence[Any]]]:
        """The grid's weights, and each layer's scalings."""
        first = self.grid.layers * len(self.grid.weights(0, 0))
        return arrays[:first], [arrays[start : start + 3] for start in range(first, len(arrays), 3)]

    def infer(
        self, x: Tensor, lengths: Tensor | None, h0: Tensor | None, c0: Tensor | None, *arrays: Tensor
    ) -> tuple[Tensor, ...]:
        grid, (weights, scalings) = self.grid, self.split(arrays)
        if x.dtype != "float32":
            raise ShapeError(f"x must be float32, not {x}")
        if len(arrays) != len(weights) + 3 * grid.layers:
            raise ShapeError(f"weights: each of {grid.layers} layers needs its weights and three scalings")
        results = grid.infer(x, lengths, h0, c0, *(x.shaped(*weight.shape) for weight in weights))
        if max(known(x.shape[2]), grid.width) > MOST_TERMS:
            raise ShapeError(f"int8 takes at most {MOST_TERMS} features and units")
        names = list(grid.weights(0, 0)) * grid.layers
        for name, weight in zip(names, weights, strict=True):
            expect(name, weight, Tensor(weight.shape, "int8" if name.endswith("weight") else "float32"))
        for layer, given in enumerate(scalings):
            for (name, shape), tensor in zip(self.scalings(layer, known(x.shape[2])).items(), given, strict=True):
                expect(f"{name} of layer {layer}", tensor, Tensor(shape))
        return results

    def forward(
        self, call: Call, x: Array, lengths: Array | None, h0: Array | None, c0: Array | None, *arrays: Array
    ) -> Arrays:
        weights, scalings = self.split(arrays)
        exact = [weight.astype(np.float64) if weight.dtype == np.int8 else weight for weight in weights]

        def times(layer: int, side: int, which: int, rows: Array, columns: slice = slice(None)) -> Any:
            weight, (scales, *codings) = exact[layer * len(exact) // len(scalings) + which], scalings[layer]
            sums = codes(rows, codings[which]) @ weight[side][:, columns]
            return sums.astype(np.float32) * scales[which, side, columns]

        return self.grid.forward(Call(), x, lengths, h0, c0, *exact, times=times)

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        return self.grid.work(inputs, outputs, events) // 2
