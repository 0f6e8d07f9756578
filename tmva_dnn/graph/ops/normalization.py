"""Batch normalisation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...records import Array
from ..tensor import Tensor, expect, expect_axis, expect_floats
from .base import Arrays, Call, Op, column_sums
from .sequence import check_sequence, real_steps


@dataclass(frozen=True)
class BatchNorm(Op):
    """y = gamma (x - mean) / sqrt(variance + epsilon) + beta, with one set of values per index of `axis`.

    Inputs: x, gamma, beta, running mean, running variance and, for sequences, optional lengths. Padding enters no
    statistic and comes out as 0. Training uses the batch's mean and biased variance over its n values, and if n > 1
    moves the running values in place: running += m (batch - running), with the unbiased variance. m is `momentum`,
    times events / batch size for a short batch, so that a few left-over events cannot spoil the statistics.
    """

    axis: int
    epsilon: float = 1e-5
    momentum: float = 0.1

    def infer(
        self, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, lengths: Tensor | None = None
    ) -> Tensor:
        expect_floats(x)
        expect_axis(self.axis, x)
        for name, vector in (("gamma", gamma), ("beta", beta), ("mean", mean), ("variance", variance)):
            expect(name, vector, x.shaped(x.shape[self.axis]))
        if lengths is not None:
            check_sequence(x, lengths)
            if self.axis != 2:
                raise ShapeError("sequences with lengths are normalised along their last axis only")
        return x

    def forward(
        self,
        call: Call,
        x: Array,
        gamma: Array,
        beta: Array,
        mean: Array,
        variance: Array,
        lengths: Array | None = None,
    ) -> Any:
        rows = self._rows(x, lengths)
        if call.training:
            centre, spread = _moments(rows)
            if len(rows) > 1:
                m = self.momentum * len(x) / max(call.state.batch, len(x))
                mean += m * (centre - mean)
                variance += m * (spread * len(rows) / (len(rows) - 1) - variance)
        else:
            centre, spread = mean, variance
        return self._restore((rows - centre) * (gamma / np.sqrt(spread + self.epsilon)) + beta, x, lengths)

    def backward(
        self,
        call: Call,
        x: Array,
        gamma: Array,
        beta: Array,
        mean: Array,
        variance: Array,
        lengths: Array | None = None,
    ) -> Arrays:
        rows, dy = self._rows(x, lengths), self._rows(call.gradients[0], lengths)
        centre, spread = _moments(rows)
        inverse = 1 / np.sqrt(spread + self.epsilon)
        normal = (rows - centre) * inverse
        dgamma, dbeta = column_sums(dy * normal), column_sums(dy)
        dx = gamma * inverse * (dy - (dbeta + normal * dgamma) / max(len(rows), 1))
        return self._restore(dx, x, lengths), dgamma, dbeta

    def differentiable(self, position: int) -> bool:
        return position < 3

    def _rows(self, x: Array, lengths: Array | None) -> Any:
        if lengths is not None:
            return x[real_steps(x, lengths)[:, :, 0]]
        return np.moveaxis(x, self.axis, -1).reshape(-1, x.shape[self.axis])

    def _restore(self, rows: Array, x: Array, lengths: Array | None) -> Any:
        if lengths is None:
            return np.moveaxis(rows.reshape(np.moveaxis(x, self.axis, -1).shape), -1, self.axis)
        y = np.zeros_like(x)
        y[real_steps(x, lengths)[:, :, 0]] = rows
        return y


def _moments(rows: Array) -> tuple[Any, Any]:
    count = max(len(rows), 1)
    centre = column_sums(rows) / count
    return centre, column_sums(np.square(rows - centre)) / count
