"""A network without its weights, and the graphs that it builds."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .errors import OptionError, ShapeError, nearest, one_of, whole
from .graph import EVENTS, FLOATS, Graph, ops
from .inputs import lengths_name
from .layers.base import Builder, Flow, Layer, LayerReport, as_layers
from .layers.basic import BatchNorm, Dropout, Join
from .layers.images import AveragePool1D, Conv1D, GlobalPool, MaxPool1D
from .records import Array, Record
from .transforms import Transform

_LOSSES = {"binary": "binary_cross_entropy", "multiclass": "softmax_cross_entropy", "regression": "squared_error"}


class Description(NamedTuple):
    """Each layer's report, the shape of one output, and the graph that predicts."""

    reports: list[LayerReport]
    output_shape: tuple[int, ...]
    graph: Graph


@dataclass(frozen=True)
class Blueprint(Record):
    """`inputs` maps each input's name to the shape of one event; `transforms` maps it to a chain of transforms."""

    layers: tuple[Layer, ...]
    inputs: Mapping[str, tuple[int, ...]]
    task: str = "binary"
    transforms: Mapping[str, tuple[Transform, ...]] = field(default_factory=dict)
    target_transforms: tuple[Transform, ...] = ()
    loss: str | None = None
    dtype: str = "float32"
    seed: int = 0

    def __post_init__(self) -> None:
        named = self.inputs if isinstance(self.inputs, Mapping) else {"x": self.inputs}
        inputs = {name: event_shape(shape) for name, shape in named.items()}
        if not inputs or not all(isinstance(name, str) and name for name in inputs):
            raise OptionError(f"input_shape must be a shape, or a dict of shapes by name, not {self.inputs!r}")
        chains: Any = self.transforms or {}
        if not isinstance(chains, Mapping):
            if len(inputs) > 1:
                raise OptionError("with several inputs, transforms must be a dict from input names to lists")
            chains = dict.fromkeys(inputs, chains)
        for name in chains.keys() - inputs.keys():
            raise OptionError(f"transforms: there is no input {name!r}{nearest(name, inputs)}")
        self._set(layers=as_layers(self.layers), inputs=inputs, task=one_of("task", self.task, _LOSSES))
        self._set(
            transforms={name: self._oriented(name, _chain(chains.get(name))) for name in inputs},
            target_transforms=_chain(self.target_transforms),
        )
        self._set(loss=ops.Loss(self.loss or _LOSSES[self.task]).kind, seed=whole("seed", self.seed, 0))
        self._set(dtype=one_of("dtype", _dtype_name(self.dtype), FLOATS))
        if self.task == "regression" and self.loss != "squared_error":
            raise OptionError(f"the loss {self.loss} is for classifiers, not for regression")
        if len(inputs) != 1 and not (self.layers and isinstance(self.layers[0], Join)):
            raise OptionError("a network with several inputs must start with a Join layer")
        if self.target_transforms and self.task != "regression":
            raise OptionError("target_transforms are for regression only")
        if self.task == "regression" and any(transform.fit_class is not None for transform in self.every_transform):
            raise OptionError("fit_class is for classifiers only")

    @property
    def every_transform(self) -> list[Transform]:
        return [transform for chain in (*self.transforms.values(), self.target_transforms) for transform in chain]

    @property
    def fitted(self) -> bool:
        return all(transform.fitted for transform in self.every_transform)

    @functools.cached_property
    def sequences(self) -> list[str]:
        """The inputs that may come with lengths."""
        return [
            name
            for name, shape in self.inputs.items()
            if len(shape) == 2 and not self._channels_first(name) and lengths_name(name) not in self.inputs
        ]

    def describe(
        self, weights: dict[str, Array], padded: Collection[str] = (), *, transformed: bool = False
    ) -> Description:
        """Check the layers and draw missing weights. The graph is that of `prediction`."""
        builder, flow = self._body(weights, padded, transformed=transformed)
        shape = builder.shape(flow)
        if self.task == "multiclass" and shape[-1] < 2:
            raise ShapeError("a multiclass network needs one output for each class, and so at least two")
        if self.loss == "softmax_cross_entropy" and shape[-1] < 2:
            raise ShapeError("the softmax cross-entropy of a single output is always zero; use binary_cross_entropy")
        for chain, event in (
            (self.target_transforms, shape),
            *((self.transforms[n], s) for n, s in self.inputs.items()),
        ):
            for transform in chain:
                transform.chosen(event)
        graph, y = builder.graph, flow.value
        if self.task != "regression":
            function = ops.Activation("sigmoid") if self.task == "binary" else ops.Softmax(graph.types[y].rank - 1)
            y = graph.add("output", function, y)
        for index, transform in reversed(list(enumerate(self.target_transforms if transformed else ()))):
            y = transform.build(graph, f"target_{index + 1}", y, inverse=True)
        y = builder.cleaned(Flow(y, flow.lengths, clean=False)).value
        graph.outputs = [graph.add("y", ops.IDENTITY, y)]
        return Description(builder.reports, shape, graph)

    def prediction(self, weights: dict[str, Array], padded: Collection[str] = (), *, transformed: bool = True) -> Graph:
        """From raw events to probabilities or targets. The inputs in `padded` come with lengths."""
        return self.describe(weights, padded, transformed=transformed).graph

    def objective(self, weights: dict[str, Array], padded: Collection[str] = ()) -> Graph:
        """From transformed events, their lengths, targets and weights to each event's loss."""
        builder, flow = self._body(weights, padded, transformed=False)
        graph, shape = builder.graph, builder.shape(flow)
        if len(shape) != 1:
            raise ShapeError(f"training needs a vector of outputs for each event, not {shape}; add Flatten or pooling")
        targets = graph.input(graph.fresh("targets"), (EVENTS, *shape), self.dtype)
        event_weights = graph.input(graph.fresh("weights"), (EVENTS,), self.dtype)
        graph.outputs = [graph.add("loss", ops.Loss(str(self.loss)), flow.value, targets, event_weights)]
        return graph

    def _channels_first(self, name: str) -> bool:
        """An input that goes into a 1D convolution or pooling has its channels first, unlike a sequence."""
        layers: Sequence[Layer] = self.layers
        if layers and isinstance(layers[0], Join):
            layers = layers[0].branches.get(name, ())
        first = next((layer for layer in layers if not isinstance(layer, Dropout | BatchNorm)), None)
        return isinstance(first, Conv1D | MaxPool1D | AveragePool1D | GlobalPool)

    def _oriented(self, name: str, chain: tuple[Transform, ...]) -> tuple[Transform, ...]:
        if not self._channels_first(name):
            return chain
        return tuple(step if step.per or step.fitted else replace(step, per="channel") for step in chain)

    def _body(self, weights: dict[str, Array], padded: Collection[str], *, transformed: bool) -> tuple[Builder, Flow]:
        graph = Graph()
        builder = Builder(graph, weights, self.dtype, self.seed)
        for name, shape in self.inputs.items():
            graph.input(name, (EVENTS, *shape), self.dtype)
        for name in self.inputs:
            value = name
            for index, transform in enumerate(self.transforms[name] if transformed else ()):
                value = transform.build(graph, f"{name}.{type(transform).__name__.lower()}_{index + 1}", value)
            lengths = graph.input(lengths_name(name), (EVENTS,), "int32") if name in padded else None
            builder.name = name
            flow = builder.inputs[name] = builder.cleaned(Flow(value, lengths, clean=False))
        return builder, builder.stack(self.layers, flow)


def event_shape(shape: Any) -> tuple[int, ...]:
    shape = shape.tolist() if isinstance(shape, np.ndarray) else shape
    sizes = shape if isinstance(shape, Sequence) and shape else (shape,)
    return tuple(whole("each size in input_shape", size) for size in sizes)


def _dtype_name(given: Any) -> Any:
    try:
        return given if isinstance(given, str | None) else np.dtype(given).name
    except (TypeError, ValueError):
        return given


def _chain(given: Any) -> tuple[Transform, ...]:
    chain = tuple(given) if isinstance(given, Sequence) else () if given is None else (given,)
    if not all(isinstance(transform, Transform) for transform in chain):
        raise OptionError(f"transforms must be a list such as [Standardize()], not {given!r}")
    return chain
