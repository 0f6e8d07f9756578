"""The two sums of a convolution, as matrix products in NumPy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...records import Array
from ..windows import Window
from .images import Tap, channels_first, taps

_LEAST_DEPTH = 16  # terms in the sums of a matrix product, below which BLAS gains too little from each call


@dataclass(frozen=True)
class Sliding:
    """A kernel's taps over an image, whose first spatial axis counts rows.

    The taps `across` the rows are gathered into patches (im2col). Each tap `down` them is then one product on whole
    rows of patches, which need no further copy. With one axis or few channels the whole image counts as a `single` row.
    """

    down: Sequence[Tap]
    across: Sequence[Tap]
    height: int
    single: bool
    groups: int
    channels_last: bool

    @classmethod
    def over(cls, x: Array, windows: Sequence[Window], groups: int, channels_last: bool) -> "Sliding":
        _, channels, *sizes = channels_first(x, channels_last).shape
        single = len(windows) == 1 or channels // groups * math.prod(w.kernel for w in windows[1:]) < _LEAST_DEPTH
        if single:
            sizes, windows = [1, *sizes], [Window(1), *windows]
        down, across = list(taps(sizes[:1], windows[:1])), list(taps(sizes[1:], windows[1:]))
        return cls(down, across, windows[0].kernel, single, groups, channels_last)

    def turned(self) -> "Sliding":
        """The same taps, from the outputs to the inputs."""
        down, across = ([(tap, i, o) for tap, o, i in axis] for axis in (self.down, self.across))
        return replace(self, down=down, across=across)

    def by_tap(self, weight: Array) -> Any:
        """[taps down, groups, filters / groups, channels / groups, taps across]; a view of a contiguous weight."""
        shape = self.height, -1, weight.shape[-2], self.groups, weight.shape[-1] // self.groups
        return weight.reshape(shape).transpose(0, 3, 4, 2, 1)

    def sum_over_taps(self, x: Array, weight: Array, z: Array) -> None:
        """z[output, f] = sum over taps and c of x[source(output, tap), c] weight[tap, f, c]."""
        z, filters = self._planes(z), np.ascontiguousarray(weight).reshape(*weight.shape[:3], -1)
        patches = self._patches(x, weight.shape[-1], z.shape[3:])
        total = np.zeros((*weight.shape[1:3], z.shape[1], patches.shape[-1]), z.dtype)
        for tap, outputs, inputs in self.down:
            rows = total[*outputs, :]
            rows += (filters[tap] @ _matrices(patches[*inputs, :])).reshape(rows.shape)
        z[...] = total.reshape(z.shape)

    def sum_over_outputs(self, x: Array, dz: Array, dweight: Array) -> None:
        """dweight[tap, f, c] = sum over outputs of x[source(output, tap), c] dz[output, f], for taps that meet x."""
        dz = self._planes(dz)
        patches = self._patches(x, dweight.shape[-1], dz.shape[3:])
        rows = dz.reshape(*dweight.shape[1:3], dz.shape[1], patches.shape[-1])
        for tap, outputs, inputs in self.down:
            product = _matrices(rows[*outputs, :]) @ _matrices(patches[*inputs, :]).swapaxes(1, 2)
            dweight[tap] = product.reshape(dweight.shape[1:])

    def _patches(self, x: Array, count: int, sizes: Sequence[int]) -> Any:
        """[groups, channels / groups * `count` taps, rows, events * outputs of `sizes`], with zeros for padding."""
        x = self._planes(x)
        channels, rows, events = x.shape[:3]
        patches = np.zeros((channels, count, rows, events, *sizes), x.dtype)
        for tap, outputs, inputs in self.across:
            patches[:, tap][outputs] = x[inputs]
        return patches.reshape(self.groups, channels // self.groups * count, rows, events * math.prod(sizes))

    def _planes(self, image: Array) -> Any:
        """A view [channels, rows, events, *other axes]."""
        image = channels_first(image, self.channels_last)
        return np.moveaxis(image[:, :, None] if self.single else image, 0, 2)


def _matrices(rows: Array) -> Any:
    """[groups, features, all places] of [groups, features, rows, places in a row]."""
    return rows.reshape(*rows.shape[:2], rows.shape[2] * rows.shape[3])
