"""Max and average pooling."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ShapeError, one_of
from ...records import Array
from ..tensor import Tensor, expect_floats
from ..windows import Window
from .base import Call, Op, Operands
from .images import from_last, image_sizes, output_sizes, slid, taps, to_last


@dataclass(frozen=True)
class Pool(Op):
    """The "max" or "average" of each window, per channel. x is [events, channels, *spatial], or channels last.

    Padding never wins a maximum, and NaN always does. Of equal maxima, the first in C order takes the gradient.
    """

    kind: str
    windows: tuple[Window, ...]
    count_padding: bool = False
    channels_last: bool = False

    def __post_init__(self) -> None:
        self._set(kind=one_of("pooling", self.kind, ("max", "average")))

    def infer(self, x: Tensor) -> Tensor:
        expect_floats(x)
        channels, sizes = image_sizes(x, len(self.windows), self.channels_last)
        for window, size in zip(self.windows, sizes, strict=True):
            if isinstance(size, int) and window.misses(size):
                raise ShapeError("the padding is so wide that a window holds nothing else")
        return slid(x, self.windows, channels, self.channels_last)

    def forward(self, call: Call, x: Array) -> Any:
        x = to_last(x, self.channels_last)
        start, combine = (-np.inf, np.maximum) if self.kind == "max" else (0, np.add)
        y = np.full((len(x), *output_sizes(x, self.windows), x.shape[-1]), start, x.dtype)
        for _, outputs, inputs in taps(x, self.windows):
            combine(y[outputs], x[inputs], out=y[outputs])
        return from_last(y if self.kind == "max" else y / self._divisors(x), self.channels_last)

    def backward(self, call: Call, x: Array) -> Any:
        x, y, dy = (to_last(array, self.channels_last) for array in (x, call.outputs[0], call.gradients[0]))
        dx = np.zeros_like(x)
        unclaimed = dy.copy() if self.kind == "max" else dy / self._divisors(x)
        for _, outputs, inputs in taps(x, self.windows):
            share = unclaimed[outputs]
            if self.kind == "max":
                share = share * (x[inputs] == y[outputs])
                unclaimed[outputs] -= share
            dx[inputs] += share
        return from_last(dx, self.channels_last)

    def differentiable(self, position: int) -> bool:
        return True

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        assert outputs[0]
        return 4 * outputs[0].count(events) * math.prod(window.kernel for window in self.windows)

    def divisors(self, sizes: Sequence[int], dtype: Any) -> Any:
        """For each output place, how many elements its average is taken over."""
        per_axis = [
            [window.divisor(size, output, count_padding=self.count_padding) for output in range(window.outputs(size))]
            for window, size in zip(self.windows, sizes, strict=True)
        ]
        return functools.reduce(np.multiply.outer, [np.array(counts, dtype) for counts in per_axis])

    def _divisors(self, x: Array) -> Any:
        return self.divisors(x.shape[1:-1], x.dtype)[..., None]
