"""Activations and the softmax."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...errors import OptionError, one_of, within
from ...records import Array
from ..tensor import Tensor, expect_axis, expect_floats
from .base import Call, Op
from .functions import FUNCTIONS

_SYNONYMS = {"linear": "identity", "logistic": "sigmoid", "symmrelu": "symmetric_relu", "swish": "silu"}
_NAMES = [*FUNCTIONS, *_SYNONYMS]


@dataclass(frozen=True)
class Activation(Op):
    """y = f(x), element by element, for a function of `FUNCTIONS`. NaN gives NaN."""

    by_event: ClassVar[bool] = True

    kind: str = "identity"
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        kind = one_of("activation", str(self.kind).replace(" ", "_"), _NAMES)
        self._set(kind=_SYNONYMS.get(kind, kind))
        defaults = FUNCTIONS[self.kind].constants
        for position, (name, value) in enumerate((("alpha", self.alpha), ("beta", self.beta))):
            if position < len(defaults):
                chosen = defaults[position] if value is None else value
                self._set(**{name: within(name, chosen, -math.inf, above=True)})
            elif value is not None:
                raise OptionError(f"the activation {self.kind} takes no {name}")

    @property
    def constants(self) -> tuple[float, float]:
        return self.alpha or 0.0, self.beta or 0.0

    @property
    def from_output(self) -> bool:
        """Whether the slope follows from y alone, so that training need not keep x."""
        return FUNCTIONS[self.kind].from_output

    def value(self, x: Array) -> Any:
        return FUNCTIONS[self.kind].value(x, *self.constants)

    def slope(self, x: Any, y: Any) -> Any:
        return FUNCTIONS[self.kind].slope(y if self.from_output else x, *self.constants)

    def infer(self, x: Tensor) -> Tensor:
        expect_floats(x)
        return x

    def forward(self, call: Call, x: Array) -> Any:
        return self.value(x)

    def backward(self, call: Call, x: Array) -> Any:
        return call.gradients[0] * self.slope(x, call.outputs[0])

    def differentiable(self, position: int) -> bool:
        return True


IDENTITY = Activation()


def softmax(x: Array, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@dataclass(frozen=True)
class Softmax(Op):
    """y = exp(x) / sum(exp(x)) along `axis`."""

    axis: int

    def infer(self, x: Tensor) -> Tensor:
        expect_floats(x)
        expect_axis(self.axis, x)
        return x

    def forward(self, call: Call, x: Array) -> Any:
        return softmax(x, self.axis)

    def backward(self, call: Call, x: Array) -> Any:
        y, dy = call.outputs[0], call.gradients[0]
        return y * (dy - (y * dy).sum(self.axis, keepdims=True))

    def differentiable(self, position: int) -> bool:
        return True

    @property
    def mixes_events(self) -> bool:
        return self.axis == 0
