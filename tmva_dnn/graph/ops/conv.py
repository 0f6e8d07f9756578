"""Convolution."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ...errors import ShapeError
from ...records import Array
from ..sizes import known
from ..tensor import Tensor, expect, expect_rank
from ..windows import Window
from .base import Arrays, Call, Operands
from .dense import Affine
from .images import channels_first, image_sizes, slid
from .pool import Pool
from .sliding import Sliding


@dataclass(frozen=True)
class Conv(Affine):
    """z[output, f] = sum over taps and the channels c of f's group of x[source(output, tap), c] weight[tap, c, f].

    x is [events, channels, *spatial], or channels last. The weight is [*kernel, channels / groups, filters] in either
    case, and is not flipped. Padding is zero. Fusion may add a `pool`, which comes last; `backward` is without it.
    """

    by_event: ClassVar[bool] = True

    windows: tuple[Window, ...]
    groups: int = 1
    channels_last: bool = False
    pool: Pool | None = field(default=None, kw_only=True)

    def infer(self, x: Tensor, weight: Tensor, *ending: Tensor | None) -> Tensor:
        channels = known(image_sizes(x, len(self.windows), self.channels_last)[0])
        expect_rank("weight", weight, len(self.windows) + 2, "*kernel, channels / groups, filters")
        filters = known(weight.shape[-1])
        if self.groups < 1 or channels % self.groups or filters % self.groups:
            raise ShapeError(f"{self.groups} groups do not divide {channels} channels and {filters} filters")
        expect("weight", weight, x.shaped(*(w.kernel for w in self.windows), channels // self.groups, filters))
        self.check_ending(x, filters, *ending)
        y = slid(x, self.windows, filters, self.channels_last)
        return self.pool.infer(y) if self.pool else y

    def forward(self, call: Call, x: Array, weight: Array, *ending: Array | None) -> Any:
        z = np.empty(slid(Tensor.of(x), self.windows, weight.shape[-1], self.channels_last).sized(0), x.dtype)
        sliding = self._sliding(x)
        sliding.sum_over_taps(x, sliding.by_tap(weight), z)
        along_channels = (slice(None), *[None] * (0 if self.channels_last else len(self.windows)))
        y = self.end(z, *(None if vector is None else vector[along_channels] for vector in ending))
        return self.pool.forward(call, y) if self.pool else y

    def backward(self, call: Call, x: Array, weight: Array, *ending: Array | None) -> Arrays:
        """dx is the same sum as z, from the outputs to the inputs and from the filters to the channels."""
        dz, sliding = self.before_ending(call), self._sliding(x)
        dx, dweight = np.empty_like(x) if call.wanted[0] else None, np.zeros(weight.shape, x.dtype)
        sliding.sum_over_outputs(x, dz, sliding.by_tap(dweight))
        if dx is not None:
            sliding.turned().sum_over_taps(dz, sliding.by_tap(weight).swapaxes(2, 3), dx)
        by_event = channels_first(dz, self.channels_last).sum(tuple(range(2, dz.ndim)))
        return dx, dweight, by_event.sum(0, dtype=np.float64)

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        assert inputs[0] and inputs[1]
        return slid(inputs[0], self.windows, 1, self.channels_last).count(events) * inputs[1].count(1)

    def _sliding(self, x: Array) -> Sliding:
        return Sliding.over(x, self.windows, self.groups, self.channels_last)
