"""What a layer is, and what it is given to add its ops to a graph."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import ClassVar, NamedTuple

import numpy as np

from ..errors import OptionError, ShapeError
from ..graph import Graph, Role, known, ops
from ..records import Array, Record
from .initializers import draw


@dataclass(frozen=True)
class Flow:
    """The value that one layer hands to the next.

    A padded sequence carries its `lengths`, and is `clean` while its padding is zero. Of events with two axes,
    `channels_first` tells whether they are [channels, length] or [steps, features], once a layer has settled that.
    """

    value: str
    lengths: str | None = None
    clean: bool = True
    channels_first: bool | None = None


class LayerReport(NamedTuple):
    name: str
    layer: "Layer"
    shape: tuple[int, ...]


class Builder:
    """A graph under construction. Parameters come from `weights`; those that it lacks are drawn and added to it."""

    def __init__(self, graph: Graph, weights: dict[str, Array], dtype: str, seed: int) -> None:
        self.graph, self.weights, self.dtype, self.seed = graph, weights, dtype, seed
        self.name = ""
        self.inputs: dict[str, Flow] = {}
        self.reports: list[LayerReport] = []
        self._names: set[str] = set()
        self._counts: Counter[str] = Counter()

    def stack(self, layers: Sequence["Layer"], flow: Flow) -> Flow:
        """Build layers one after another, each under a name of its own."""
        outer = self.name
        for layer in layers:
            kind = type(layer).__name__.lower()
            self._counts[kind] += 1
            self.name = name = layer.name or f"{kind}_{self._counts[kind]}"
            if name in self._names:
                raise OptionError(f"two layers are named {name!r}")
            self._names.add(name)
            try:
                flow = layer.build(self, flow)
            except ShapeError as error:
                named = str(error).startswith(name)
                raise ShapeError(str(error) if named else f"{name}: {error}") from None
            self.reports.append(LayerReport(name, layer, self.shape(flow)))
        self.name = outer
        return flow

    def shape(self, flow: Flow, axes: str = "") -> tuple[int, ...]:
        """The shape of one event, checked against a comma-separated list of `axes`."""
        shape = tuple(map(known, self.graph.types[flow.value].shape[1:]))
        if axes and len(shape) != len(axes.split(",")):
            raise ShapeError(f"it needs events of shape ({axes}), not {shape}")
        return shape

    def add(self, op: ops.Op, *inputs: str | None) -> str:
        return self.graph.add(self.name, op, *inputs)

    def activate(self, value: str, activation: ops.Activation) -> str:
        return (
            value if activation == ops.IDENTITY else self.graph.add(f"{self.name}.{activation.kind}", activation, value)
        )

    def cleaned(self, flow: Flow) -> Flow:
        """The flow with its padding set to zero."""
        if flow.clean or flow.lengths is None:
            return flow
        return replace(
            flow, value=self.graph.add(f"{self.name}.mask", ops.Mask(), flow.value, flow.lengths), clean=True
        )

    def oriented(self, flow: Flow, *, channels_first: bool) -> Flow:
        """The flow as [channels, length] or [steps, features], turned round if the layer before left it otherwise."""
        if channels_first and flow.lengths:
            raise ShapeError("it cannot honour lengths; pool a sequence with SequencePool, or leave the lengths out")
        if flow.channels_first in (None, channels_first) or len(self.shape(flow)) != 2:
            return flow
        turned = self.graph.add(f"{self.name}.turn", ops.Transpose((0, 2, 1)), flow.value)
        return Flow(turned, channels_first=channels_first)

    def parameter(
        self,
        name: str,
        shape: tuple[int, ...],
        start: str | float | Array,
        role: Role = "bias",
        fans: tuple[int, int] = (1, 1),
    ) -> str:
        """Add a parameter that starts from an initialiser's draw, or from given values."""
        name = f"{self.name}.{name}"
        if name not in self.weights:
            if isinstance(start, str):
                generator = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
                self.weights[name] = draw(start, shape, fans, generator, self.dtype)
            else:
                self.weights[name] = np.array(np.broadcast_to(start, shape), self.dtype)
        if self.weights[name].shape != shape:
            raise ShapeError(f"{name} must have the shape {shape}, not {self.weights[name].shape}")
        return self.graph.array(name, self.weights[name], role)


@dataclass(frozen=True)
class Layer(Record):
    """A description without weights, so one layer object may serve in many networks."""

    family: ClassVar[str] = "layer"
    name: str | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise OptionError(f"name must be a word, not {self.name!r}")
        self._set(**{f.name: flag(f.name, getattr(self, f.name)) for f in fields(self) if f.type is bool})

    def build(self, builder: Builder, flow: Flow) -> Flow:
        raise NotImplementedError


def flag(what: str, value: object) -> bool:
    """Refuses text such as "no", which would count as true."""
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise OptionError(f"{what} must be True or False, not {value!r}")
    return bool(value)


def as_activation(given: object) -> ops.Activation:
    if isinstance(given, str) and given.lower() == "softmax":
        raise OptionError("leave the last layer without an activation: task='multiclass' adds the softmax")
    if isinstance(given, ops.Activation):
        return given
    if isinstance(given, Layer) and isinstance(function := getattr(given, "function", None), ops.Activation):
        return function
    return ops.IDENTITY if given is None else ops.Activation(given)  # type: ignore[arg-type]


def as_layers(given: object) -> tuple[Layer, ...]:
    if not isinstance(given, Sequence) or not all(isinstance(layer, Layer) for layer in given):
        raise OptionError(f"layers must be a list such as [Dense(64, 'tanh'), Dense(1)], not {given!r}")
    return tuple(given)
