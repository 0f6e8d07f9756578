"""The layers of a dense network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from ..errors import OptionError, ShapeError, one_of, whole, within
from ..graph import EVENTS, ops
from .base import Builder, Flow, Layer, as_activation, as_layers
from .initializers import INITIALIZERS


@dataclass(frozen=True)
class Dense(Layer):
    """activation(x weight + bias) on the last axis, and so on every step of a sequence."""

    units: int
    activation: Any = None
    bias: bool = field(default=True, kw_only=True)
    initializer: str = field(default="glorot_uniform", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(units=whole("units", self.units), activation=as_activation(self.activation))
        self._set(initializer=one_of("initializer", self.initializer, INITIALIZERS))

    def build(self, builder: Builder, flow: Flow) -> Flow:
        shape = (builder.shape(flow)[-1], self.units)
        weight = builder.parameter("weight", shape, self.initializer, "weight", shape)
        bias = builder.parameter("bias", shape[1:], 0) if self.bias else None
        z = builder.add(ops.Dense(), flow.value, weight, bias)
        return replace(flow, value=builder.activate(z, self.activation), clean=False)


@dataclass(frozen=True)
class Activation(Layer):
    """An activation as a layer. It also serves as another layer's `activation`, to give that its constants."""

    kind: str
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(kind=self.function.kind)

    @property
    def function(self) -> ops.Activation:
        return ops.Activation(self.kind, self.alpha, self.beta)

    def build(self, builder: Builder, flow: Flow) -> Flow:
        return replace(flow, value=builder.add(self.function, flow.value), clean=False)


def _channel_axis(builder: Builder, flow: Flow) -> int:
    rank = len(builder.shape(flow))
    return 2 if rank == 2 and not flow.channels_first else 1


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Batch normalisation per feature or channel, or per index of `axis`, where axis 0 is the events.

    `momentum` is the share that a batch has in the running statistics, as in PyTorch.
    """

    axis: int | None = None
    momentum: float = 0.1
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(epsilon=within("epsilon", self.epsilon, above=True))
        self._set(momentum=1.0 if self.momentum == 1 else within("momentum", self.momentum, 0, 1))

    def build(self, builder: Builder, flow: Flow) -> Flow:
        shape = builder.shape(flow)
        axis = _channel_axis(builder, flow) if self.axis is None else self.axis
        if not isinstance(axis, Integral) or not 0 < abs(axis) <= len(shape):
            raise ShapeError(f"axis={axis!r} is no axis of an event of shape {shape}; axis 0 counts the events")
        axis = int(axis) % (len(shape) + 1)
        size = shape[axis - 1 : axis]
        trained = builder.parameter("gamma", size, 1), builder.parameter("beta", size, 0)
        running = builder.parameter("mean", size, 0, "statistic"), builder.parameter("variance", size, 1, "statistic")
        op = ops.BatchNorm(axis, self.epsilon, self.momentum)
        lengths = [flow.lengths] if flow.lengths else []
        return replace(flow, value=builder.add(op, flow.value, *trained, *running, *lengths), clean=True)


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, drops each element with probability `rate` and scales the others by 1 / (1 - rate)."""

    rate: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(rate=within("rate", self.rate, 0, 1))

    def build(self, builder: Builder, flow: Flow) -> Flow:
        op = ops.Dropout(self.rate, len(builder.reports), _channel_axis(builder, flow))
        return replace(flow, value=builder.add(op, flow.value))


@dataclass(frozen=True)
class Reshape(Layer):
    """Gives each event another shape, in C order. One size may be -1."""

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.shape, Sequence) or not self.shape or self.shape.count(-1) > 1:
            raise OptionError(f"shape must be a tuple of sizes, at most one of them -1, not {self.shape!r}")
        self._set(shape=tuple(-1 if size == -1 else whole("a size in shape", size) for size in self.shape))

    def build(self, builder: Builder, flow: Flow) -> Flow:
        rest = math.prod(builder.shape(flow)) // abs(math.prod(self.shape))
        shape = (rest if size == -1 else size for size in self.shape)
        return Flow(builder.add(ops.Reshape((EVENTS, *shape)), builder.cleaned(flow).value))


@dataclass(frozen=True)
class Flatten(Layer):
    """Makes each event a vector, in C order."""

    def build(self, builder: Builder, flow: Flow) -> Flow:
        return Reshape((-1,)).build(builder, flow)


@dataclass(frozen=True)
class Join(Layer):
    """The first layer of a network with named inputs: sends each through its own layers and joins the vectors."""

    branches: Mapping[str, Sequence[Layer]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.branches, Mapping):
            raise OptionError("Join takes a dict from input names to lists of layers")
        self._set(branches={name: as_layers(layers) for name, layers in self.branches.items()})

    def build(self, builder: Builder, flow: Flow) -> Flow:
        if builder.reports or set(self.branches) != set(builder.inputs):
            raise ShapeError(
                f"it must be the first layer, with one branch for each of the inputs {list(builder.inputs)}"
            )
        ends = {name: builder.stack(layers, builder.inputs[name]) for name, layers in self.branches.items()}
        for name, end in ends.items():
            if len(shape := builder.shape(end)) != 1:
                raise ShapeError(f"the branch {name!r} ends in the shape {shape}; flatten or pool it to a vector")
        return Flow(builder.add(ops.Concat(1), *(end.value for end in ends.values())))
