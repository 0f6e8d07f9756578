"""Ops that make values instead of transforming them. A `Runner` settles them, so back ends never see one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import one_of
from ...records import Array
from ..sizes import Dim, Shape, known
from ..tensor import FLOATS, Tensor, expect
from .base import Call, Op


@dataclass(frozen=True)
class Range(Op):
    """The int64 numbers start, start + 1, ..., `count` of them. With a count of 1 it turns an open size into data.

    If the optional input, an int64 scalar, is there, then `count` is an open size that no input's shape settles: it
    equals that scalar.
    """

    count: Dim
    start: Dim = 0

    @property
    def mixes_events(self) -> bool:
        return True

    def infer(self, count: Tensor | None = None) -> Tensor:
        expect("count", count, Tensor((), "int64"))
        return Tensor((self.count,), "int64")

    def forward(self, call: Call, count: Array | None = None) -> Any:
        return known(self.start) + np.arange(known(self.count), dtype=np.int64)


@dataclass(frozen=True)
class Random(Op):
    """New numbers on every call: shift + scale * r, with r standard "normal" or "uniform" in [0, 1).

    With a `seed`, a freshly loaded model repeats its series of calls.
    """

    kind: str
    shape: Shape
    dtype: str = "float32"
    shift: float = 0.0
    scale: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        self._set(kind=one_of("distribution", self.kind, ("normal", "uniform")))
        self._set(dtype=one_of("element type", self.dtype, FLOATS))

    def infer(self) -> Tensor:
        return Tensor(self.shape, self.dtype)

    def draw(self, generator: "np.random.Generator", events: int) -> Any:
        standard: Any = generator.standard_normal if self.kind == "normal" else generator.random
        return np.asarray(self.shift + self.scale * standard(self.infer().sized(events), self.dtype), self.dtype)


@dataclass(frozen=True)
class Deferred(Op):
    """A whole ONNX model whose graph can be built only once a call's shapes are known; `reason` says why.

    It is its graph's only node. Its inputs are the serialised model, as uint8, and then the graph's inputs. The values
    of those named in `deciding` shape the graph too. `results` are the types that the file declares.
    """

    reason: str
    deciding: tuple[str, ...]
    results: tuple[Tensor, ...]

    @property
    def mixes_events(self) -> bool:
        return True

    def infer(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.results
