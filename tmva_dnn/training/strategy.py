"""What `fit` does where its caller does not say: one phase, or those of a TMVA training strategy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import OptionError, whole
from ..graph import Graph, ops
from ..records import Record
from .optimizers import Adam, Optimizer


@dataclass(frozen=True)
class Phase(Record):
    """A run of epochs with a fresh optimiser, from the best weights so far.

    Only every `check_every`-th epoch, and the last, can become the best one or stop the phase. `dropout` gives other
    rates to the Dropout layers that it names.
    """

    epochs: int = 30
    batch_size: int = 128
    optimizer: Optimizer = field(default_factory=Adam)
    patience: int | None = 10
    check_every: int = 1
    dropout: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._set(**{name: whole(name, getattr(self, name)) for name in ("epochs", "batch_size", "check_every")})
        if self.patience is not None:
            self._set(patience=whole("patience", self.patience))
        if not isinstance(self.optimizer, Optimizer):
            raise OptionError(f"optimizer must be an object such as Adam(1e-3), not {self.optimizer!r}")

    def adapt(self, graph: Graph) -> Graph:
        """The graph with this phase's dropout rates."""
        nodes = [
            replace(node, op=replace(node.op, rate=self.dropout[node.name]))
            if isinstance(node.op, ops.Dropout) and node.name in self.dropout
            else node
            for node in graph.nodes
        ]
        return replace(graph, nodes=nodes)


@dataclass(frozen=True)
class Strategy(Record):
    """With `open_outputs`, the first fit sets the width of the last layer from y."""

    phases: tuple[Phase, ...] = field(default_factory=lambda: (Phase(),))
    validation: Any = 0.2
    open_outputs: bool = False

    def overridden(self, validation: Any, **arguments: Any) -> "Strategy":
        """With those arguments of `fit` that are not "auto", in every phase."""
        given = {name: value for name, value in arguments.items() if not _is_auto(value)}
        phases = tuple(replace(phase, **given) for phase in self.phases)
        return replace(self, phases=phases, validation=self.validation if _is_auto(validation) else validation)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
