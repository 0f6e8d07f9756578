"""Turns a convolution's geometry into tables of copies, tasks and segments for native/conv.pxi.

The forward pass and the data gradient both gather: each pixel of the target sums over taps of pixels of the source.
The algorithms differ only in where that source lies. "implicit" reads the image in place and leaves out the taps
that fall on padding. "padded" reads a copy with a border of zeros. "im2col" reads a copy with a patch for each pixel.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ....graph import Window

_BAND_ELEMENTS = 4096  # of dz: the weight gradient takes so much at a time, to keep it in the first-level cache

Axis = list[list[tuple[int, int]]]
"""For each position of the target along an axis, its (tap, source position) pairs. Positions may lie off the source."""

Segments = list[tuple[int, int, int]]


class Run(NamedTuple):
    """Evenly spaced target positions with the same taps, whose sources are evenly spaced too."""

    first: int
    size: int
    step: int
    source_step: int
    links: list[tuple[int, int]]


def pitch(across: Window, width: int) -> int:
    """From row to row of a flat image, where the padding behind one row is also that in front of the next."""
    return max(width + max(across.before, across.after), across.outputs(width))


def forward_axis(window: Window, size: int) -> Axis:
    offsets = [(tap, window.source(0, tap)) for tap in range(window.kernel)]
    return [[(tap, i * window.stride + offset) for tap, offset in offsets] for i in range(window.outputs(size))]


def backward_axis(window: Window, size: int) -> Axis:
    """From outputs back to inputs. Taps are numbered in reverse, so that their sources rise."""
    offsets = list(enumerate(window.source(0, tap) for tap in reversed(range(window.kernel))))
    return [
        [(tap, (i - offset) // window.stride) for tap, offset in offsets if (i - offset) % window.stride == 0]
        for i in range(size)
    ]


def runs(axis: Axis) -> list[Run]:
    groups: dict[tuple[int, ...], list[Run]] = defaultdict(list)
    for position, links in enumerate(axis):
        group = groups[tuple([tap for tap, _ in links])]
        if group:
            run = group[-1]
            step, source_step = position - run.first, links[0][1] - run.links[0][1] if links else 0
            if run.size == 1:
                group[-1] = Run(run.first, 2, step, source_step, run.links)
                continue
            if (step, source_step) == (run.size * run.step, run.size * run.source_step):
                group[-1] = Run(run.first, run.size + 1, run.step, run.source_step, run.links)
                continue
        group.append(Run(position, 1, 1, 0, links))
    return [run for group in groups.values() for run in group]


@dataclass
class Source:
    """Where strips read an image [height, width, groups * channels] from, and the copies that put it there.

    `channels` is what one tap reads, `pixel` and `row` are strides, and `group` is the offset between groups.
    """

    rows: Axis
    columns: Axis
    kernel_width: int
    channels: int
    pixel: int
    row: int
    group: int
    staging_size: int = 0
    copies: list[tuple[int, ...]] = field(default_factory=list)


def source(algorithm: str, axes: Sequence[Axis], kernel: Sequence[int], shape: Sequence[int], groups: int) -> Source:
    height, width, pixel = shape
    channels = pixel // groups
    inside = [
        [[link for link in links if 0 <= link[1] < size] for links in axis]
        for axis, size in zip(axes, shape, strict=False)
    ]
    in_place = Source(inside[0], inside[1], kernel[1], channels, pixel, width * pixel, channels)
    if algorithm == "im2col":
        return _patches(in_place, kernel[0] * kernel[1] * channels, groups)
    if algorithm == "implicit" or inside == list(axes):
        return in_place
    positions = [
        [0, size - 1, *(at for links in axis for _, at in links)] for axis, size in zip(axes, shape, strict=False)
    ]
    (top, bottom), (left, right) = ((min(found), max(found)) for found in positions)
    rows, columns = (
        [[(tap, at - low) for tap, at in links] for links in axis] for axis, low in zip(axes, (top, left), strict=True)
    )
    row = (right + 1 - left) * pixel
    copy: tuple[int, ...] = (0, -top * row - left * pixel, width * pixel, height, width * pixel, row)
    return Source(rows, columns, kernel[1], channels, pixel, row, channels, (bottom + 1 - top) * row, [copy])


def _patches(image: Source, depth: int, groups: int) -> Source:
    height, width, pixel = len(image.rows), len(image.columns), groups * depth
    copies: list[tuple[int, ...]] = []
    for down, across in itertools.product(runs(image.rows), runs(image.columns)):
        for (a, k, length), group, i in itertools.product(
            _segments(image, down, across), range(groups), range(down.size)
        ):
            start = a + group * image.group + i * down.source_step * image.row
            target = ((down.first + i * down.step) * width + across.first) * pixel + group * depth + k
            copies.append((start, target, length, across.size, across.source_step * image.pixel, across.step * pixel))
    rows, columns = ([[(0, position)] for position in range(size)] for size in (height, width))
    return Source(rows, columns, 1, depth, pixel, width * pixel, depth, height * width * pixel, copies)


def _segments(image: Source, down: Run, across: Run) -> Segments:
    """(offset in the source, first row of the weights, length) for the first pixel of two runs."""
    return _joined(
        (row * image.row + column * image.pixel, (i * image.kernel_width + j) * image.channels, image.channels)
        for (i, row), (j, column) in itertools.product(down.links, across.links)
    )


def _joined(segments: Iterator[tuple[int, int, int]], step: int = 1) -> Segments:
    """Make one of each two segments of which the second goes on where the first ends."""
    result: Segments = []
    for a, b, depth in segments:
        if result and (a, b) == (result[-1][0] + result[-1][2] * step, result[-1][1] + result[-1][2]):
            result[-1] = (*result[-1][:2], result[-1][2] + depth)
        else:
            result.append((a, b, depth))
    return result


@dataclass
class Tables:
    a_step: int
    tasks: list[tuple[int, ...]] = field(default_factory=list)
    segments: Segments = field(default_factory=list)

    def add(self, a: int, c: int, rows: Sequence[int], repeats: Sequence[int], segments: Segments) -> None:
        """`rows` and `repeats` are each (count, stride in a, stride in c)."""
        if repeats[1:] == tuple(stride * rows[0] for stride in rows[1:]):
            rows, repeats = (rows[0] * repeats[0], *rows[1:]), (1, 0, 0)
        self.tasks.append(
            (a, rows[1], repeats[1], c, rows[2], repeats[2], rows[0], repeats[0], len(self.segments), len(segments))
        )
        self.segments += segments


def gathering(image: Source, target_pixel: int, segments: Callable[[Source, Run, Run], Segments] = _segments) -> Tables:
    """Strips of target pixels, each along the longer side of a rectangle of pixels that have the same taps."""
    tables, target_row = Tables(1), len(image.columns) * target_pixel
    for down, across in itertools.product(runs(image.rows), runs(image.columns)):
        vertical = (down.size, down.source_step * image.row, down.step * target_row)
        horizontal = (across.size, across.source_step * image.pixel, across.step * target_pixel)
        rows, repeats = (horizontal, vertical) if across.size >= min(down.size, 8) else (vertical, horizontal)
        tables.add(
            0, down.first * target_row + across.first * target_pixel, rows, repeats, segments(image, down, across)
        )
    return tables


def weight_gradient(image: Source, filters: int) -> Tables:
    """Strips of rows of the weights, summed over the pixels of dz in bands."""
    width = len(image.columns)
    readers: list[dict[int, list[tuple[int, int]]]] = [defaultdict(list), defaultdict(list)]
    for by_tap, axis in zip(readers, (image.rows, image.columns), strict=True):
        for output, links in enumerate(axis):
            for tap, position in links:
                by_tap[tap].append((output, position))
    step = max((own[1][1] - own[0][1] for own in readers[1].values() if len(own) > 1), default=1) * image.pixel
    # Neighbouring taps of a kernel row that have the same readers make one taller strip.
    taps: dict[tuple[int, int], Segments] = defaultdict(list)
    for tap, own in sorted(readers[1].items()):
        taps[own[0][0], len(own)].append((own[0][1] * image.pixel, tap * image.channels, image.channels))
    tables, band = Tables(step), max(1, _BAND_ELEMENTS // max(1, width * filters))
    for top in range(0, len(image.rows), band):
        for (tap, own), ((left, count), pieces) in itertools.product(readers[0].items(), taps.items()):
            lines = ((at * image.row, output * width + left, count) for output, at in own if top <= output < top + band)
            segments = _joined(lines, step)
            for a, k, rows in _joined(iter(pieces)) if segments else ():
                tables.add(
                    a,
                    (tap * image.kernel_width * image.channels + k) * filters,
                    (rows, 1, filters),
                    (1, 0, 0),
                    segments,
                )
    return tables
