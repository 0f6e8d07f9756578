"""Max and average pooling."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...errors import ShapeError, one_of
from ...records import Array
from ..tensor import Tensor, expect_floats
from ..windows import Window
from .base import Call, Op, Operands
from .images import channels_first, image_sizes, slid, taps


@dataclass(frozen=True)
class Pool(Op):
    """The "max" or "average" of each window, per channel. x is [events, channels, *spatial], or channels last.

    Padding never wins a maximum, and NaN always does. Of equal maxima, the first in C order takes the gradient.
    """

    by_event: ClassVar[bool] = True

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
        start, combine = (-np.inf, np.maximum) if self.kind == "max" else (0, np.add)
        result = np.full(self.infer(Tensor.of(x)).sized(0), start, x.dtype)
        x, y = (channels_first(image, self.channels_last) for image in (x, result))
        for _, outputs, inputs in taps(x.shape[2:], self.windows):
            combine(y[outputs], x[inputs], out=y[outputs])
        if self.kind == "average":
            y /= self.divisors(x.shape[2:], x.dtype)
        return result

    def backward(self, call: Call, x: Array) -> Any:
        result = np.zeros_like(x)
        x, y, dy, dx = (
            channels_first(image, self.channels_last) for image in (x, *call.outputs, *call.gradients, result)
        )
        unclaimed = dy.copy("K") if self.kind == "max" else dy / self.divisors(x.shape[2:], x.dtype)
        overlap = any(window.extent > window.stride for window in self.windows)
        for _, outputs, inputs in taps(x.shape[2:], self.windows):
            share = unclaimed[outputs]
            if self.kind == "max":
                share = share * (x[inputs] == y[outputs])
                unclaimed[outputs] -= share
            dx[inputs] = dx[inputs] + share if overlap else share
        return result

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
