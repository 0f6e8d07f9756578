"""A seeded split that tells each event's side from its number alone, and so needs no memory and no order of reading."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..records import Array

_ROUNDS = 8


class Side(NamedTuple):
    """One side of a split. `test` is a share of each group of events, or a number of them."""

    test: float | int
    seed: int
    is_test: bool

    def span(self, count: int) -> range:
        """The places that this side has among so many shuffled events."""
        edge = min(self.test, count) if isinstance(self.test, int) else round(self.test * count)
        return range(edge) if self.is_test else range(edge, count)


class Share(NamedTuple):
    """One of several nearly equal parts."""

    part: int
    parts: int
    seed: int = 0

    def span(self, count: int) -> range:
        return range(count * self.part // self.parts, count * (self.part + 1) // self.parts)


def remaining(sides: Sequence[Side | Share], count: int) -> int:
    """How many of a group's events are left after one split upon another."""
    for side in sides:
        count = len(side.span(count))
    return count


def members(sides: Sequence[Side | Share], group: int, numbers: range, count: int) -> Array:
    """Which of these events, out of their group's `count`, are left."""
    rows, places = np.arange(len(numbers)), np.arange(numbers.start, numbers.stop)
    for depth, side in enumerate(sides):
        places, span = shuffled(places, count, [side.seed, group, depth]), side.span(count)
        inside = (places >= span.start) & (places < span.stop)
        rows, places, count = rows[inside], places[inside] - span.start, len(span)
    mask = np.zeros(len(numbers), bool)
    mask[rows] = True
    return mask


def shuffled(numbers: Array, count: int, seed: Sequence[int]) -> Array:
    """Where a random permutation of range(count) takes these numbers.

    A Feistel network permutes a range of 4^k numbers; those that land past `count` go through it again.
    """
    half = np.uint64(max((count.bit_length() + 1) // 2, 3))
    keys = np.random.SeedSequence(seed).generate_state(_ROUNDS, np.uint64)
    places, pending = numbers.astype(np.uint64), np.arange(len(numbers))
    while len(pending):
        left, right = np.divmod(places[pending], np.uint64(1) << half)
        for key in keys:
            left, right = right, left ^ (_mixed(right + key) >> (np.uint64(64) - half))
        places[pending] = (left << half) | right
        pending = pending[places[pending] >= count]
    return places.astype(np.int64)


def _mixed(bits: Array) -> Array:
    """A hash whose high bits depend on every bit of the argument."""
    odd = np.uint64(0x9E3779B97F4A7C15)
    bits = bits * odd
    mixed: Array = (bits ^ (bits >> np.uint64(29))) * odd
    return mixed
