"""Convolution and pooling of channels-first arrays. Windows are given as for the layers."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..errors import OptionError, whole
from ..graph import ops
from ..layers.base import as_activation
from ..layers.images import windows
from .form import Form
from .problem import Problem

_AXES = "events, channels, and a length or a height and width"


@dataclass(frozen=True)
class Conv(Problem):
    """y = activation(x convolved with weight + bias). The weight is [*kernel, channels / groups, filters]."""

    filters: int
    kernel: Any
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    activation: Any = None
    _: KW_ONLY
    groups: int = 1
    bias: bool = True

    def _build(self, form: Form) -> str:
        self._need_axes(_AXES, 3, 4)
        filters, groups = whole("filters", self.filters), whole("groups", self.groups)
        op = ops.Conv(windows(self.shape[2:], self.kernel, self.stride, self.padding, self.dilation), groups)
        x = form.data("x", self.shape)
        weight = form.weight("weight", (*(window.kernel for window in op.windows), self.shape[1] // groups, filters))
        z = form.add(op, x, weight, form.weight("bias", (filters,)) if self.bias else None)
        return form.activated(z, as_activation(self.activation))


@dataclass(frozen=True)
class Pool(Problem):
    """The "max" or "average" of each window. Without a `kernel`, the window is the whole image."""

    kind: str
    kernel: Any = None
    stride: Any = None
    padding: Any = 0
    _: KW_ONLY
    ceil_mode: bool = False
    count_padding: bool = False

    def _build(self, form: Form) -> str:
        self._need_axes(_AXES, 3, 4)
        kernel = self.shape[2:] if self.kernel is None else self.kernel
        stride = kernel if self.stride is None else self.stride
        slid = windows(self.shape[2:], kernel, stride, self.padding, ceil=bool(self.ceil_mode))
        op = ops.Pool(self.kind, slid, bool(self.count_padding))
        if op.count_padding and op.kind == "max":
            raise OptionError("count_padding is an option of average pooling")
        return form.add(op, form.data("x", self.shape))
