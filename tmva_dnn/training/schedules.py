"""Learning-rate schedules: functions from the epochs done so far (an array, with fractions) to a factor on the rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import within
from ..records import Array, Record


@dataclass(frozen=True)
class StepDecay(Record):
    """Multiplies the rate by `factor` after every so many epochs."""

    every: float
    factor: float = 0.1

    def __post_init__(self) -> None:
        self._set(every=within("every", self.every, above=True), factor=within("factor", self.factor))

    def __call__(self, epochs: Array) -> Any:
        return self.factor ** np.floor(epochs / self.every)


@dataclass(frozen=True)
class ExponentialDecay(Record):
    """Multiplies the rate by `factor` over each epoch, a little at every step."""

    factor: float

    def __post_init__(self) -> None:
        self._set(factor=within("factor", self.factor, above=True))

    def __call__(self, epochs: Array) -> Any:
        return self.factor**epochs


@dataclass(frozen=True)
class CosineDecay(Record):
    """Rises from 0 over `warmup` epochs, then falls along half a cosine to `final` times the rate at `epochs`."""

    epochs: float
    warmup: float = 0.0
    final: float = 0.0

    def __post_init__(self) -> None:
        self._set(epochs=within("epochs", self.epochs, above=True), final=within("final", self.final))
        self._set(warmup=within("warmup", self.warmup, 0, self.epochs))

    def __call__(self, epochs: Array) -> Any:
        done = np.clip((epochs - self.warmup) / (self.epochs - self.warmup), 0, 1)
        rise = np.minimum(epochs / self.warmup, 1) if self.warmup else 1
        return rise * (self.final + (1 - self.final) * (1 + np.cos(np.pi * done)) / 2)
