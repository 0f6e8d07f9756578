"""What a fit reports."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Epoch:
    """What a callback is told after each epoch. `network` has that epoch's weights; `index` counts from 0."""

    index: int
    loss: float
    validation_loss: float | None
    network: Any = field(repr=False)

    def __str__(self) -> str:
        held_out = "" if self.validation_loss is None else f", validation {self.validation_loss:.4f}"
        return f"epoch {self.index + 1}, loss {self.loss:.4f}{held_out}"


@dataclass
class History:
    """One entry per epoch. Losses are weighted means over events, without the L1 and L2 penalties."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    learning_rate: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    best_epoch: int | None = None
    stopped_early: bool = False
    architecture: str = ""

    def __len__(self) -> int:
        return len(self.loss)
