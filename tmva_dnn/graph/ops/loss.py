"""Losses with event weights."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...errors import one_of
from ...records import Array
from ..tensor import Tensor, expect, expect_rank
from .activation import softmax
from .base import Arrays, Call, Op
from .functions import sigmoid, softplus

LOSSES = ("squared_error", "binary_cross_entropy", "softmax_cross_entropy")


@dataclass(frozen=True)
class Loss(Op):
    """Each event's weighted loss [events], and its gradient by z, from z and t [events, outputs] and w [events].

    squared_error:          w mean((z - t)^2)
    binary_cross_entropy:   w mean(softplus(z) - t z)
    softmax_cross_entropy:  w sum(t (logsumexp(z) - z))

    Means and sums run over the outputs. Nothing is divided by the batch: the caller scales the weights.
    """

    outputs_optional: ClassVar[bool] = True
    kind: str

    def __post_init__(self) -> None:
        self._set(kind=one_of("loss", self.kind, LOSSES))

    def infer(self, z: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        expect_rank("z", z, 2, "events, outputs")
        expect("targets", targets, z)
        expect("weights", weights, z.shaped(z.shape[0]))
        return weights, z

    def forward(self, call: Call, z: Array, targets: Array, weights: Array) -> Arrays:
        if self.kind == "squared_error":
            loss, slope = np.square(z - targets).mean(1), 2 * (z - targets) / z.shape[1]
        elif self.kind == "binary_cross_entropy":
            loss, slope = (softplus(z) - targets * z).mean(1), (sigmoid(z) - targets) / z.shape[1]
        else:
            shifted = z - z.max(1, keepdims=True)
            loss = (targets * (np.log(np.exp(shifted).sum(1, keepdims=True)) - shifted)).sum(1)
            slope = softmax(z, 1) * targets.sum(1, keepdims=True) - targets
        return weights * loss, weights[:, None] * slope
