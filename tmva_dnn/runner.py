"""Runs a graph on callers' arrays: settles open sizes, picks the architecture and keeps the engines."""

import functools
import math
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .backends.base import Backend, Engine
from .backends.explanation import Explanation
from .backends.registry import Placement
from .errors import OptionError, UnsupportedError
from .graph import Graph, Size, ops
from .graph.batching import with_open_events
from .graph.guards import guarded, unguarded
from .graph.settling import folded, measure, measures
from .inputs import converted, match, on_device

_FEWEST_KEPT, _MOST_KEPT = 8, 256  # sets of sizes, each of which has its own packed weights
_KEPT_BYTES = 1 << 28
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


class _Route(NamedTuple):
    """How calls with one set of input shapes run."""

    bound: _Bound
    engine: Engine
    events: int
    device: bool


class Runner:
    """Random numbers are drawn here, and reach the back end as further inputs.

    `shortcut` is as in `Engine`, for the shapes that have been run so far, and `device_shortcut` for the latest.
    """

    def __init__(self, graph: Graph, placement: Placement) -> None:
        self.graph, self.placement = with_open_events(graph.frozen()), placement
        self.shortcut: Any = None
        self.device_shortcut: Any = None
        self._types = [self.graph.types[name] for name in self.graph.inputs]
        self._open = {str(size) for tensor in self._types for size in tensor.shape if isinstance(size, Size)}
        self._kept: dict[Hashable, Any] = {}
        weights = sum(array.nbytes for array in self.graph.arrays.values())
        self._room = min(max(_KEPT_BYTES // (weights + 1), _FEWEST_KEPT), _MOST_KEPT)
        self._shortcuts: dict[Hashable, Any] = {}
        self._latest: tuple[list[Any], _Route] | None = None
        self._lock = threading.RLock()
        _RUNNERS.add(self)
        self._measures = measures(self.graph)
        self._random = {node.output: node.op for node in self.graph.nodes if isinstance(node.op, ops.Random)}
        self._generators = _generators(list(self._random.values()))
        self._specializer = None
        if any(isinstance(node.op, ops.Deferred) for node in self.graph.nodes):
            from .formats.onnx import Specializer

            self._specializer = Specializer(self.graph)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        latest = self._latest
        if latest and latest[0] == [type(array) is np.ndarray and array.shape for array in arrays]:
            return self._follow(latest[1], arrays)
        sizes: dict[str, int] = {}
        arrays = [match(*operand, sizes) for operand in zip(self.graph.inputs, arrays, self._types, strict=True)]
        if self._specializer:
            return self._specialized(arrays, sizes).run(arrays)
        for name, graph in self._measures:
            sizes[name] = measure(name, graph, self._on_host(arrays, f"the size {name}"), sizes)
        unseen = tuple(name for name, array in zip(self.graph.inputs, arrays, strict=True) if on_device(array))
        bound = self._bind(sizes, unseen)
        events = sizes["events"] if bound.eventwise else 1
        route = _Route(bound, self._engine(bound, events, device=bool(unseen))[0], events, bool(unseen))
        if not unseen and not self._measures:
            self._latest = [array.shape for array in arrays], route
        if len(unseen) == len(arrays) and bound.eventwise and not self._random:
            self.device_shortcut = route.engine.device_shortcut
        return self._follow(route, arrays)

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

    def _follow(self, route: _Route, arrays: Sequence[Any]) -> list[Any]:
        bound, engine, events, device = route
        for position, check in bound.before:
            check.forward(_CALL, arrays[position])
        if self._random:
            arrays = [*arrays, *self._draw(bound, events)]
        outputs = _run(engine, bound, arrays, events, device=device)
        if not bound.after:
            return outputs
        count = len(self.graph.outputs)
        for check, values in zip(bound.after, outputs[count:], strict=True):
            if not on_device(values):
                check.forward(_CALL, values)
        return outputs[:count]

    def _on_host(self, arrays: Sequence[Any], purpose: str) -> dict[str, Any]:
        if any(map(on_device, arrays)):
            raise UnsupportedError(f"{purpose} depends on the inputs' values; pass them as arrays on the host")
        operands = zip(self.graph.inputs, arrays, self._types, strict=True)
        return {name: converted(array, tensor.dtype) for name, array, tensor in operands}

    def _remembered(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        with self._lock:
            value: _Value = self._kept.pop(key) if key in self._kept else make()
            self._keep(self._kept, key, value)
            return value

    def _keep(self, cache: dict[Hashable, Any], key: Hashable, value: Any) -> None:
        cache[key] = value
        if len(cache) > self._room:
            del cache[next(iter(cache))]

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
        eventwise = graph.eventwise
        if "events" in self._open - sizes.keys() and not eventwise:
            return None
        checked, before, after = unguarded(guarded(graph), unseen)
        return _Bound(checked, before, after, eventwise if checked is graph else checked.eventwise, checked.work(), {})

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
                if direct and key == (self.placement.tier(0), False):
                    self._offer(bound.graph, bound.engines[key][0].shortcut)
            return bound.engines[key]

    def _offer(self, graph: Graph, shortcut: Any) -> None:
        """As long as events have had only one shape, nothing stands between the caller and the engine."""
        if shortcut is not None:
            self._keep(self._shortcuts, graph.types[graph.inputs[0]].shape[1:], shortcut)
            self.shortcut = shortcut if len(self._shortcuts) == 1 else functools.partial(_by_shape, self._shortcuts)


def _renew_locks() -> None:
    """A thread that was planning when the process forked does not exist in the child, and would never let go."""
    for runner in _RUNNERS:
        runner._lock = threading.RLock()


_RUNNERS: "weakref.WeakSet[Runner]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_renew_locks)


def _by_shape(shortcuts: dict[Hashable, Any], x: Any) -> Any:
    shortcut = shortcuts.get(x.shape[1:]) if type(x) is np.ndarray else None
    return shortcut and shortcut(x)


def _generators(random: Sequence[ops.Random]) -> list[Any]:
    return [np.random.default_rng(op.seed) for op in random]


def _run(engine: Engine, bound: _Bound, arrays: Sequence[Any], events: int, *, device: bool) -> list[Any]:
    """Inputs that must be converted go through in blocks, so that no large copy is made."""
    graph = bound.graph
    operands = list(zip(arrays, map(graph.types.__getitem__, graph.inputs), strict=True))
    if not device and all(a.dtype == t.dtype and a.flags.carray and type(a) is np.ndarray for a, t in operands):
        return engine.run(arrays, events)
    unfit = [] if device else [(a, t) for a, t in operands if a.dtype != t.dtype or not a.flags.c_contiguous]
    copied = sum(tensor.nbytes(events) for _, tensor in unfit)
    if not bound.eventwise or copied <= _CONVERTED_BYTES:
        return engine.run([converted(array, tensor.dtype) for array, tensor in operands], events)
    outputs = [np.empty(t.sized(events), t.dtype) for t in map(graph.types.__getitem__, graph.outputs)]
    block = max(events * _CONVERTED_BYTES // copied, 1)
    for first in range(0, events, block):
        rows = slice(first, min(first + block, events))
        inputs = [converted(array[rows] if tensor.per_event else array, tensor.dtype) for array, tensor in operands]
        for output, part in zip(outputs, engine.run(inputs, rows.stop - first), strict=True):
            output[rows] = part
        del inputs
    return outputs
