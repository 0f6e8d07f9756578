"""Runs a graph on callers' arrays: settles open sizes, picks the architecture and keeps the engines."""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .backends.base import Backend, Engine
from .backends.explanation import Explanation
from .backends.registry import Placement
from .errors import OptionError, UnsupportedError
from .graph import Graph, Size, ops
from .graph.guards import guarded, unguarded
from .graph.settling import folded, measure, measures
from .inputs import converted, match, on_device

_KEPT_SHAPES = 32
_CONVERTED_BYTES = 1 << 24
_CALL = ops.Call()

_Value = TypeVar("_Value")


class _Bound(NamedTuple):
    """What back ends get for one set of sizes. If it is `eventwise`, the event count is still open.

    `before` and `after` are as in `Unguarded`.
    """

    graph: Graph
    before: list[tuple[int, ops.InRange]]
    after: list[ops.InRange]
    eventwise: bool
    work: int
    engines: dict[tuple[int, bool], tuple[Engine, dict[str, str]]]


class Runner:
    """Random numbers are drawn here, and reach the back end as further inputs."""

    def __init__(self, graph: Graph, placement: Placement) -> None:
        self.graph, self.placement = graph.frozen(), placement
        self.shortcut: Any = None
        self._types = [self.graph.types[name] for name in self.graph.inputs]
        self._open = {str(size) for tensor in self._types for size in tensor.shape if isinstance(size, Size)}
        self._kept: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        self._measures = measures(self.graph)
        self._random = {node.output: node.op for node in self.graph.nodes if isinstance(node.op, ops.Random)}
        self._generators = _generators(list(self._random.values()))
        self._specializer = None
        if any(isinstance(node.op, ops.Deferred) for node in self.graph.nodes):
            from .formats.onnx import Specializer

            self._specializer = Specializer(self.graph)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        sizes: dict[str, int] = {}
        arrays = [match(*operand, sizes) for operand in zip(self.graph.inputs, arrays, self._types, strict=True)]
        if self._specializer:
            return self._specialized(arrays, sizes).run(arrays)
        for name, graph in self._measures:
            sizes[name] = measure(name, graph, self._on_host(arrays, f"the size {name}"), sizes)
        unseen = tuple(name for name, array in zip(self.graph.inputs, arrays, strict=True) if on_device(array))
        bound = self._bind(sizes, unseen)
        events = sizes["events"] if bound.eventwise else 1
        for position, check in bound.before:
            check.forward(_CALL, arrays[position])
        if self._random:
            arrays += self._draw(bound, events)
        engine = self._engine(bound, events, device=bool(unseen))[0]
        outputs = _run(engine, bound, arrays, events, device=bool(unseen))
        count = len(self.graph.outputs)
        for check, values in zip(bound.after, outputs[count:], strict=True):
            if not on_device(values):
                check.forward(_CALL, values)
        return outputs[:count]

    def explain(self, events: int, sizes: dict[str, int]) -> Explanation:
        wanted = (self._open | {name for name, _ in self._measures}) - {"events"}
        if wanted != sizes.keys():
            raise OptionError(f"explain needs a value for each open size, which are {sorted(wanted)}, and no others")
        sizes = {"events": events, **sizes}
        if self._specializer:
            runner = self._specialized([None] * len(self._types), sizes)
            return runner.explain(events, {name: sizes[name] for name in runner._open - {"events"}})
        bound = self._bind(sizes, ())
        rows = events if bound.eventwise else 1
        engine, passed_over = self._engine(bound, rows)
        plan = engine.explain(rows)
        return Explanation(plan.architecture, plan.steps, plan.arena_bytes, passed_over)

    def _on_host(self, arrays: Sequence[Any], purpose: str) -> dict[str, Any]:
        if any(map(on_device, arrays)):
            raise UnsupportedError(f"{purpose} depends on the inputs' values; pass them as arrays on the host")
        operands = zip(self.graph.inputs, arrays, self._types, strict=True)
        return {name: converted(array, tensor.dtype) for name, array, tensor in operands}

    def _remembered(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        with self._lock:
            value: _Value = self._kept.pop(key) if key in self._kept else make()
            self._kept[key] = value
            if len(self._kept) > _KEPT_SHAPES:
                del self._kept[next(iter(self._kept))]
            return value

    def _specialized(self, arrays: Sequence[Any], sizes: dict[str, int]) -> "Runner":
        """Building a graph may show that more inputs decide it, and so change the key."""
        specializer, named = self._specializer, dict(zip(self.graph.inputs, arrays, strict=True))
        assert specializer
        with self._lock:
            runner: Runner | None = self._kept.get(specializer.key(named, sizes))
            if runner is None:
                runner = Runner(specializer.graph(named, sizes), self.placement)
                runner._generators = self._generators = self._generators or runner._generators
            return self._remembered(specializer.key(named, sizes), lambda: runner)

    def _bind(self, sizes: dict[str, int], unseen: tuple[str, ...]) -> _Bound:
        """Leave the event count open if that gives a graph that works event by event."""
        others = {name: size for name, size in sizes.items() if name != "events"}
        key = tuple(others.items()), unseen
        bound = self._remembered(key, lambda: self._bound(others, unseen))
        bound = bound or self._remembered((key, sizes.get("events")), lambda: self._bound(sizes, unseen))
        assert bound
        return bound

    def _bound(self, sizes: dict[str, int], unseen: tuple[str, ...]) -> _Bound | None:
        graph = self.graph.bound(sizes)
        graph.inputs += self._random
        graph.nodes = [node for node in graph.nodes if not isinstance(node.op, ops.Random)]
        graph = folded(graph)
        if "events" in self._open - sizes.keys() and not graph.eventwise:
            return None
        graph, before, after = unguarded(guarded(graph), unseen)
        return _Bound(graph, before, after, graph.eventwise, graph.work(), {})

    def _draw(self, bound: _Bound, events: int) -> list[Any]:
        with self._lock:
            return [
                replace(op, shape=bound.graph.types[name].shape).draw(generator, events)
                for (name, op), generator in zip(self._random.items(), self._generators, strict=True)
            ]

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
                direct = bound.eventwise and not (bound.before or bound.after or self._random or self._measures)
                if direct and self._open == {"events"} and key == (self.placement.tier(0), False):
                    self.shortcut = bound.engines[key][0].shortcut
            return bound.engines[key]


def _generators(random: Sequence[ops.Random]) -> list[Any]:
    return [np.random.default_rng(op.seed) for op in random]


def _run(engine: Engine, bound: _Bound, arrays: Sequence[Any], events: int, *, device: bool) -> list[Any]:
    """Inputs that must be converted go through in blocks, so that no large copy is made."""
    graph = bound.graph
    operands = list(zip(arrays, map(graph.types.__getitem__, graph.inputs), strict=True))
    copied = 0 if device else sum(a.nbytes for a, t in operands if a.dtype != t.dtype or not a.flags.c_contiguous)
    if not bound.eventwise or copied <= _CONVERTED_BYTES:
        return engine.run([converted(array, tensor.dtype) for array, tensor in operands], events)
    outputs = [np.empty(t.sized(events), t.dtype) for t in map(graph.types.__getitem__, graph.outputs)]
    block = max(events * _CONVERTED_BYTES // copied, 1)
    for first in range(0, events, block):
        rows = slice(first, min(first + block, events))
        inputs = [converted(array[rows] if tensor.per_event else array, tensor.dtype) for array, tensor in operands]
        for output, part in zip(outputs, engine.run(inputs, rows.stop - first), strict=True):
            output[rows] = part
    return outputs
