"""The layout of weights that product.h reads, which is the same for every vector width."""

from typing import Any, NamedTuple

import numpy as np

from ....records import Array
from ....schedule.memory import ALIGNMENT, round_up


def block_size(dtype: str) -> int:
    return ALIGNMENT // np.dtype(dtype).itemsize


def padded(array: Array, size: int) -> Any:
    """With zeros at the end of the last axis."""
    return np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, size - array.shape[-1])])


class Layout(NamedTuple):
    """Panels have at most `blocks` blocks. Four suit tiles of several rows; a single row reads wider ones faster."""

    columns: int
    dtype: str
    blocks: int = 4

    @property
    def width(self) -> int:
        return round_up(self.columns, block_size(self.dtype))

    @property
    def panel(self) -> int:
        panels = max(1, -(-self.width // (self.blocks * block_size(self.dtype))))
        return round_up(max(1, -(-self.width // panels)), block_size(self.dtype))

    @property
    def type(self) -> str:
        return f"Packed<{self.columns}, {self.panel}>"

    def pad(self, array: Array) -> Any:
        return padded(array, self.width)

    def pack(self, matrices: Array) -> Any:
        """[..., depth, columns] as [..., depth * width]. Denormal weights, which are slow to multiply, become zero."""
        if matrices.dtype.kind == "f":
            matrices = np.where(np.abs(matrices) < np.finfo(matrices.dtype).tiny, 0, matrices)
        panels = np.split(self.pad(matrices), range(self.panel, self.width, self.panel), -1)
        return np.concatenate([panel.reshape(*panel.shape[:-2], -1) for panel in panels], -1)
