"""Runs a graph on callers' arrays: settles open sizes, picks the architecture and keeps the engines."""

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .backends.base import Backend, Engine
from .backends.explanation import Explanation
from .backends.registry import Placement
from .errors import UnsupportedError
from .graph import Graph, known, ops
from .inputs import check_lengths, converted, match, on_device

_KEPT_SHAPES = 32
_CONVERTED_BYTES = 1 << 24


class _Bound(NamedTuple):
    """The graph for one set of sizes. If it is `eventwise`, the event count is still open."""

    graph: Graph
    eventwise: bool
    work: int
    steps: dict[str, int]
    engines: dict[tuple[int, bool], tuple[Engine, dict[str, str]]]


class Runner:
    def __init__(self, graph: Graph, placement: Placement) -> None:
        self.graph, self.placement = graph.frozen(), placement
        self.shortcut: Any = None
        self._eventwise = self.graph.eventwise
        self._bound: dict[tuple[tuple[str, int], ...], _Bound] = {}
        self._lock = threading.Lock()

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        sizes: dict[str, int] = {}
        types = [self.graph.types[name] for name in self.graph.inputs]
        arrays = [match(*operand, sizes) for operand in zip(self.graph.inputs, arrays, types, strict=True)]
        events = sizes.pop("events") if self._eventwise else 1
        bound = self._bind(sizes)
        for name, array in zip(self.graph.inputs, arrays, strict=True):
            if name in bound.steps:
                check_lengths(name, array, bound.steps[name])
        device = any(map(on_device, arrays))
        engine = self._engine(bound, events, device=device)[0]
        copied = (
            0
            if device
            else sum(
                a.nbytes for a, t in zip(arrays, types, strict=True) if a.dtype != t.dtype or not a.flags.c_contiguous
            )
        )
        if not bound.eventwise or copied <= _CONVERTED_BYTES:
            return engine.run(
                [converted(array, tensor.dtype) for array, tensor in zip(arrays, types, strict=True)], events
            )
        outputs = [np.empty(t.sized(events), t.dtype) for t in map(bound.graph.types.__getitem__, bound.graph.outputs)]
        block = max(events * _CONVERTED_BYTES // copied, 1)
        for first in range(0, events, block):
            rows = slice(first, min(first + block, events))
            inputs = [converted(a[rows] if t.per_event else a, t.dtype) for a, t in zip(arrays, types, strict=True)]
            for output, part in zip(outputs, engine.run(inputs, rows.stop - first), strict=True):
                output[rows] = part
        return outputs

    def explain(self, events: int, sizes: dict[str, int]) -> Explanation:
        engine, passed_over = self._engine(
            self._bind(sizes if self._eventwise else {"events": events, **sizes}), events
        )
        plan = engine.explain(events)
        return Explanation(plan.architecture, plan.steps, plan.arena_bytes, passed_over)

    def _bind(self, sizes: dict[str, int]) -> _Bound:
        key = tuple(sorted(sizes.items()))
        with self._lock:
            if key not in self._bound:
                if len(self._bound) >= _KEPT_SHAPES:
                    del self._bound[next(iter(self._bound))]
                graph = self.graph.bound(sizes)
                self._bound[key] = _Bound(graph, self._eventwise, graph.work(), _steps_by_lengths(graph), {})
            return self._bound[key]

    def _engine(self, bound: _Bound, events: int, *, device: bool = False) -> tuple[Engine, dict[str, str]]:
        def make(backend: Backend) -> Engine:
            if device and not backend.takes_device_arrays:
                raise UnsupportedError(f"{backend.name} takes host arrays only; copy the events to the host")
            return backend.engine(bound.graph)

        work = math.inf if device else bound.work * events
        key = self.placement.tier(work), device
        with self._lock:
            if key not in bound.engines:
                bound.engines[key] = self.placement.build(work, make)
                if bound.graph.types == self.graph.types and key == (self.placement.tier(0), False):
                    self.shortcut = bound.engines[key][0].shortcut
            return bound.engines[key]


def _steps_by_lengths(graph: Graph) -> dict[str, int]:
    """For each input that ops read as lengths, the most that it may hold."""
    return {
        lengths: known(graph.types[str(node.inputs[0])].shape[1])
        for node in graph.nodes
        if isinstance(node.op, ops.Recurrent | ops.Mask | ops.SequencePool)
        for lengths in node.inputs[1:2]
        if lengths and lengths in graph.inputs
    }
