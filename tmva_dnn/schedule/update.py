"""The parameter update: where parameters lie, and the definition of every optimiser."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph import Graph
from ..records import Array
from .memory import allocate, round_up


class Parameters:
    """One flat buffer's layout: regularised weights, then the other trained arrays, then running statistics.

    Offsets count elements and are multiples of 16; the gaps hold zeros. Gradients and optimiser state share the layout.
    """

    def __init__(self, graph: Graph) -> None:
        self.types = {name: graph.types[name] for name in graph.roles}
        self.dtype = graph.types[graph.outputs[0]].dtype
        self.offsets: dict[str, int] = {}
        self.size = 0
        self.regularised = self._place(graph, "weight")
        self.trained = self._place(graph, "bias")
        self.trained_names = list(self.offsets)
        self._place(graph, "statistic")

    def zeros(self) -> Array:
        return allocate(self.size * np.dtype(self.dtype).itemsize).view(self.dtype)

    def flatten(self, arrays: Mapping[str, Array]) -> Array:
        flat = self.zeros()
        for name, view in self.views(flat).items():
            view[...] = arrays[name]
        return flat

    def views(self, flat: Array) -> dict[str, Array]:
        return {
            name: flat[self.offsets[name] :][: tensor.count(1)].reshape(tensor.sized(1))
            for name, tensor in self.types.items()
        }

    def _place(self, graph: Graph, role: str) -> int:
        for name in (name for name in graph.roles if graph.roles[name] == role):
            self.offsets[name] = self.size
            self.size += round_up(self.types[name].count(1), 16)
        return self.size


@dataclass(frozen=True)
class Update:
    """One optimiser step on a weight w with gradient g and two state values m and v, which start at 0.

    First the loss's gradient is scaled so that its norm over all parameters is at most `clip_norm`, and each element
    is limited to +-`clip_value`; 0 turns either off. For regularised weights, g += l1 sign(w) + 2 l2 w and
    w *= 1 - rate weight_decay. Then, with t counting steps from 1 (these are PyTorch's formulas):

    sgd:       m = momentum m + g;  w -= rate m
    adam:      m += (1 - momentum) (g - m);  v += (1 - decay) (g^2 - v)
               w -= rate m / (1 - momentum^t) / (sqrt(v / (1 - decay^t)) + epsilon)
    adagrad:   v += g^2;  w -= rate g / (sqrt(v) + epsilon)
    rmsprop:   v += (1 - decay) (g^2 - v);  m = momentum m + g / (sqrt(v) + epsilon);  w -= rate m
    adadelta:  v += (1 - decay) (g^2 - v);  u = g sqrt(m + epsilon) / sqrt(v + epsilon)
               m += (1 - decay) (u^2 - m);  w -= rate u
    """

    rule: str
    momentum: float = 0.0
    decay: float = 0.0
    epsilon: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    weight_decay: float = 0.0
    clip_norm: float = 0.0
    clip_value: float = 0.0

    def apply(self, w: Array, g: Array, m: Array, v: Array, regularised: int, rate: float, t: int) -> None:
        """Update flat arrays in place. The first `regularised` elements are weights."""
        if self.clip_norm:
            g *= min(1.0, self.clip_norm / (float(np.sqrt(np.square(g, dtype=np.float64).sum())) + 1e-6))
        if self.clip_value:
            np.clip(g, -self.clip_value, self.clip_value, out=g)
        if self.l1 or self.l2:
            g[:regularised] += self.l1 * np.sign(w[:regularised]) + 2 * self.l2 * w[:regularised]
        if self.weight_decay:
            w[:regularised] *= 1 - rate * self.weight_decay
        w -= rate * self._direction(g, m, v, t)

    def _direction(self, g: Array, m: Array, v: Array, t: int) -> Any:
        if self.rule == "adagrad":
            v += g * g
            return g / (np.sqrt(v) + self.epsilon)
        if self.rule != "sgd":
            v += (1 - self.decay) * (g * g - v)
        if self.rule == "adam":
            m += (1 - self.momentum) * (g - m)
            return m / (1 - self.momentum**t) / (np.sqrt(v / (1 - self.decay**t)) + self.epsilon)
        if self.rule == "adadelta":
            u = g * np.sqrt(m + self.epsilon) / np.sqrt(v + self.epsilon)
            m += (1 - self.decay) * (u * u - m)
            return u
        m *= self.momentum
        m += g if self.rule == "sgd" else g / (np.sqrt(v) + self.epsilon)
        return m
