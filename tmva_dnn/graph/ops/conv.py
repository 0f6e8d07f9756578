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
from .base import Arrays, Call, Operands, column_sums
from .dense import Affine
from .images import image_sizes, output_sizes, slid, taps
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
        y = np.empty(slid(Tensor.of(x), self.windows, weight.shape[-1], self.channels_last).sized(0), x.dtype)
        results = self._last(y)
        for events, patches in self._patches(x):
            z = np.empty(results[events].shape, x.dtype)
            np.matmul(patches, self._grouped(weight), out=self._grouped(z))
            results[events] = self.end(z, *ending)
        return self.pool.forward(call, y) if self.pool else y

    def backward(self, call: Call, x: Array, weight: Array, *ending: Array | None) -> Arrays:
        dz = self._last(self.before_ending(call))
        dx, dweight, dbias = np.empty_like(x), np.zeros_like(weight), np.zeros(weight.shape[-1])
        places = list(taps(self._last(x), self.windows))
        by_tap = self._by_group(weight.reshape(-1, *weight.shape[-2:])).transpose(1, 0, 3, 2).copy()
        for events, patches in self._patches(x):
            part = np.ascontiguousarray(dz[events])
            dbias += column_sums(part.reshape(-1, part.shape[-1]))
            self._grouped(dweight)[...] += patches.transpose(0, 2, 1) @ self._grouped(part)
            if call.wanted[0]:
                shares = (self._grouped(part) @ by_tap).reshape(-1, self.groups, *part.shape[:-1], weight.shape[-2])
                total = np.zeros(self._last(x[events]).shape, x.dtype)
                by_group = self._by_group(total)
                for tap, outputs, inputs in places:
                    by_group[:, *inputs] += shares[tap, :, *outputs]
                self._last(dx)[events] = total
        return dx if call.wanted[0] else None, dweight, dbias

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        assert inputs[0] and inputs[1]
        return slid(inputs[0], self.windows, 1, self.channels_last).count(events) * inputs[1].count(1)

    def _patches(self, x: Array) -> Iterator[tuple[slice, Any]]:
        """im2col, for runs of events that stay in cache: [groups, events * outputs, taps * channels / groups]."""
        x = self._last(x)
        sizes, count = output_sizes(x, self.windows), math.prod(window.kernel for window in self.windows)
        step = max(1, min(len(x), _PATCH_ELEMENTS // (math.prod(sizes) * count * x.shape[-1])))
        places, channels = list(taps(x, self.windows)), x.shape[-1] // self.groups
        buffer: Any = np.zeros((self.groups, step, *sizes, count, channels), x.dtype)
        for first in range(0, len(x), step):
            part = self._by_group(np.ascontiguousarray(x[first : first + step]))
            patches = buffer[:, : part.shape[1]]
            for tap, outputs, inputs in places:
                patches[:, *outputs, tap] = part[:, *inputs]
            yield slice(first, first + step), patches.reshape(self.groups, -1, count * channels)

    def _last(self, image: Array) -> Any:
        """A view with the channels last."""
        return image if self.channels_last else np.moveaxis(image, 1, -1)

    def _by_group(self, array: Array) -> Any:
        """A view [groups, ..., last axis / groups]."""
        return np.moveaxis(array.reshape(*array.shape[:-1], self.groups, -1), -2, 0)

    def _grouped(self, array: Array) -> Any:
        """A view [groups, all leading axes, last axis / groups]."""
        return self._by_group(array.reshape(-1, array.shape[-1]))
