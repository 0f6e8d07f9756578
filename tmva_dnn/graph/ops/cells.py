"""One time step of each recurrent cell in NumPy, forward and backward.

`gates` is [events, gates * hidden]. It arrives holding x W + b and leaves holding the arguments of the activations,
before clipping, which is what `backward` starts from. Backward adds the weight gradients to `grads`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...records import Array
from .activation import Activation

State = tuple[Any, ...]


@dataclass
class CellWeights:
    """One layer and direction's share of the weights, or of their gradients."""

    input: Array
    recurrent: Array
    bias: Array
    peepholes: Array | None = None


@dataclass
class Cell:
    weights: CellWeights
    activations: Sequence[Activation]
    clip: float | None = None
    coupled: bool = False
    times: Callable[[Array, slice], Any] | None = None
    """Stands in for h R[:, columns] where the product is not a plain one."""

    def forward(self, gates: Array, state: State) -> State:
        raise NotImplementedError

    def backward(self, gates: Array, state: State, dstate: State, grads: CellWeights) -> tuple[Any, State]:
        """Return the gradients of x W + b and of the previous state."""
        raise NotImplementedError

    def product(self, h: Array, columns: slice = slice(None)) -> Any:
        return self.times(h, columns) if self.times else h @ self.weights.recurrent[:, columns]

    def activate(self, which: int, a: Array) -> Any:
        return self.activations[which].value(a if self.clip is None else np.clip(a, -self.clip, self.clip))

    def with_slope(self, which: int, a: Array) -> tuple[Any, Any]:
        y = self.activate(which, a)
        slope = self.activations[which].slope(a, y)
        return y, slope if self.clip is None else np.where(np.abs(a) <= self.clip, slope, 0)


class Vanilla(Cell):
    def forward(self, gates: Array, state: State) -> State:
        gates += self.product(state[0])
        return (self.activate(0, gates),)

    def backward(self, gates: Array, state: State, dstate: State, grads: CellWeights) -> tuple[Any, State]:
        dgates = dstate[0] * self.with_slope(0, gates)[1]
        grads.recurrent += state[0].T @ dgates
        return dgates, (dgates @ self.weights.recurrent.T,)


class Lstm(Cell):
    def forward(self, gates: Array, state: State) -> State:
        h, c = state
        gates += self.product(h)
        ai, af, ag, ao = np.split(gates, 4, 1)
        peep = self.weights.peepholes
        if peep is not None:
            ai += peep[0] * c
            af += peep[1] * c
        i = self.activate(0, ai)
        c = (1 - i if self.coupled else self.activate(0, af)) * c + i * self.activate(1, ag)
        if peep is not None:
            ao += peep[2] * c
        return self.activate(0, ao) * self.activations[2].value(c), c

    def backward(self, gates: Array, state: State, dstate: State, grads: CellWeights) -> tuple[Any, State]:
        (h, before), (dh, dc), peep = state, dstate, self.weights.peepholes
        (i, si), (f, sf), (g, sg), (o, so) = map(self.with_slope, (0, 0, 1, 0), np.split(gates, 4, 1))
        if self.coupled:
            f, sf = 1 - i, 0
        c = f * before + i * g
        squashed = self.activations[2].value(c)
        dao = dh * squashed * so
        dc = dc + dh * o * self.activations[2].slope(c, squashed)
        if peep is not None:
            dc += dao * peep[2]
        dai, daf, dag = dc * (g - before if self.coupled else g) * si, dc * before * sf, dc * i * sg
        dc = dc * f
        if peep is not None and grads.peepholes is not None:
            dc = dc + dai * peep[0] + daf * peep[1]
            grads.peepholes += np.stack([dai * before, daf * before, dao * c]).sum(1)
        dgates = np.concatenate([dai, daf, dag, dao], 1)
        grads.recurrent += h.T @ dgates
        return dgates, (dgates @ self.weights.recurrent.T, dc)


class Gru(Cell):
    """The reset gate acts before the recurrent product; `LinearGru` overrides where it acts."""

    def forward(self, gates: Array, state: State) -> State:
        (h,), split = state, 2 * state[0].shape[1]
        gates[:, :split] += self.product(h, slice(split))
        r, z = np.split(self.activate(0, gates[:, :split]), 2, 1)
        gates[:, split:] += self.reset(r, h, slice(split, None))
        return (z * h + (1 - z) * self.activate(1, gates[:, split:]),)

    def backward(self, gates: Array, state: State, dstate: State, grads: CellWeights) -> tuple[Any, State]:
        (h,), (dh,), split = state, dstate, 2 * state[0].shape[1]
        (r, sr), (z, sz), (n, sn) = map(self.with_slope, (0, 0, 1), np.split(gates, 3, 1))
        dan = dh * (1 - z) * sn
        dr, through = self.reset_backward(r, h, slice(split, None), dan, grads)
        dgates = np.concatenate([dr * sr, dh * (h - n) * sz, dan], 1)
        grads.recurrent[:, :split] += h.T @ dgates[:, :split]
        return dgates, (dh * z + through + dgates[:, :split] @ self.weights.recurrent[:, :split].T,)

    def reset(self, r: Array, h: Array, columns: slice) -> Any:
        return self.product(r * h, columns)

    def reset_backward(self, r: Array, h: Array, columns: slice, dan: Array, grads: CellWeights) -> tuple[Any, Any]:
        grads.recurrent[:, columns] += (r * h).T @ dan
        both = dan @ self.weights.recurrent[:, columns].T
        return both * h, both * r


class LinearGru(Gru):
    def reset(self, r: Array, h: Array, columns: slice) -> Any:
        return r * self._linear(h, columns)

    def reset_backward(self, r: Array, h: Array, columns: slice, dan: Array, grads: CellWeights) -> tuple[Any, Any]:
        dlinear = dan * r
        grads.recurrent[:, columns] += h.T @ dlinear
        grads.bias[-h.shape[1] :] += dlinear.sum(0)
        return dan * self._linear(h, columns), dlinear @ self.weights.recurrent[:, columns].T

    def _linear(self, h: Array, columns: slice) -> Any:
        return self.product(h, columns) + self.weights.bias[-h.shape[1] :]
