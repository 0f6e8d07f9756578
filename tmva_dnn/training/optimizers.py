"""Optimisers: settings without state. `schedule.Update` has the formulas."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from ..errors import OptionError, within
from ..records import Array, Record
from ..schedule import Update


@dataclass(frozen=True)
class Optimizer(Record):
    """`l1` and `l2` add l1 sum|w| + l2 sum w^2 to the loss, and `weight_decay` is decoupled; all spare the biases."""

    family: ClassVar[str] = "optimizer"
    learning_rate: float = 1e-3
    _: KW_ONLY
    schedule: Callable[[Array], Any] | None = None
    l1: float = 0.0
    l2: float = 0.0
    weight_decay: float = 0.0
    clip_norm: float | None = None
    clip_value: float | None = None

    def __post_init__(self) -> None:
        self._set(learning_rate=within("learning_rate", self.learning_rate))
        if self.schedule is not None and not callable(self.schedule):
            raise OptionError(
                f"schedule must be a function of the epochs done, such as CosineDecay(30), not {self.schedule!r}"
            )
        self.update()

    def update(self) -> Update:
        raise NotImplementedError

    def rates(self, epochs: Array) -> Array:
        """The rate of each step, from the epochs done before it."""
        factors = np.broadcast_to(np.asarray(self._factors(epochs), np.float64), epochs.shape)
        if not np.all(np.isfinite(factors) & (factors >= 0)):
            raise OptionError("the schedule must give finite factors that are not negative")
        return self.learning_rate * factors

    def _factors(self, epochs: Array) -> Any:
        if self.schedule is None:
            return 1
        try:
            return self.schedule(epochs)
        except (TypeError, ValueError):  # written for single numbers, with `if` or the math module
            return list(map(self.schedule, epochs.tolist()))

    def _update(self, rule: str, **names: str) -> Update:
        """`names` maps the fields of Update to this optimiser's own."""
        fields = {name: within(name, getattr(self, name)) for name in ("l1", "l2", "weight_decay")}
        for name in ("clip_norm", "clip_value"):
            fields[name] = 0.0 if getattr(self, name) is None else within(name, getattr(self, name), above=True)
        for field, own in names.items():
            fields[field] = within(
                own, getattr(self, own), 0, np.inf if own == "epsilon" else 1, above=own == "epsilon"
            )
        return Update(rule, **fields)


@dataclass(frozen=True)
class SGD(Optimizer):
    learning_rate: float = 1e-2
    momentum: float = 0.0

    def update(self) -> Update:
        return self._update("sgd", momentum="momentum")


@dataclass(frozen=True)
class Adam(Optimizer):
    """With `weight_decay` this is AdamW."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def update(self) -> Update:
        return self._update("adam", momentum="beta1", decay="beta2", epsilon="epsilon")


@dataclass(frozen=True)
class Adagrad(Optimizer):
    learning_rate: float = 1e-2
    epsilon: float = 1e-10

    def update(self) -> Update:
        return self._update("adagrad", epsilon="epsilon")


@dataclass(frozen=True)
class RMSProp(Optimizer):
    rho: float = 0.9
    momentum: float = 0.0
    epsilon: float = 1e-8

    def update(self) -> Update:
        return self._update("rmsprop", momentum="momentum", decay="rho", epsilon="epsilon")


@dataclass(frozen=True)
class Adadelta(Optimizer):
    learning_rate: float = 1.0
    rho: float = 0.95
    epsilon: float = 1e-6

    def update(self) -> Update:
        return self._update("adadelta", decay="rho", epsilon="epsilon")
