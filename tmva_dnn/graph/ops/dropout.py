"""Dropout, with a counter-based generator that gives the same masks on every architecture."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...records import Array
from ..tensor import Tensor, expect_axis
from .base import Call, Op


def scramble(h: Array) -> Any:
    """A bijection on uint32 in which every input bit affects every output bit (MurmurHash3's finaliser)."""
    h = (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)
    h = (h ^ (h >> 13)) * np.uint32(0xC2B2AE35)
    return h ^ (h >> 16)


@dataclass(frozen=True)
class Dropout(Op):
    """In training y = x / (1 - rate) for the elements that are kept and 0 for the others; at inference y = x.

    Elements are numbered in C order over the batch, with `axis` moved to the end. Element i is kept if
    scramble(scramble(i) ^ key) >= `threshold`, where key = scramble(scramble(scramble(seed) + stream) + step) and all
    arithmetic is modulo 2^32. `stream` tells the dropout layers of a network apart.
    """

    rate: float
    stream: int
    axis: int

    @property
    def threshold(self) -> int:
        return int(self.rate * 2**32)

    def infer(self, x: Tensor) -> Tensor:
        expect_axis(self.axis, x)
        return x

    def forward(self, call: Call, x: Array) -> Any:
        if not call.training:
            return x
        seed, stream, step = (np.array([n % 2**32], np.uint32) for n in (call.state.seed, self.stream, call.state.step))
        key = scramble(scramble(scramble(seed) + stream) + step)
        kept = scramble(scramble(np.arange(x.size).astype(np.uint32)) ^ key) >= self.threshold
        kept = np.moveaxis(kept.reshape(np.moveaxis(x, self.axis, -1).shape), -1, self.axis)
        return np.where(kept, x * (1 / (1 - self.rate)), 0)

    def backward(self, call: Call, x: Array) -> Any:
        return self.forward(call, call.gradients[0])

    def differentiable(self, position: int) -> bool:
        return True
