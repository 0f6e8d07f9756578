"""Recurrent layers: a grid of layers, directions and steps, with a cell plugged in."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...errors import OptionError, ShapeError, one_of, whole, within
from ...records import Array
from ..sizes import Dim, known
from ..tensor import Tensor, expect
from .activation import Activation
from .base import Arrays, Call, Op, Operands
from .cells import Cell, CellWeights, Gru, LinearGru, Lstm, State, Vanilla
from .sequence import check_sequence, real_steps

DIRECTIONS = ("forward", "reverse", "bidirectional", "bidirectional_sum")
_GATES = {"rnn": 1, "lstm": 4, "gru": 3}
_ACTIVATIONS = {"rnn": ("tanh",), "lstm": ("sigmoid", "tanh", "tanh"), "gru": ("sigmoid", "tanh")}


class _Real:
    """Which steps of which events are not padding."""

    def __init__(self, x: Array, lengths: Array | None) -> None:
        self.mask = None if lengths is None else real_steps(x, lengths)

    def only(self, values: Array, t: int | slice = slice(None)) -> Any:
        """The values of step t, or of all steps, with zeros on padding."""
        return values if self.mask is None else np.where(self.mask[:, t], values, 0)

    def advance(self, state: State, new: State, t: int) -> None:
        """Replace the state of the events whose step t is real."""
        for part, value in zip(state, new, strict=True):
            np.copyto(part, value, where=True if self.mask is None else self.mask[:, t])


@dataclass(frozen=True)
class Recurrent(Op):
    """A stack of recurrent layers. With a = x W + b and the activations F, G and H:

    rnn:   h' = F(a + h R)
    lstm:  i, f, o = F(a + h R + peephole c), g = G(a + h R), c' = f c + i g, h' = o H(c'); o's peephole sees c'.
           The gate order is i, f, g, o. With `coupled`, f = 1 - i.
    gru:   r, z = F(a + h R), n = G(a + (r h) R), h' = z h + (1 - z) n. The gate order is r, z, n.
           With `linear_before_reset`, n = G(a + r (h R + b')), and b' is a fourth block of the bias.

    `clip` bounds the arguments of F and G. `activations` lists F, G, H for each direction in turn.

    Inputs: x [events, steps, features]; optional lengths, h0 and c0; then for each layer the arrays of `weights`.
    Outputs: y, the final h and, for an LSTM, the final c. States are [events, layers * directions, hidden]. y is
    [events, steps, width], zero on padding, or without `sequence` the last layer's final states [events, width].
    Directions are merged after every layer. The reverse direction starts at an event's last real step, and an event
    without steps keeps its initial state.
    """

    outputs_optional: ClassVar[bool] = True
    cell: str
    hidden: int
    layers: int = 1
    direction: str = "forward"
    sequence: bool = True
    linear_before_reset: bool = False
    activations: tuple[Activation, ...] = ()
    clip: float | None = None
    peepholes: bool = False
    coupled: bool = False

    def __post_init__(self) -> None:
        self._set(cell=one_of("cell", self.cell, _GATES), direction=one_of("direction", self.direction, DIRECTIONS))
        self._set(hidden=whole("hidden", self.hidden), layers=whole("layers", self.layers))
        if self.clip is not None:
            self._set(clip=within("clip", self.clip, above=True))
        for option, cell in (("linear_before_reset", "gru"), ("peepholes", "lstm"), ("coupled", "lstm")):
            if getattr(self, option) and self.cell != cell:
                raise OptionError(f"{option} is an option of the {cell} cell, not of {self.cell}")
        count = len(_ACTIVATIONS[self.cell])
        given = tuple(
            a if isinstance(a, Activation) else Activation(a) for a in self.activations or _ACTIVATIONS[self.cell]
        )
        if len(given) not in (count, count * self.directions):
            raise OptionError(f"activations: a {self.cell} cell takes {count} for each direction, not {len(given)}")
        self._set(activations=given * (count * self.directions // len(given)))

    @property
    def gates(self) -> int:
        return _GATES[self.cell]

    @property
    def states(self) -> int:
        return 2 if self.cell == "lstm" else 1

    @property
    def directions(self) -> int:
        return 2 if self.direction.startswith("bidirectional") else 1

    @property
    def width(self) -> int:
        return self.hidden * (2 if self.direction == "bidirectional" else 1)

    @property
    def plain(self) -> bool:
        """Whether the cell has its usual activations and none of ONNX's extras."""
        usual = tuple(a.kind for a in self.activations) == _ACTIVATIONS[self.cell] * self.directions
        return usual and self.clip is None and not self.peepholes and not self.coupled

    def weights(self, layer: int, features: int) -> dict[str, tuple[int, ...]]:
        """The names and shapes of one layer's inputs, in order."""
        both, columns = self.directions, self.gates * self.hidden
        shapes = {
            "input_weight": (both, self.width if layer else features, columns),
            "recurrent_weight": (both, self.hidden, columns),
            "bias": (both, columns + self.linear_before_reset * self.hidden),
        }
        return {**shapes, "peepholes": (both, 3, self.hidden)} if self.peepholes else shapes

    def infer(
        self, x: Tensor, lengths: Tensor | None, h0: Tensor | None, c0: Tensor | None, *weights: Tensor
    ) -> tuple[Tensor, ...]:
        check_sequence(x, lengths)
        state = x.shaped(x.shape[0], self.layers * self.directions, self.hidden)
        if c0 is not None and self.states == 1:
            raise ShapeError(f"c0: a {self.cell} cell has no cell state")
        expect("h0", h0, state)
        expect("c0", c0, state)
        self.check_weights(x, weights)
        steps: tuple[Dim, ...] = x.shape[1:2] if self.sequence else ()
        return x.shaped(x.shape[0], *steps, self.width), *[state] * self.states

    def check_weights(self, x: Tensor, weights: Sequence[Tensor]) -> None:
        each = len(self.weights(0, 0))
        if len(weights) != each * self.layers:
            raise ShapeError(f"weights: {self.layers} layers need {each * self.layers} arrays, not {len(weights)}")
        for layer in range(self.layers):
            for i, (name, shape) in enumerate(self.weights(layer, known(x.shape[2])).items()):
                expect(f"{name} of layer {layer}", weights[layer * each + i], x.shaped(*shape))

    def workspace(self, x: Tensor, *others: Tensor | None) -> dict[str, Tensor]:
        grid = (x.shape[0], x.shape[1], self.layers * self.directions)
        return {
            "gates": x.shaped(*grid, self.gates * self.hidden),
            "states": x.shaped(*grid, self.states, self.hidden),
            "between": x.shaped(x.shape[0], self.layers - 1, x.shape[1], self.width),
        }

    def forward(
        self,
        call: Call,
        x: Array,
        lengths: Array | None,
        h0: Array | None,
        c0: Array | None,
        *weights: Array,
        times: Callable[..., Any] | None = None,
    ) -> Arrays:
        """`times(layer, side, 0, x)` stands in for x W, and `times(layer, side, 1, h, columns)` for h R[:, columns]."""
        real = _Real(x, lengths)
        final = self._states(x, h0, c0)
        x = real.only(x)
        for layer in range(self.layers):
            if layer and call.training:
                call.workspace["between"][:, layer - 1] = x
            sides = np.zeros((self.directions, *x.shape[:2], self.hidden), x.dtype)
            for side in range(self.directions):
                slot, cell = layer * self.directions + side, self.cell_at(weights, layer, side)
                rows, cell.times = x.reshape(-1, x.shape[2]), times and functools.partial(times, layer, side, 1)
                inputs = times(layer, side, 0, rows) if times else rows @ cell.weights.input
                inputs = inputs.reshape(*x.shape[:2], self.gates * self.hidden)
                state = tuple(part[:, slot] for part in final)
                for t in self._order(side, x.shape[1]):
                    gates = inputs[:, t] + cell.weights.bias[: inputs.shape[2]]
                    new = cell.forward(gates, state)
                    if call.training:
                        call.workspace["gates"][:, t, slot] = gates
                        np.stack(state, 1, out=call.workspace["states"][:, t, slot])
                    sides[side, :, t] = real.only(new[0], t)
                    real.advance(state, new, t)
            x = self._merge(sides)
        return x if self.sequence else self._merge(np.moveaxis(final[0][:, -self.directions :], 1, 0)), *final

    def backward(
        self, call: Call, x: Array, lengths: Array | None, h0: Array | None, c0: Array | None, *weights: Array
    ) -> Arrays:
        real = _Real(x, lengths)
        dy, carried = call.gradients[0], self._states(x, *call.gradients[1:])
        if dy is not None and not self.sequence:
            carried[0][:, -self.directions :] += np.stack(self._unmerge(dy), 1)
        if dy is None or not self.sequence:
            dy = np.zeros((*x.shape[:2], self.width), x.dtype)
        dweights = [np.zeros_like(array) for array in weights]
        for layer in reversed(range(self.layers)):
            below = call.workspace["between"][:, layer - 1] if layer else real.only(x)
            dx = np.zeros_like(below)
            for side, dside in enumerate(self._unmerge(dy)):
                slot, cell = layer * self.directions + side, self.cell_at(weights, layer, side)
                grads = self.cell_at(dweights, layer, side).weights
                dgates = np.empty((*x.shape[:2], self.gates * self.hidden), x.dtype)
                dstate = tuple(part[:, slot] for part in carried)
                for t in reversed(self._order(side, x.shape[1])):
                    arriving = tuple(real.only(d, t) for d in (dstate[0] + dside[:, t], *dstate[1:]))
                    state = tuple(np.moveaxis(call.workspace["states"][:, t, slot], 1, 0))
                    dgates[:, t], before = cell.backward(call.workspace["gates"][:, t, slot], state, arriving, grads)
                    real.advance(dstate, before, t)
                flat = dgates.reshape(-1, dgates.shape[2])
                grads.input += below.reshape(-1, below.shape[2]).T @ flat
                grads.bias[: flat.shape[1]] += flat.sum(0)
                if layer or call.wanted[0]:
                    dx += (flat @ cell.weights.input.T).reshape(dx.shape)
            dy = dx
        return dy, None, carried[0], carried[-1], *dweights

    def differentiable(self, position: int) -> bool:
        return position != 1

    def work(self, inputs: Operands, outputs: Operands, events: int) -> int:
        assert inputs[0]
        count, steps, _ = inputs[0].sized(events)
        gate_maths = 32 * self.gates * self.hidden * self.layers * self.directions
        return count * steps * (sum(weight.count(1) for weight in inputs[4:] if weight) + gate_maths)

    def cell_at(self, weights: Sequence[Array], layer: int, side: int) -> Cell:
        each, count = len(weights) // self.layers, len(self.activations) // self.directions
        own = CellWeights(*(array[side] for array in weights[layer * each : (layer + 1) * each]))
        kind = {"rnn": Vanilla, "lstm": Lstm, "gru": LinearGru if self.linear_before_reset else Gru}[self.cell]
        return kind(own, self.activations[side * count : (side + 1) * count], self.clip, self.coupled)

    def _states(self, x: Array, *given: Array | None) -> list[Array]:
        shape = (len(x), self.layers * self.directions, self.hidden)
        return [np.zeros(shape, x.dtype) if part is None else part.copy() for part in given[: self.states]]

    def _order(self, side: int, steps: int) -> range:
        return range(steps)[:: -1 if side or self.direction == "reverse" else 1]

    def _merge(self, sides: Array) -> Any:
        if len(sides) == 1:
            return sides[0]
        return np.concatenate(sides, -1) if self.direction == "bidirectional" else sides.sum(0)

    def _unmerge(self, dy: Array) -> list[Array]:
        return np.split(dy, 2, -1) if self.direction == "bidirectional" else [dy] * self.directions
