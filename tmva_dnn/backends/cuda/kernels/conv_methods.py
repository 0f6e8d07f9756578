"""Our algorithms for the passes of a convolution."""

import math
from abc import ABC, abstractmethod
from typing import Any

from ....schedule.memory import round_up
from ...base import Problem
from ..arrays import DeviceArray
from ..commands import Ref, Shape, absolute
from .base import Commands, Family, ending_arguments, function_literal
from .norm import Parts
from .pool import window_settings
from .tiles import Sizes, Tiled

PASSES = ("conv_forward", "conv_backward_data", "conv_backward_filter")
DIRECT_CHANNELS, DIRECT_FILTERS = 16, 32
_DIRECT_THREADS = 128


class Method(ABC):
    """One algorithm for the pass that `option` names. `scratch` counts elements; `objection` says why it cannot run."""

    scratch = 0
    objection: str | None = None

    def __init__(self, problem: Problem, family: Family, option: str, name: str) -> None:
        self.problem, self.family, self.option, self.name = problem, family, option, name
        self.events, *self.image, self.channels = problem.input(0).sized(problem.capacity)
        _, *self.slid, self.filters = problem.output.sized(problem.capacity)
        self.taps, self.groups = math.prod(window.kernel for window in problem.op.windows), problem.op.groups
        self.settings = window_settings(problem) | {"CHANNELS": self.channels, "FILTERS": self.filters}
        self.prepare()

    @abstractmethod
    def prepare(self) -> None: ...

    def leave_sums(self, operands: dict[str, Any]) -> Parts | None:
        """If it can, from now on also leave the sums that a batch norm needs of the result, with these operands."""
        return None

    @abstractmethod
    def __call__(self, events: int, scratch: Any, a: Ref, b: Ref, ending: dict[str, Any]) -> Commands:
        """a and b are x and the weights, the gradient of z and the weights, or x and the gradient of z."""


class Implicit(Method):
    """A matrix product that gathers its patches as it goes."""

    lean = False

    def prepare(self) -> None:
        channels, filters, family = self.channels // self.groups, self.filters // self.groups, self.family
        backwards = self.option == PASSES[1]
        pool = self.problem.op.pool
        window = [1, 1, 1, *(window.kernel for window in pool.windows)][-3:] if pool else [1, 1, 1]
        self.pooled = math.prod(window)
        self.settings |= {"POOL": ", ".join(map(str, window)), "POOLED": self.pooled}
        self.settings["MAXIMUM"] = bool(pool and pool.kind == "max")
        self.tiled = Tiled(family, self._sizes(self.events), lean=self.lean, whole=bool(pool))
        self.scratch = self.tiled.scratch
        self.settings |= {"GROUPS": self.groups, "PASS": self.option.removeprefix("conv_").upper()}
        self.settings |= {"A_WIDTH": family.width(filters if backwards else channels), "B_WIDTH": family.width(filters)}

    def __call__(self, events: int, scratch: Any, a: Ref, b: Ref, ending: dict[str, Any]) -> Commands:
        return self.tiled.launch("convolution", self.settings, {"a": a, "b": b}, self._sizes(events), scratch, ending)

    def _sizes(self, events: int) -> Sizes:
        channels, filters = self.channels // self.groups, self.filters // self.groups
        if self.option == PASSES[1]:
            return Sizes(events * math.prod(self.image), channels, self.taps * filters, self.groups)
        pixels, entries = events * math.prod(self.slid) * self.pooled, self.taps * channels
        rows, depth = (pixels, entries) if self.option == PASSES[0] else (entries, pixels)
        return Sizes(rows, filters, depth, self.groups)


class Direct(Method):
    """A thread computes all channels of its pixels. Given x as `planes`, with its channels first, it reads those."""

    planes: Ref | None = None

    def prepare(self) -> None:
        backwards, family = self.option == PASSES[1], self.family
        read, written = (self.filters, self.channels) if backwards else (self.channels, self.filters)
        self.pixels = math.prod(self.image if backwards else self.slid)
        plenty = self.events * self.pixels >= 2048 * family.backend.device.processors
        self.each = 2 if plenty and family.item == 4 else 1
        elements = self.taps * read * round_up(written, 4) + self.each * _DIRECT_THREADS * (written | 1)
        self.shared_bytes = elements * family.item
        if (
            self.groups > 1
            or read > DIRECT_CHANNELS
            or not 0 < written <= DIRECT_FILTERS
            or self.shared_bytes > 48 << 10
        ):
            self.objection = "it is for one group, from at most 16 channels to at most 32, and a small window"
        self.settings |= {"BACKWARDS": backwards, "PIXELS": self.each, "A_WIDTH": family.width(read)}
        self.settings["FUNCTION"] = function_literal(self.problem.op.activation)
        self.written = written
        self.parts: Parts | None = None
        self.summing: dict[str, Any] = {}

    def leave_sums(self, operands: dict[str, Any]) -> Parts | None:
        """That saves a launch, which pays for small images. With many blocks, there would be too many parts to add."""
        device, blocks = self.family.backend.device, self._blocks(self.events)
        if self.family.dtype != "float32" or blocks > 4 * device.processors:
            return None
        self.parts = self.parts or Parts(DeviceArray(device, (blocks, self.written, 3), "float64"), self._blocks)
        self.summing = operands | {"parts": absolute(self.parts.array), "channels": self.written}
        return self.parts

    def __call__(self, events: int, scratch: Any, a: Ref, b: Ref, ending: dict[str, Any]) -> Commands:
        operands = {"a": a, "b": b, "pixels": events * self.pixels} | ending_arguments(ending) | self.summing
        shape = Shape((self._blocks(events),), _DIRECT_THREADS, self.shared_bytes)
        settings = self.settings | {"SUMS": bool(self.parts), "PLANAR": bool(self.planes)}
        if self.planes:
            operands["a"], settings["A_WIDTH"] = self.planes, 1
        yield self.family.launch("convolution_direct", "convolve", shape, settings, **operands)

    def _blocks(self, events: int) -> int:
        return -(-events * self.pixels // (self.each * _DIRECT_THREADS))
