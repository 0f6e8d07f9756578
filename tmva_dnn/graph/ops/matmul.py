"""The product of two computed tensors."""

from dataclasses import dataclass
from typing import Any

from ...errors import ShapeError
from ...records import Array
from ..sizes import known
from ..tensor import Tensor, broadcast
from .base import Call, Op, Operands


@dataclass(frozen=True)
class MatMul(Op):
    """y[..., i, j] = sum over k of a[..., i, k] b[..., k, j]. The ranks are equal, and the leading axes broadcast."""

    def infer(self, a: Tensor, b: Tensor) -> Tensor:
        if a.dtype != b.dtype or a.rank != b.rank or a.rank < 2 or a.shape[-1] != b.shape[-2]:
            raise ShapeError(f"cannot multiply the matrices {a} and {b}")
        return a.shaped(*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])

    def forward(self, call: Call, a: Array, b: Array) -> Any:
        return a @ b

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        assert inputs[0] and outputs[0]
        return outputs[0].count(events) * (known(inputs[0].shape[-1]) + 4)
