"""The problems of a dense network, and arithmetic. docs/primitives.md lists their inputs and outputs."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from .. import layers
from ..errors import OptionError, ShapeError, whole
from ..graph import EVENTS, ops
from ..graph.tensor import broadcast
from ..layers.base import as_activation
from .form import Form, Operand, factor
from .problem import Problem


@dataclass(frozen=True)
class Dense(Problem):
    """y = activation(x weight + bias), on the last axis of x."""

    units: int
    activation: Any = None
    _: KW_ONLY
    bias: bool = True

    def _build(self, form: Form) -> str:
        self._need_axes("events, ..., features")
        x, weight = form.data("x", self.shape), form.weight("weight", (self.shape[-1], whole("units", self.units)))
        z = form.add(ops.Dense(), x, weight, form.weight("bias", (int(self.units),)) if self.bias else None)
        return form.activated(z, as_activation(self.activation))


@dataclass(frozen=True)
class Activation(Problem):
    """y = alpha function(x) + beta y. With a beta of 0, what y held is not read."""

    function: Any
    alpha: float = 1.0
    beta: float = 0.0

    def _build(self, form: Form) -> str:
        function = as_activation(self.function)
        form.in_place = "always" if function.from_output else "inference"
        y = form.scaled(form.add(function, form.data("x", self.shape)), factor("alpha", self.alpha))
        if not factor("beta", self.beta):
            return y
        form.blended = form.graph.input("former y", (EVENTS, *self.shape[1:]), self.dtype)
        return form.add(ops.Binary("add"), y, form.scaled(form.blended, self.beta))


@dataclass(frozen=True)
class Affine(Problem):
    """y = scale x + shift, for two numbers."""

    scale: float = 1.0
    shift: float = 0.0

    def _build(self, form: Form) -> str:
        form.in_place = "always"
        function = ops.Activation("affine", factor("scale", self.scale), factor("shift", self.shift))
        return form.add(function, form.data("x", self.shape))


@dataclass(frozen=True)
class Binary(Problem):
    """y = (alpha a) kind (beta b). b has the shape of a, or an `other` shape that broadcasts to it."""

    kind: str = "add"
    alpha: float = 1.0
    beta: float = 1.0
    _: KW_ONLY
    other: tuple[int, ...] | None = None

    def _build(self, form: Form) -> str:
        other = self.shape if self.other is None else self.other
        if not isinstance(other, tuple) or broadcast(self.shape, other) != self.shape:
            raise ShapeError(f"other must be a shape that broadcasts to {self.shape}, not {other!r}")
        form.in_place = "inference"
        a = form.data("a", self.shape)
        per_event = len(other) == len(self.shape) and other[0] == self.shape[0]
        b = form.data("b", other) if per_event else form.weight("b", other)
        scaled = form.scaled(a, factor("alpha", self.alpha)), form.scaled(b, factor("beta", self.beta))
        return form.add(ops.Binary(self.kind), *scaled)


@dataclass(frozen=True)
class Reduce(Problem):
    """The "sum", "mean", "prod", "max" or "min" over one axis, several or all. Those axes are dropped."""

    kind: str = "sum"
    axis: int | tuple[int, ...] | None = None

    def _build(self, form: Form) -> str:
        given = range(len(self.shape)) if self.axis is None else self.axis
        axes = tuple(map(self._axis, given if isinstance(given, tuple | range) else (given,)))
        y = form.add(ops.Reduce(self.kind, axes), form.data("x", self.shape))
        kept = tuple(size for axis, size in enumerate(form.graph.types[y].shape) if axis not in axes)
        return form.add(ops.Reshape(kept), y)


@dataclass(frozen=True)
class Transpose(Problem):
    """Axis i of y is axis `order[i]` of x. By default the first two axes, batch and time, change places."""

    order: tuple[int, ...] | None = None

    def _build(self, form: Form) -> str:
        order = (1, 0, *range(2, len(self.shape))) if self.order is None else self.order
        if not isinstance(order, tuple):
            raise OptionError(f"order must be a tuple of axes, not {order!r}")
        return form.add(ops.Transpose(tuple(map(self._axis, order))), form.data("x", self.shape))


@dataclass(frozen=True)
class Softmax(Problem):
    """y = exp(x) / sum(exp(x)) along `axis`."""

    axis: int = -1

    def _build(self, form: Form) -> str:
        return form.add(ops.Softmax(self._axis(self.axis)), form.data("x", self.shape))


@dataclass(frozen=True)
class BatchNorm(Problem):
    """Batch normalisation per index of `axis`. Training updates the running mean and variance in place."""

    axis: int = 1
    momentum: float = 0.1
    epsilon: float = 1e-5

    def _build(self, form: Form) -> str:
        axis, checked = self._axis(self.axis), layers.BatchNorm(None, self.momentum, self.epsilon)
        if not axis:
            raise ShapeError("axis 0 counts the events; name the axis of the features or channels")
        x, size = form.data("x", self.shape), self.shape[axis : axis + 1]
        trained = [form.weight(name, size) for name in ("gamma", "beta")]
        running = [form.input(name, size, Operand("statistic")) for name in ("mean", "variance")]
        return form.add(ops.BatchNorm(axis, checked.epsilon, checked.momentum), x, *trained, *running)


@dataclass(frozen=True)
class Dropout(Problem):
    """In training, drops elements with probability `rate` and scales the others. `seed` and `step` decide which."""

    rate: float
    seed: int = 0

    def _build(self, form: Form) -> str:
        form.seed = whole("seed", self.seed, 0)
        op = ops.Dropout(layers.Dropout(self.rate).rate, 0, len(self.shape) - 1)
        return form.add(op, form.data("x", self.shape))


@dataclass(frozen=True)
class Loss(Problem):
    """Each event's weighted loss, and in the same pass its gradient by the logits or predictions z."""

    kind: str

    def _build(self, form: Form) -> dict[str, str]:
        self._need_axes("events, outputs", 2)
        z, targets = (form.input(name, (EVENTS, self.shape[1]), Operand("given")) for name in ("z", "targets"))
        weights = form.input("weights", (EVENTS,), Operand("given", default=1))
        outputs = form.graph.add_all("loss", ops.Loss(self.kind), z, targets, weights)
        return dict(zip(("loss", "gradient"), outputs, strict=True))
