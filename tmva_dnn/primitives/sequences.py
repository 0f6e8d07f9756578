"""Problems on padded sequences."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..errors import whole
from ..graph import EVENTS, Shape, ops
from ..layers.base import as_activation
from .form import Form, Operand
from .problem import Problem

_SWAP = ops.Transpose((1, 0, 2))


@dataclass(frozen=True)
class Recurrent(Problem):
    """A stack of "rnn", "lstm" or "gru" layers; `ops.Recurrent` has the equations.

    With `lengths` it takes each event's number of real steps, and with `states` the initial states, which default to
    zero. States are [events, layers * directions, units], also if x and y are `time_first`.
    """

    cell: str
    units: int
    layers: int = 1
    direction: str = "forward"
    _: KW_ONLY
    return_sequences: bool = True
    time_first: bool = False
    lengths: bool = False
    states: bool = False
    linear_before_reset: bool | None = None
    activations: Any = ()
    clip: float | None = None
    peepholes: bool = False
    coupled: bool = False

    @functools.cached_property
    def _form(self) -> Form:
        self._need_axes("steps, events, features" if self.time_first else "events, steps, features", 3)
        return Form(self.dtype, self.shape[bool(self.time_first)])

    def _op(self) -> ops.Recurrent:
        linear = str(self.cell).lower() == "gru" if self.linear_before_reset is None else self.linear_before_reset
        functions = self.activations if isinstance(self.activations, tuple) else (self.activations,)
        return ops.Recurrent(
            self.cell,
            whole("units", self.units),
            self.layers,
            self.direction,
            sequence=bool(self.return_sequences),
            linear_before_reset=bool(linear),
            activations=tuple(map(as_activation, functions)),
            clip=self.clip,
            peepholes=bool(self.peepholes),
            coupled=bool(self.coupled),
        )

    def _x(self, form: Form, shape: Shape) -> str:
        return form.input("x", shape, Operand("data"))

    def _build(self, form: Form) -> dict[str, str]:
        op, steps, features = self._op(), self.shape[not self.time_first], self.shape[2]
        x = self._x(form, (steps, EVENTS, features) if self.time_first else (EVENTS, steps, features))
        if self.time_first:
            x = form.add(_SWAP, x)
        lengths = form.lengths(steps) if self.lengths else None
        initial: list[str | None] = [None, None]
        for position, name in enumerate(("h0", "c0")[: op.states] if self.states else ()):
            shape = (EVENTS, op.layers * op.directions, op.hidden)
            initial[position] = form.input(name, shape, Operand("data", default=0))
        weights = [
            form.weight(f"{name}_{layer}", shape)
            for layer in range(op.layers)
            for name, shape in op.weights(layer, features).items()
        ]
        y, *final = form.graph.add_all("recurrent", op, x, lengths, *initial, *weights)
        if self.time_first and op.sequence:
            y = form.add(_SWAP, y)
        return dict(zip("yhc", (y, *final), strict=False))


@dataclass(frozen=True)
class SequencePool(Problem):
    """The "sum", "mean" or "max" over each event's real steps; 0 if it has none."""

    kind: str = "sum"

    def _build(self, form: Form) -> str:
        self._need_axes("events, steps, features", 3)
        return form.add(ops.SequencePool(self.kind), form.data("x", self.shape), form.lengths(self.shape[1]))
