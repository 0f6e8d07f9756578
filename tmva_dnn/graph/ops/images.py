"""What convolution and pooling share: images with any number of spatial axes, in either layout."""

import itertools
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...records import Array
from ..sizes import Dim, Shape, Size, known
from ..tensor import Tensor
from ..windows import Window

Index = tuple[EllipsisType | slice, ...]
Tap = tuple[int, Index, Index]


def image_sizes(x: Tensor, axes: int, channels_last: bool) -> tuple[Dim, Shape]:
    """The channel count and the spatial sizes."""
    if x.rank != axes + 2:
        raise ShapeError(f"x must have events, channels and {axes} spatial axes, not {x}")
    spatial = x.shape[1:-1] if channels_last else x.shape[2:]
    return x.shape[-1 if channels_last else 1], spatial


def slid(x: Tensor, windows: Sequence[Window], channels: Dim, channels_last: bool) -> Tensor:
    """The type of the result of sliding windows over x."""
    _, sizes = image_sizes(x, len(windows), channels_last)
    spatial = [_outputs(window, size) for window, size in zip(windows, sizes, strict=True)]
    return x.shaped(x.shape[0], *spatial, channels) if channels_last else x.shaped(x.shape[0], channels, *spatial)


def _outputs(window: Window, size: Dim) -> Dim:
    """With a stride of 1, the size may be open."""
    if isinstance(size, Size) and window.stride == 1:
        return size + window.before + window.after - window.extent + 1
    return window.outputs(known(size))


def channels_first(image: Array, channels_last: bool) -> Any:
    """A view [events, channels, *spatial]."""
    return np.moveaxis(image, -1, 1) if channels_last else image


def taps(sizes: Sequence[int], windows: Sequence[Window]) -> Iterator[Tap]:
    """For each tap in C order that meets an image: its number, the outputs it feeds, and the inputs it reads.

    The indices are for arrays that end in the spatial axes.
    """
    for number, tap in enumerate(itertools.product(*(range(window.kernel) for window in windows))):
        outputs, inputs = [], []
        for window, size, k in zip(windows, sizes, tap, strict=True):
            readers = window.readers(size, k)
            if not readers:
                break
            outputs.append(slice(readers.start, readers.stop))
            inputs.append(slice(window.source(readers[0], k), window.source(readers[-1], k) + 1, window.stride))
        else:
            yield number, (..., *outputs), (..., *inputs)
