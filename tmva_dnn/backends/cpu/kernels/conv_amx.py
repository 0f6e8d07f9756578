"""The geometry and the buffers of a convolution on the matrix unit, for native/amx_conv.pxi."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from ....graph import Window
from ....schedule.memory import round_up
from .base import Fields
from .conv_tables import pitch

BUFFERS = ("staged", "sums", "weights", "pixels", "turned")
_LINES, _SIDE = 16, 32  # of a square, and of a tile
_BAND_ELEMENTS = 1 << 15  # of the source or the target, before they are cut
_CACHED_WEIGHTS = 150_000


def fits(windows: Sequence[Window], groups: int) -> bool:
    return groups == 1 and all(w.stride == 1 and max(w.before, w.after) < w.extent for w in windows)


class Sliding:
    """The forward pass, or with `backward` the gradient of the data, from images `read` to images `written`.

    `rounded` words hold one term each, since dz is summed over channels for one gradient and pixels for the other.
    """

    def __init__(
        self, windows: Sequence[Window], read: Sequence[int], written: Sequence[int], *, backward: bool, rounded: bool
    ) -> None:
        self.rounded, self.words = rounded, 1 if rounded else 2
        if backward:
            windows = [replace(w, before=w.extent - 1 - w.before, after=w.extent - 1 - w.after) for w in windows]
        self.read, self.written, (down, across) = read, written, windows
        self.channels, self.filters = round_up(read[2], _LINES), round_up(written[2], _LINES)
        self.pitch = pitch(across, read[1])
        self.origin = down.before * self.pitch + across.before
        self.offsets = [
            i * down.dilation * self.pitch + j * across.dilation
            for i, j in itertools.product(range(down.kernel), range(across.kernel))
        ]
        self.total = (written[0] - 1) * self.pitch + written[1]
        bands = -(-self.total // max(_BAND_ELEMENTS // max(self.channels, self.filters), 2 * self.offsets[-1], 128))
        self.band = round_up(-(-self.total // bands), _SIDE)
        self.plane = (self.band + self.offsets[-1]) | 1  # so that the planes fall on different sets of the cache

    def pays(self, rival: float) -> bool:
        """Compare cycles for an image with the vector kernel's, which does `rival` multiply-adds a cycle."""
        weights, pixels = len(self.offsets) * self.channels * self.filters, round_up(self.total, _LINES)
        products = weights / 256 * (1.5 if self.rounded else 3.4)
        if weights > _CACHED_WEIGHTS:
            products *= 1 + 64 / pixels
        cycles = pixels * (products + (6 * self.words * self.channels + 7 * self.filters) / _LINES) + 1000
        return 1.4 * cycles < math.prod(self.written) * len(self.offsets) * self.read[2] / rival

    def sizes(self, for_weight_gradient: bool) -> dict[str, int]:
        sizes = {"staged": self.words * self.channels * self.plane, "sums": _SIDE * _SIDE}
        if for_weight_gradient:
            return sizes | {"pixels": self.band * self.written[2], "turned": self.words * self.band * self.filters}
        return sizes | {"weights": self.words * len(self.offsets) * self.channels * self.filters}

    def fields(self) -> Fields:
        return {
            **dict(zip(("source_height", "source_width", "channels"), self.read, strict=True)),
            **dict(zip(("height", "width", "filters"), self.written, strict=True)),
            **{name: getattr(self, name) for name in ("pitch", "origin", "band", "plane")},
            "taps": len(self.offsets),
        }
