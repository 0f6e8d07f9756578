"""Convolution and pooling layers. Events are (channels, length) or (channels, height, width)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..errors import OptionError, one_of, whole
from ..graph import EVENTS, Window, ops
from .base import Builder, Flow, Layer, as_activation
from .initializers import INITIALIZERS

_AXES = {1: "channels, length", 2: "channels, height, width"}


def windows(
    sizes: Sequence[int], kernel: Any, stride: Any, padding: Any, dilation: Any = 1, *, ceil: bool = False
) -> tuple[Window, ...]:
    """Windows from a layer's arguments: each a number or one per axis; padding also pairs, "same" or "valid"."""

    def each(name: str, value: Any, count: int = len(sizes)) -> Sequence[Any]:
        if isinstance(value, tuple | list) and len(value) != count:
            raise OptionError(f"{name} must be one number or {count}, not {value!r}")
        return value if isinstance(value, tuple | list) else [value] * count

    axes = zip(each("kernel", kernel), each("stride", stride), each("dilation", dilation), strict=True)
    if isinstance(padding, str):
        bare = [Window(*axis, ceil=ceil) for axis in axes]
        same = one_of("padding", padding, ("same", "valid")) == "same"
        return tuple(window.same(size) if same else window for window, size in zip(bare, sizes, strict=True))
    if len(sizes) == 1 and isinstance(padding, tuple | list) and len(padding) == 2:
        padding = [padding]
    pairs = (each("the padding of an axis", pair, 2) for pair in each("padding", padding))
    return tuple(Window(*axis, before, after, ceil) for axis, (before, after) in zip(axes, pairs, strict=True))


@dataclass(frozen=True)
class _Conv(Layer):
    axes: ClassVar[int]
    filters: int
    kernel: Any
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    activation: Any = None
    groups: int = field(default=1, kw_only=True)
    bias: bool = field(default=True, kw_only=True)
    initializer: str = field(default="glorot_uniform", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(filters=whole("filters", self.filters), groups=whole("groups", self.groups))
        self._set(
            activation=as_activation(self.activation), initializer=one_of("initializer", self.initializer, INITIALIZERS)
        )
        windows([1] * self.axes, self.kernel, self.stride, self.padding, self.dilation)

    def build(self, builder: Builder, flow: Flow) -> Flow:
        flow = builder.oriented(flow, channels_first=True)
        channels, *sizes = builder.shape(flow, _AXES[self.axes])
        op = ops.Conv(windows(sizes, self.kernel, self.stride, self.padding, self.dilation), self.groups)
        kernel, inputs = [window.kernel for window in op.windows], -(-channels // self.groups)
        fans = (math.prod(kernel) * inputs, math.prod(kernel) * self.filters // self.groups)
        weight = builder.parameter("weight", (*kernel, inputs, self.filters), self.initializer, "weight", fans)
        bias = builder.parameter("bias", (self.filters,), 0) if self.bias else None
        z = builder.add(op, flow.value, weight, bias)
        return Flow(builder.activate(z, self.activation), channels_first=True)


class Conv1D(_Conv):
    """Convolution along one axis."""

    axes = 1


class Conv2D(_Conv):
    """Convolution over an image."""

    axes = 2


@dataclass(frozen=True)
class _Pool(Layer):
    axes: ClassVar[int]
    kernel: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._windows([1] * self.axes)

    def op(self, sizes: Sequence[int]) -> ops.Pool:
        return ops.Pool("max", self._windows(sizes))

    def build(self, builder: Builder, flow: Flow) -> Flow:
        flow = builder.oriented(flow, channels_first=True)
        op = self.op(builder.shape(flow, _AXES[self.axes])[1:])
        return Flow(builder.add(op, flow.value), channels_first=True)

    def _windows(self, sizes: Sequence[int]) -> tuple[Window, ...]:
        stride = self.kernel if self.stride is None else self.stride
        return windows(sizes, self.kernel, stride, self.padding, ceil=self.ceil_mode)


@dataclass(frozen=True)
class _AveragePool(_Pool):
    count_padding: bool = field(default=False, kw_only=True)

    def op(self, sizes: Sequence[int]) -> ops.Pool:
        return ops.Pool("average", self._windows(sizes), self.count_padding)


class MaxPool1D(_Pool):
    """The maximum of each window along one axis."""

    axes = 1


class MaxPool2D(_Pool):
    """The maximum of each window of an image."""

    axes = 2


class AveragePool1D(_AveragePool):
    """The average of each window along one axis."""

    axes = 1


class AveragePool2D(_AveragePool):
    """The average of each window of an image."""

    axes = 2


@dataclass(frozen=True)
class GlobalPool(Layer):
    """The "average" or "max" of each channel, as a vector."""

    kind: str = "average"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(kind=ops.Pool(self.kind, ()).kind)

    def build(self, builder: Builder, flow: Flow) -> Flow:
        flow = builder.oriented(flow, channels_first=True)
        channels, *sizes = builder.shape(flow, _AXES[min(max(len(builder.shape(flow)) - 1, 1), 2)])
        pooled = builder.add(ops.Pool(self.kind, tuple(map(Window, sizes))), flow.value)
        return Flow(builder.add(ops.Reshape((EVENTS, channels)), pooled))
