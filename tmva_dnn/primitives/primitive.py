"""A problem made ready on an architecture: checks callers' arrays and hands them to the back end's passes."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import Backend
from ..backends.explanation import Explanation
from ..errors import OptionError, ShapeError, UnsupportedError, nearest, whole
from ..graph import Graph, ops
from ..inputs import check_lengths, converted, numbers, on_device
from ..schedule import Schedule
from ..schedule.memory import keep_freed_memory
from .arrays import Described, check_apart, check_usable, described, shape_of
from .form import Form

_NO_STATE = ops.StepState()


class _Forward(NamedTuple):
    """What backward needs of the forward call."""

    primitive: "Primitive"
    tensors: dict[str, Any]
    events: int
    state: ops.StepState
    workspace: Any


class _Sizes(NamedTuple):
    """What follows from the shapes of a call's inputs. `outputs` are each one's name, value, shape and type.

    `empty` makes them where the inputs lie.
    """

    events: int
    state: ops.StepState
    outputs: list[tuple[str, str, tuple[int, ...], str]]
    empty: Any


class Result(dict[str, Any]):
    """The outputs of `forward` by name. In training it also keeps the inputs and the workspace for `backward`."""

    _forward: _Forward | None = None


class Primitive:
    """Made by `Problem.on`. Any number of threads may call it at once, if they supply no buffers or each their own."""

    def __init__(
        self, form: Form, graph: Graph, backend: Backend, training: bool, gradients: Collection[str] | None
    ) -> None:
        self._form, self._backend, self._training = form, backend, bool(training)
        self._operands = {name: operand for name, operand in form.operands.items() if name in graph.inputs}
        graph = backend.prepare(graph, training=self._training)
        self._schedule = Schedule(graph, training=self._training, wanted=self._wanted(gradients))
        self._outputs = dict(zip(form.outputs, graph.outputs, strict=True))
        self._values = graph.inputs + graph.outputs
        self._capacity = form.events if form.eventwise else 1
        self._passes = backend.passes(self._schedule, self._capacity)
        self._own = threading.local()
        self._no_workspace = None if self.workspace_bytes else self.allocate(0)
        self._arguments = [*self._operands, *["step"] * (form.seed is not None)]
        self._updated = [name for name, operand in self._operands.items() if training and operand.kind == "statistic"]
        self._usual: tuple[list[Any], _Sizes] | None = None
        self._usual_backward: tuple[Any, list[tuple[str, tuple[int, ...], Any]]] | None = None
        keep_freed_memory()
        bounded = any(operand.most is not None for operand in self._operands.values())
        self._checks_values = bool(bounded or self._updated or form.blended or form.seed is not None)

    @property
    def architecture(self) -> str:
        return self._backend.name

    @property
    def scratchpad_bytes(self) -> int:
        """Memory that is needed during one call."""
        return self._passes.scratchpad_bytes

    @property
    def workspace_bytes(self) -> int:
        """Memory that must stay intact from `forward` to `backward`."""
        return self._passes.workspace_bytes

    def allocate(self, nbytes: int) -> Any:
        """Aligned bytes in this architecture's memory, to supply as a scratchpad or workspace."""
        return self._backend.empty((whole("nbytes", nbytes, 0),), "uint8")

    def explain(self) -> Explanation:
        """Each step's implementation, fusions, scratchpad and workspace."""
        return self._passes.explain()

    def forward(
        self, *inputs: Any, out: Any = None, scratchpad: Any = None, workspace: Any = None, **named: Any
    ) -> Result:
        """Compute the outputs from the inputs, given in order or by name.

        `out` is an array for the first output, or a dict of arrays. Other outputs are made on the device if an input
        lies there. Inputs that are laid out like the latest ones to pass the checks skip them.
        """
        plain = out is None and scratchpad is None and workspace is None
        if plain and (shortcut := getattr(self._own, "forward", None)):
            ordered: list[Any] = [*inputs, *map(named.get, self._arguments[len(inputs) :])] if named else [*inputs]
            if len(ordered) == len(inputs) + len(named) and (arrays := shortcut(ordered)):
                result = Result(zip(self._outputs, arrays, strict=False))
                if self._schedule.gradients:
                    tensors = dict(zip(self._values, ordered + arrays, strict=False))
                    events = len(ordered[0]) if self._form.eventwise else 1
                    result._forward = _Forward(self, tensors, events, _NO_STATE, self._no_workspace)
                return result
        given = _by_name("forward", self._arguments, inputs, named)
        if self._backend.takes_device_arrays:
            given = described(given)
        if plain and (usual := self._usual) and usual[0] == _layouts(given):
            events, state, outputs, empty = usual[1]
            result = Result()
            for name, value, shape, dtype in outputs:
                result[name] = given[value] = empty(shape, dtype)
            return self._run(result, given, events, state, {})
        step = given.pop("step", None if self._training and self._form.seed is not None else 0)
        first = next(iter(self._operands))
        if first not in given:
            raise OptionError(f"forward: {first} is missing")
        layouts = _layouts(given)
        given[first] = numbers(first, given[first])
        events = self._events(first, given[first])
        state = ops.StepState(self._form.seed or 0, whole("step", step, 0), events)
        tensors = {name: self._input(name, given.get(name), events) for name in self._operands}
        supplied = self._supplied(out, self._outputs, events)
        buffers = self._buffers(scratchpad, workspace)

        updated = {name: tensors[name] for name in self._updated}
        read = {name: array for name, array in tensors.items() if name not in updated}
        in_place = self._form.in_place == "always" or (self._form.in_place == "inference" and not self._training)
        check_apart(_labelled(supplied) | updated | buffers, read, _labelled(supplied) if in_place else ())
        if self._form.blended:
            if not supplied:
                raise OptionError("beta blends the result into what y held before, so pass y as out")
            tensors[self._form.blended] = supplied["y"]

        result = Result(self._completed(supplied, self._outputs, events, tensors))
        if not self._checks_values and all(layouts) and layouts == _layouts(tensors):
            outputs = [(name, value, *self._layout(value, events)) for name, value in self._outputs.items()]
            self._usual = layouts, _Sizes(events, state, outputs, self._empty(tensors))
        tensors.update((self._outputs[name], array) for name, array in result.items())
        return self._run(result, tensors, events, state, buffers)

    def _run(
        self, result: Result, tensors: dict[str, Any], events: int, state: ops.StepState, buffers: Mapping[str, Any]
    ) -> Result:
        workspace = buffers.get("workspace", self._no_workspace)
        workspace = self.allocate(self.workspace_bytes) if workspace is None else workspace
        self._passes.run(tensors, events, state, [self._scratchpad(buffers), workspace], backward=False)
        if self._schedule.gradients:
            result._forward = _Forward(self, tensors, events, state, workspace)
        return result

    def backward(
        self, result: Result, /, *gradients: Any, out: Any = None, scratchpad: Any = None, **named: Any
    ) -> dict[str, Any]:
        """The gradients of the inputs by name, from those of the outputs, given in order or by name.

        An output's gradient that is left out is zero. The arrays of the forward call must not have changed since.
        `out` is as for `forward`. This call uses the workspace up.
        """
        schedule, call = self._schedule, result._forward if isinstance(result, Result) else None
        if not schedule.gradients:
            why = "it has no input that takes a gradient" if self._training else "it was made without training=True"
            raise OptionError(f"this primitive has no backward pass: {why}")
        if call is None or call.primitive is not self:
            raise OptionError("backward first takes a result of this primitive's forward, and each result only once")
        given = _by_name("backward", list(self._outputs), gradients, named)
        if not given:
            raise OptionError(f"backward needs the gradient of at least one of {list(self._outputs)}")
        plain, empty = out is None and scratchpad is None, np.empty
        shortcut = plain and getattr(self._own, "backward", None)
        if shortcut and (arrays := shortcut([*map(call.tensors.get, self._values), *map(given.get, self._outputs)])):
            result._forward = None
            return dict(zip(schedule.gradients, arrays, strict=False))
        if self._backend.takes_device_arrays:
            given = described(given)
            empty = self._empty(call.tensors | given)
        layouts = call.events, _layouts(given)
        if plain and (usual := self._usual_backward) and usual[0] == layouts:
            results = {name: empty(shape, dtype) for name, shape, dtype in usual[1]}
            return self._run_backward(result, call, map(given.get, self._outputs), results, {})
        arriving = {
            f"the gradient of {name}": self._operand(f"the gradient of {name}", given.get(name), value, call.events, 0)
            for name, value in self._outputs.items()
        }
        like = {name: name for name in schedule.gradients}  # The schedule may hold a gradient under another shape.
        supplied = self._supplied(out, like, call.events)
        buffers = self._buffers(scratchpad, None)
        written = _labelled(supplied) | buffers
        check_apart(written, call.tensors | {"workspace": call.workspace})
        check_apart(written, arriving, _labelled(supplied) if self._form.in_place == "always" else ())

        results = self._completed(supplied, like, call.events, call.tensors | arriving)
        if (
            plain
            and all(layouts[1])
            and layouts[1] == _layouts(dict(zip(self._outputs, arriving.values(), strict=True)))
        ):
            self._usual_backward = layouts, [(name, array.shape, array.dtype) for name, array in results.items()]
        return self._run_backward(result, call, arriving.values(), results, buffers)

    def _run_backward(
        self,
        result: Result,
        call: _Forward,
        arriving: Iterable[Any],
        results: dict[str, Any],
        buffers: Mapping[str, Any],
    ) -> dict[str, Any]:
        schedule = self._schedule
        tensors = call.tensors | dict(zip(schedule.output_gradients.values(), arriving, strict=True))
        tensors.update((schedule.gradients[name], array) for name, array in results.items())
        result._forward = None
        self._passes.run(tensors, call.events, call.state, [self._scratchpad(buffers), call.workspace], backward=True)
        return results

    def _wanted(self, gradients: Collection[str] | None) -> list[str]:
        known = [name for name, operand in self._operands.items() if operand.kind in ("data", "weight")]
        if gradients is None:
            return known if self._training else []
        if not self._training:
            raise OptionError("gradients needs training=True")
        names = [gradients] if isinstance(gradients, str) else list(gradients)
        for name in names:
            if name not in known:
                raise OptionError(f"gradients: {name!r} takes none{nearest(name, known)}; {known} do")
        return [name for name in known if name in names]

    def _layout(self, value: str, events: int) -> tuple[tuple[int, ...], str]:
        tensor = self._schedule.types[value]
        return tensor.sized(events), tensor.dtype

    def _events(self, name: str, array: Any) -> int:
        if not self._form.eventwise:
            return 1
        shape, most = shape_of(array), self._schedule.types[name].sized(self._capacity)
        if len(shape) != len(most) or not 1 <= shape[0] <= self._capacity:
            raise ShapeError(f"{name} must have the shape {most}, or fewer events but at least one, not {shape}")
        return shape[0]

    def _input(self, name: str, given: Any, events: int) -> Any:
        operand = self._operands[name]
        if given is not None and name in self._updated:
            return self._checked(name, given, name, events, written=True)
        if given is not None and operand.most is not None:
            given = numbers(name, given)
            if on_device(given):
                self._checked(name, given, name, events, written=False)
            check_lengths(name, self._backend.to_host(given) if on_device(given) else given, operand.most)
        return self._operand(name, given, name, events, operand.default)

    def _operand(self, label: str, given: Any, value: str, events: int, default: float | None) -> Any:
        tensor = self._schedule.types[value]
        if given is not None:
            given = numbers(label, given)
            if tensor.dtype == "uint8" and not on_device(given) and given.dtype != np.uint8:
                raise ShapeError(f"{label} must hold codes as uint8, not {given.dtype}")
            return self._checked(label, converted(given, tensor.dtype), value, events, written=False)
        if default is None:
            raise OptionError(f"forward: {label} is missing")
        return np.full(tensor.sized(events), default, tensor.dtype)

    def _checked(self, label: str, array: Any, value: str, events: int, *, written: bool) -> Any:
        tensor = self._schedule.types[value]
        if on_device(array) and not self._backend.takes_device_arrays:
            raise UnsupportedError(f"{label} lies on a device, but {self.architecture} takes host arrays only")
        if written or on_device(array):
            check_usable(label, array, tensor.dtype, written=written)
        if shape_of(array) != tensor.sized(events):
            raise ShapeError(f"{label} must have the shape {tensor.sized(events)}, not {shape_of(array)}")
        return array

    def _supplied(self, out: Any, values: Mapping[str, str], events: int) -> dict[str, Any]:
        arrays = _by_name("out", list(values), *(((), out) if isinstance(out, Mapping) else ((out,), {})))
        return {
            name: self._checked(f"out[{name!r}]", array, values[name], events, written=True)
            for name, array in arrays.items()
        }

    def _completed(
        self, supplied: Mapping[str, Any], values: Mapping[str, str], events: int, read: Mapping[str, Any]
    ) -> dict[str, Any]:
        """An array for each of the values: the caller's, or a new one, on the device if any that is read lies there."""
        empty = self._empty(read)
        return {
            name: supplied[name] if name in supplied else empty(*self._layout(value, events))
            for name, value in values.items()
        }

    def _empty(self, read: Mapping[str, Any]) -> Any:
        return self._backend.empty if any(map(on_device, read.values())) else np.empty

    def _buffers(self, scratchpad: Any, workspace: Any) -> dict[str, Any]:
        given = {"scratchpad": (scratchpad, self.scratchpad_bytes), "workspace": (workspace, self.workspace_bytes)}
        return {
            name: self._backend.borrow(name, buffer, nbytes)
            for name, (buffer, nbytes) in given.items()
            if buffer is not None
        }

    def _scratchpad(self, buffers: Mapping[str, Any]) -> Any:
        if "scratchpad" in buffers:
            return buffers["scratchpad"]
        if not hasattr(self._own, "scratchpad"):
            self._own.scratchpad = self.allocate(self.scratchpad_bytes)
            if not self._checks_values:
                self._own.forward = self._passes.shortcut(self._own.scratchpad, backward=False)
                if self._schedule.gradients:
                    self._own.backward = self._passes.shortcut(self._own.scratchpad, backward=True)
        return self._own.scratchpad


def _layouts(arrays: Mapping[str, Any]) -> list[Any]:
    """What the checks depend on, or False for a host array that kernels cannot read as it is."""
    return [
        a.flags.carray and (name, a.shape, a.dtype)
        if type(a) is np.ndarray
        else type(a) is Described and (name, a.layout)
        for name, a in arrays.items()
    ]


def _labelled(out: Mapping[str, Any]) -> dict[str, Any]:
    return {f"out[{name!r}]": array for name, array in out.items()}


def _by_name(what: str, names: list[str], ordered: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Bind arguments as a call does, and drop those that are None."""
    if len(ordered) > len(names):
        raise OptionError(f"{what} takes {names}, but got {len(ordered)} arguments")
    given = {}
    for position, value in enumerate(ordered):
        if value is not None:
            given[names[position]] = value
    for name, value in named.items():
        if name not in names:
            raise OptionError(f"{what}: there is no {name!r}{nearest(name, names)}; it takes {names}")
        if ordered and names.index(name) < len(ordered):
            raise OptionError(f"{what}: {name} is given twice")
        if value is not None:
            given[name] = value
    return given
