"""Batch normalisation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...records import Array
from ..tensor import Tensor, expect, expect_axis, expect_floats
from .base import Arrays, Call, Op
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
        columns = self._columns(x, lengths)
        gamma, beta, mean, variance = (vector[:, None] for vector in (gamma, beta, mean, variance))
        if call.training:
            n, centre, deviations, spread = _centred(columns)
            if n > 1:
                m = self.momentum * len(x) / max(call.state.batch, len(x))
                mean += m * (centre - mean)
                variance += m * (spread * n / (n - 1) - variance)
        else:
            deviations, spread = columns - mean, variance
        return self._restore(deviations * (gamma / np.sqrt(spread + self.epsilon)) + beta, x, lengths)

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
        n, _, deviations, spread = _centred(self._columns(x, lengths))
        dy, inverse = self._columns(call.gradients[0], lengths), 1 / np.sqrt(spread + self.epsilon)
        normal = deviations * inverse
        dgamma, dbeta = _sums(dy * normal), _sums(dy)
        dx = gamma[:, None] * inverse * (dy - dbeta / n - normal * (dgamma / n))
        return self._restore(dx, x, lengths), dgamma[:, 0], dbeta[:, 0]

    def differentiable(self, position: int) -> bool:
        return position < 3

    def _columns(self, x: Array, lengths: Array | None) -> Any:
        """The real values, as [axes before `axis`, `axis`, axes after it]."""
        if lengths is not None:
            return x[real_steps(x, lengths)[:, :, 0]][:, :, None]
        return x.reshape(math.prod(x.shape[: self.axis]), x.shape[self.axis], math.prod(x.shape[self.axis + 1 :]))

    def _restore(self, columns: Array, x: Array, lengths: Array | None) -> Any:
        if lengths is None:
            return columns.reshape(x.shape)
        y = np.zeros_like(x)
        y[real_steps(x, lengths)[:, :, 0]] = columns[:, :, 0]
        return y


def _sums(columns: Array) -> Any:
    """The sum of each column, [columns, 1], taken in float64. `einsum` is faster than `sum` for few columns."""
    return np.einsum("ijk->j", columns, dtype=np.float64).astype(columns.dtype)[:, None]


def _centred(columns: Array) -> tuple[int, Any, Any, Any]:
    """The count n of values in a column, their mean, their deviations from it, and their variance."""
    n = max(columns.shape[0] * columns.shape[2], 1)
    centre = _sums(columns) / n
    deviations = columns - centre
    return n, centre, deviations, _sums(np.square(deviations)) / n
