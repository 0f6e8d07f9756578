"""The Layout option of a booking string, as layers."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...errors import Error, OptionError, ShapeError, one_of
from ...layers import Conv2D, Dense, Dropout, MaxPool2D
from . import text
from .stack import MOST_LAYERS, Stack, batch_norm
from .vocabulary import ACTIVATIONS

MOST_WEIGHTS = 1 << 28
_CELL = "state input steps [remember [sequence"
_FIELDS = {
    "CONV": "filters height width stride-rows stride-columns padding-rows padding-columns [activation",
    "MAXPOOL": "height width stride-rows stride-columns",
    "RESHAPE": "depth height width",
    "BNORM": "[momentum [epsilon",
    "RNN": _CELL,
    "LSTM": _CELL,
    "GRU": f"{_CELL} [reset-gate-after",
}
"""A bracket marks a field that may be left out."""


class Layout(Stack):
    """`dropouts` names the Dropout layer before each entry that has one, by the entry's position.

    A dense layer without a width has as many units as there are `outputs`, and is then among the `open_widths`.
    """

    def __init__(self, shape: tuple[int, ...], layout: tuple[int, ...], outputs: int, initializer: str) -> None:
        super().__init__(shape, layout)
        self.variables, self.outputs, self.initializer = math.prod(shape), outputs, initializer
        self.dropouts: dict[int, str] = {}
        self.open_widths: list[str] = []
        self._weights = 0

    def read(self, option: str, rates: Sequence[Sequence[float]]) -> None:
        """`rates` has each phase's DropConfig."""
        entries = text.split(option, ",")
        if not 0 < len(entries) <= MOST_LAYERS:
            raise OptionError(f"Layout must have from 1 to {MOST_LAYERS} layers")
        dropping = {position for phase in rates for position, rate in enumerate(phase) if rate}
        for position, entry in enumerate(entries):
            head, *fields = (field.strip() for field in entry.split("|"))
            try:
                if head.upper() in _FIELDS:
                    self._layer(head.upper(), fields)
                    continue
                self.flatten()
                if position in dropping:
                    first = rates[0][position] if position < len(rates[0]) else 0
                    self.dropouts[position] = self.add(Dropout(first), self.shape)
                self._dense([head, *fields])
            except Error as error:
                raise type(error)(f"Layout, layer {position + 1} ({entry[:80]}): {error}") from None
        self.flatten()
        for position in sorted(dropping - self.dropouts.keys())[:1]:
            text.note(
                f"rate {position + 1} of DropConfig has no effect, as entry {position + 1} of Layout is not DENSE"
            )

    def _dense(self, fields: list[str]) -> None:
        """The fields may come in any order."""
        words = [field for field in fields if field.isalpha() and field.upper() != "N"]
        kinds = [one_of("layer or activation", word, ["DENSE", *ACTIVATIONS, *_FIELDS]) for word in words]
        activations = [kind for kind in kinds if kind != "DENSE"] or ["TANH"]
        widths = [text.width(field, self.variables) for field in fields if field and field not in words] or [0]
        if len(widths) > 1 or len(activations) > 1 or activations[0] not in ACTIVATIONS:
            raise OptionError("a dense layer has at most one width and one activation")
        units = widths[0] or self.outputs
        self._count(units * self.shape[0])
        name = self.add(Dense(units, ACTIVATIONS[activations[0]], initializer=self.initializer), (units,))
        self.open_widths += [] if widths[0] else [name]

    def _layer(self, kind: str, fields: list[str]) -> None:
        if kind == "RESHAPE" and fields and fields[-1].isalpha():
            one_of("field", fields.pop(), ["FLAT"])
            if len(fields) in (0, 3):
                self.flatten()
                return
        names = _FIELDS[kind].split()
        if not len(names) - _FIELDS[kind].count("[") <= len(fields) <= len(names):
            raise OptionError(f"write {'|'.join([kind, *names]).replace('|[', '[|')}{']' * _FIELDS[kind].count('[')}")
        if kind == "BNORM":
            self._batch_norm(*map(text.real, ("momentum", "epsilon"), fields))
            return
        activation = one_of("activation", fields.pop(), ACTIVATIONS) if len(fields) == 8 else "TANH"
        sizes = [_size(name, field) for name, field in zip(names, fields, strict=False)]
        pairs = [tuple(sizes[start : start + 2]) for start in range(kind == "CONV", len(sizes), 2)]
        if kind == "CONV":
            self._count(sizes[0] * self.image()[0] * math.prod(pairs[0]))
            options = {"activation": ACTIVATIONS[activation], "initializer": self.initializer}
            self.add_sliding(Conv2D(sizes[0], *pairs, **options))  # type: ignore[arg-type]
        elif kind == "MAXPOOL":
            self.add_sliding(MaxPool2D(*pairs))
        elif kind == "RESHAPE":
            self.reshape(tuple(sizes))
        else:
            self._recurrent(kind.lower(), *[*sizes, 0, 0, 0][:6])

    def _batch_norm(self, momentum: float = -1, epsilon: float = 1e-4) -> None:
        if momentum > 1:
            raise OptionError(f"momentum must be at most 1, not {momentum}")
        self._count(4 * max(self.shape))
        self.add(batch_norm(momentum, epsilon), self.shape)

    def _recurrent(self, cell: str, units: int, features: int, steps: int, *flags: int) -> None:
        for shape in (self.shape,) if self.layers else (self.shape, self.layout):
            if len(axes := squeezed(shape)) > 1 and axes != squeezed((steps, features)):
                raise ShapeError(f"it takes {steps} steps of {features} inputs, and gets events of shape {axes}")
        self._count(4 * units * (features + units))
        self.add_recurrent(cell, units, features, steps, *flags)
        self.layers[-1] = replace(self.layers[-1], initializer=self.initializer)  # type: ignore[call-arg]

    def _count(self, weights: int) -> None:
        self._weights += weights
        if self._weights > MOST_WEIGHTS:
            raise OptionError(f"the network is past the limit of {MOST_WEIGHTS} weights for a Layout")


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _size(name: str, field: str) -> int:
    if name.startswith("["):
        return text.integer(name[1:], field, 0, 1)
    return text.integer(name, field, 0 if name.startswith("padding") else 1)
