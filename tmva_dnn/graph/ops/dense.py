"""The dense layer, and the ending that it shares with convolution."""

from dataclasses import dataclass, field
from typing import Any

from ...errors import ShapeError
from ...records import Array
from ..sizes import Dim, known
from ..tensor import Tensor, expect, expect_floats, expect_rank
from .activation import IDENTITY, Activation
from .base import Arrays, Call, Op, Operands


@dataclass(frozen=True)
class Affine(Op):
    """An op with the inputs (x, weight, bias, scale, shift) that ends in y = activation(z + bias) * scale + shift.

    Only fusion sets the activation, scale and shift. In training there is no scale or shift, and the activation's
    slope follows from y.
    """

    activation: Activation = field(default=IDENTITY, kw_only=True)

    def check_ending(self, x: Tensor, outputs: Dim, *vectors: Tensor | None) -> None:
        expect_floats(x)
        for name, vector in zip(("bias", "scale", "shift"), vectors, strict=False):
            expect(name, vector, x.shaped(outputs))

    def end(self, z: Array, bias: Array | None = None, scale: Array | None = None, shift: Array | None = None) -> Any:
        y = self.activation.value(z if bias is None else z + bias)
        return y if scale is None or shift is None else y * scale + shift

    def before_ending(self, call: Call) -> Any:
        """The gradient of z."""
        dy = call.gradients[0]
        return dy if self.activation.kind == "identity" else dy * self.activation.slope(None, call.outputs[0])

    def differentiable(self, position: int) -> bool:
        return position < 3


@dataclass(frozen=True)
class Dense(Affine):
    """z = x weight, on the last axis of x. The weight is [inputs, outputs]."""

    def infer(self, x: Tensor, weight: Tensor, *ending: Tensor | None) -> Tensor:
        expect_rank("weight", weight, 2, "inputs, outputs")
        if not x.rank:
            raise ShapeError("x needs at least one axis")
        expect("weight", weight, x.shaped(x.shape[-1], weight.shape[1]))
        self.check_ending(x, weight.shape[1], *ending)
        return x.shaped(*x.shape[:-1], weight.shape[1])

    def forward(self, call: Call, x: Array, weight: Array, *ending: Array | None) -> Any:
        return self.end(x.reshape(-1, len(weight)) @ weight, *ending).reshape(*x.shape[:-1], weight.shape[1])

    def backward(self, call: Call, x: Array, weight: Array, *ending: Array | None) -> Arrays:
        dz = self.before_ending(call).reshape(-1, weight.shape[1])
        dx = (dz @ weight.T).reshape(x.shape) if call.wanted[0] else None
        return dx, x.reshape(-1, len(weight)).T @ dz, dz.sum(0)

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        assert inputs[0] and outputs[0]
        return outputs[0].count(events) * (known(inputs[0].shape[-1]) + 4)
