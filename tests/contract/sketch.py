"""Small graphs with seeded data, and the two ways of running them: as passes and as an engine."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tmva_dnn.graph import EVENTS, Graph, ops
from tmva_dnn.schedule import Schedule

STATE = ops.StepState(seed=5, step=3, batch=64)
_FENCE = 65  # Elements around a caller's array. The odd number leaves it aligned to one element only.


@dataclass(frozen=True, eq=False)
class Case:
    """`draw` adds inputs and nodes to a Sketch and returns the outputs. `slack` multiplies the tolerance.

    `keeps_nan` says that NaN in the first input shows in the first output. `fixed` binds the event count in the graph.
    """

    name: str
    draw: Callable
    events: int = 7
    trains: bool = True
    elementwise: bool = False
    slack: float = 1
    keeps_nan: bool = True
    fixed: bool = False

    def __str__(self):
        return self.name

    def close(self):
        """The options of `assert_close`."""
        return {"slack": self.slack, "elementwise": self.elementwise}


class Sketch:
    """A case's graph and data. All numbers are exact in float32, so that one reference serves both types.

    Weights are inputs of the graph, or constants if they are `packed`. Running statistics stay inputs in training.
    """

    def __init__(self, case, dtype, *, training=False, packed=False):
        self.dtype, self.events, self.training, self.packed = dtype, case.events, training, packed
        self.random = np.random.default_rng(zlib.crc32(case.name.encode()))
        self.graph, self.values = Graph(), {}
        self.data, self.weights, self.statistics = [], [], []
        outputs = case.draw(self)
        self.graph.outputs = [outputs] if isinstance(outputs, str) else list(outputs)
        self.upstream = [self.normal(self.graph.types[name].sized(self.events)) for name in self.graph.outputs]
        if case.fixed or not self.graph.eventwise:
            self.graph, self.events = self.graph.bound({"events": self.events}), 1

    def normal(self, shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape, np.float32) * np.float32(scale), self.dtype)

    def positive(self, shape):
        return (self.random.random(shape, np.float32) + np.float32(0.5)).astype(self.dtype)

    def given(self, name, values):
        """An input per event that takes no gradient."""
        values = values.astype(np.float32).astype(self.dtype) if values.dtype.kind == "f" else values
        self.values[name] = values
        return self.graph.input(name, (EVENTS, *values.shape[1:]), values.dtype.name)

    def input(self, shape, name="x", change=lambda values: values):
        self.data.append(self.given(name, change(self.normal((self.events, *shape)))))
        return name

    def sequence(self, steps, features, *, ragged):
        """x and its lengths, which are unsorted and include zero and the maximum. The padding is NaN."""
        x = self.input((steps, features))
        if not ragged:
            return x, None
        lengths = self.random.integers(0, steps + 1, self.events, np.int32)
        lengths[1:3] = (0, steps)[: len(lengths[1:3])]
        self.values[x][np.arange(steps) >= lengths[:, None]] = np.nan
        return x, self.given("lengths", lengths)

    def weight(self, name, shape, scale=1.0):
        return self._fixed(name, self.normal(shape, scale), None if self.packed else self.weights)

    def statistic(self, name, values):
        return self._fixed(name, values, self.statistics if self.training or not self.packed else None)

    def constant(self, name, values):
        return self._fixed(name, np.asarray(values, np.float32).astype(self.dtype), None)

    def add(self, op, *inputs):
        return self.graph.add(f"{type(op).__name__.lower()}_{len(self.graph.nodes)}", op, *inputs)

    def _fixed(self, name, values, group):
        if group is None:
            return self.graph.array(name, values)
        name = self.graph.input(self.graph.fresh(name), values.shape, self.dtype)
        self.values[name] = values
        group.append(name)
        return name


def infer(sketch, engine, values=None):
    """The outputs of an engine for the sketch's inputs, or for other `values` of them."""
    arrays = _Fenced()
    values = sketch.values if values is None else values
    inputs = [arrays.copy(name, values[name]) for name in sketch.graph.inputs]
    outputs = engine.run(inputs, len(inputs[0]) if sketch.graph.eventwise else 1)
    arrays.check()
    return {f"output {position}": output for position, output in enumerate(outputs)}


class Run:
    """A sketch's passes on a back end, with one pair of buffers for all calls."""

    def __init__(self, sketch, backend, wanted=(), spare=0):
        self.sketch, self.graph = sketch, backend.prepare(sketch.graph, training=sketch.training)
        self.schedule = Schedule(self.graph, training=sketch.training, wanted=wanted)
        self.capacity = sketch.events + (spare if sketch.graph.eventwise else 0)
        self.passes = backend.passes(self.schedule, self.capacity)
        sizes = self.passes.scratchpad_bytes, self.passes.workspace_bytes
        self.buffers = [backend.empty((nbytes,), "uint8") for nbytes in sizes]

    def soil(self):
        """Run a full batch of NaN, so that whatever a later call takes over from an earlier one shows."""
        values, types = {}, self.graph.types
        for name, given in self.sketch.values.items():
            junk = np.nan if given.dtype.kind == "f" else given.max()
            values[name] = np.full(types[name].sized(self.capacity), junk, given.dtype)
        upstream = [np.full(types[name].sized(self.capacity), np.nan, types[name].dtype) for name in self.graph.outputs]
        self._call(values, upstream, self.capacity)

    def results(self, values=None):
        """Outputs, gradients and running statistics."""
        return self._call(self.sketch.values if values is None else values, self.sketch.upstream, self.sketch.events)

    def _call(self, values, upstream, events):
        schedule, statistics = self.schedule, self.sketch.statistics if self.sketch.training else ()
        arrays = _Fenced()
        tensors = {name: arrays.copy(name, given, writable=name in statistics) for name, given in values.items()}
        results = {name: tensors[name] for name in statistics}
        for position, name in enumerate(self.graph.outputs):
            results[f"output {position}"] = tensors[name] = arrays.blank(name, schedule.types[name], events)
        self.passes.run(tensors, events, STATE, self.buffers, backward=False)
        if schedule.gradients:
            for name, gradient in zip(self.graph.outputs, upstream, strict=True):
                tensors[schedule.output_gradients[name]] = arrays.copy(f"upstream of {name}", gradient)
            for name, gradient in schedule.gradients.items():
                tensors[gradient] = arrays.blank(gradient, schedule.types[gradient], events)
                results[f"gradient of {name}"] = tensors[gradient].reshape(values[name].shape)
            self.passes.run(tensors, events, STATE, self.buffers, backward=True)
        arrays.check()
        return results


class _Fenced:
    """Callers' arrays between fences, to find writes beside an output or into an input."""

    def __init__(self):
        self._untouched = []

    def copy(self, name, values, *, writable=False):
        memory = np.full(values.size + 2 * _FENCE, np.nan if values.dtype.kind == "f" else 99, values.dtype)
        array = memory[_FENCE:-_FENCE].reshape(values.shape)
        array[...] = values
        array.flags.writeable = writable
        for part in (memory[:_FENCE], memory[-_FENCE:]) if writable else (memory,):
            self._untouched.append((name, part, part.tobytes()))
        return array

    def blank(self, name, tensor, events):
        return self.copy(name, np.full(tensor.sized(events), 123, tensor.dtype), writable=True)

    def check(self):
        for name, part, before in self._untouched:
            unchanged = part.tobytes() == before
            assert unchanged, f"a kernel wrote where it must not, in or beside {name}"
