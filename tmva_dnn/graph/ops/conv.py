"""Convolution."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...records import Array
from ..sizes import known
from ..tensor import Tensor, expect, expect_rank
from ..windows import Window
from .base import Arrays, Call, Operands
from .dense import Affine
from .images import from_last, image_sizes, output_sizes, slid, taps, to_last
from .pool import Pool

_PATCH_ELEMENTS = 1 << 19


@dataclass(frozen=True)
class Conv(Affine):
    """z[output, f] = sum over taps and the channels c of f's group of x[source(output, tap), c] weight[tap, c, f].

    x is [events, channels, *spatial], or channels last. The weight is [*kernel, channels / groups, filters] in either
    case, and is not flipped. Padding is zero. Fusion for inference may add a `pool`, which comes last.
    """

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
        x = to_last(x, self.channels_last)
        z = np.empty((len(x), *output_sizes(x, self.windows), weight.shape[-1]), x.dtype)
        for events in self._chunks(z, weight):
            np.matmul(self._patches(x[events]), self._grouped(weight), out=self._grouped(z[events]))
        y = from_last(self.end(z, *ending), self.channels_last)
        return self.pool.forward(call, y) if self.pool else y

    def backward(self, call: Call, x: Array, weight: Array, *ending: Array | None) -> Arrays:
        x, dz = to_last(x, self.channels_last), to_last(self.before_ending(call), self.channels_last)
        dx, dweight = np.zeros_like(x), np.zeros_like(weight)
        for events in self._chunks(dz, weight):
            part = self._grouped(dz[events])
            self._grouped(dweight)[...] += self._patches(x[events]).transpose(0, 2, 1) @ part
            if call.wanted[0]:
                patches = part @ self._grouped(weight).transpose(0, 2, 1)
                patches = patches.reshape(self.groups, *dz[events].shape[:-1], -1, weight.shape[-2])
                for tap, outputs, inputs in taps(x, self.windows):
                    self._by_group(dx[events][inputs])[...] += patches[:, *outputs, tap]
        return from_last(dx, self.channels_last), dweight, dz.reshape(-1, dz.shape[-1]).sum(0, dtype=np.float64)

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        assert inputs[0] and inputs[1]
        return slid(inputs[0], self.windows, 1, self.channels_last).count(events) * inputs[1].count(1)

    def _chunks(self, z: Array, weight: Array) -> Iterator[slice]:
        """Runs of events whose patches stay in cache."""
        step = max(1, _PATCH_ELEMENTS // (math.prod(z.shape[1:-1]) * math.prod(weight.shape[:-1]) * self.groups))
        return (slice(first, first + step) for first in range(0, len(z), step))

    def _by_group(self, array: Array) -> Any:
        """A view [groups, ..., last axis / groups]."""
        return np.moveaxis(array.reshape(*array.shape[:-1], self.groups, -1), -2, 0)

    def _grouped(self, array: Array) -> Any:
        """A view [groups, all leading axes, last axis / groups]."""
        return self._by_group(array.reshape(-1, array.shape[-1]))

    def _patches(self, x: Array) -> Any:
        """im2col: [groups, events * outputs, taps * channels / groups]."""
        count, channels = math.prod(window.kernel for window in self.windows), x.shape[-1] // self.groups
        patches: Any = np.zeros((self.groups, len(x), *output_sizes(x, self.windows), count, channels), x.dtype)
        for tap, outputs, inputs in taps(x, self.windows):
            patches[:, *outputs, tap] = self._by_group(x[inputs])
        return patches.reshape(self.groups, -1, count * channels)
