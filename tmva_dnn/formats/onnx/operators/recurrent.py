"""RNN, LSTM and GRU."""

from collections.abc import Sequence
from dataclasses import replace

from onnx import AttributeProto

from ....errors import FormatError, ShapeError, UnsupportedError
from ....graph import ops
from ..builder import Builder, fixed
from ..nodes import Node, operator
from ..views import View

GATE_PLACES = {"rnn": (0,), "lstm": (0, 2, 3, 1), "gru": (1, 0, 2)}
"""Where ONNX, whose orders are i, o, f, g and z, r, n, has each of our gates."""
PEEPHOLE_PLACES = (0, 2, 1)
CELL_ACTIVATIONS = {
    "Affine": "affine",
    "Elu": "elu",
    "HardSigmoid": "hard_sigmoid",
    "LeakyRelu": "leaky_relu",
    "Relu": "relu",
    "ScaledTanh": "scaled_tanh",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Softsign": "softsign",
    "Tanh": "tanh",
    "ThresholdedRelu": "thresholded_relu",
}


@operator("RNN", "LSTM", "GRU")
def recurrent(b: Builder, node: Node, x: View, weight: View, hidden_weight: View, *optional: View | None) -> list[View]:
    bias, lengths, h0, c0, peepholes = (*optional, *[None] * 5)[:5]
    if (x.rank, weight.rank, hidden_weight.rank) != (3, 3, 3):
        raise ShapeError(f"X, W and R need three axes each, not {x.shape}, {weight.shape} and {hidden_weight.shape}")
    op = _op(node, fixed(hidden_weight.shape[2]), peepholes is not None)
    order = (0, 1, 2) if node.flag("layout") else (1, 0, 2)
    x = b.transpose(x, *order)
    initial = [None if state is None or state.name in b.zeros else b.transpose(state, *order) for state in (h0, c0)]
    lengths = lengths and _lengths(b, lengths, x)
    weights = [_gates(b, b.transpose(array, 0, 2, 1), GATE_PLACES[op.cell]) for array in (weight, hidden_weight)]
    weights.append(_bias(b, op, bias or b.filled(0, (op.directions, 2 * op.gates * op.hidden), x.dtype)))
    if peepholes:
        weights.append(b.reshape(_gates(b, peepholes, PEEPHOLE_PLACES), op.directions, 3, op.hidden))
    operands = [b.plain(view) if view else None for view in (x, lengths, *initial, *weights)]
    y, *final = map(b.view, b.emit(op, *operands))
    for position, state in enumerate(final):
        if lengths and initial[position]:
            # As in onnxruntime, an event without steps ends in zeros. The specification does not say.
            final[position] = b.where(b.reshape(b.compare("equal", lengths, 0), x.shape[0], 1, 1), 0, state)
    y = b.reshape(y, *x.shape[:2], op.directions, op.hidden)
    return [y if node.flag("layout") else b.transpose(y, 1, 2, 0, 3), *(b.transpose(state, *order) for state in final)]


def _op(node: Node, hidden: int, peepholes: bool) -> ops.Recurrent:
    """A clip of 0 means no clipping."""
    if node.integer("hidden_size", hidden) != hidden:
        raise ShapeError(f"hidden_size is {node.integer('hidden_size')}, but R is for {hidden}")
    cell, direction = node.kind.lower(), node.choice("direction", "forward", "reverse", "bidirectional")
    usual = ops.Recurrent(cell, hidden, direction=direction).activations
    clip = node.number("clip", 0)
    return ops.Recurrent(
        cell,
        hidden,
        direction=direction,
        linear_before_reset=cell == "gru" and node.flag("linear_before_reset"),
        activations=_activations(node, usual),
        clip=None if clip in (0, float("inf")) else clip,
        peepholes=peepholes,
        coupled=cell == "lstm" and node.flag("input_forget"),
    )


def _activations(node: Node, usual: Sequence[ops.Activation]) -> tuple[ops.Activation, ...]:
    """Each activation takes as many of the alphas and betas as it has use for.

    An RNN may list two activations for its one direction, as the attribute's default does.
    """
    kinds = {name.lower(): kind for name, kind in CELL_ACTIVATIONS.items()}
    names = [name.decode(errors="replace") for name in node.attribute("activations", (), AttributeProto.STRINGS)]
    for name in names:
        if name.lower() not in kinds:
            raise UnsupportedError(f"the activation {name!r} is not one of {', '.join(CELL_ACTIVATIONS)}")
    chosen = [ops.Activation(kinds[name.lower()]) for name in names] or list(usual)
    if len(chosen) != len(usual) and (node.kind != "RNN" or len(chosen) != 2):
        raise FormatError(f"it needs {len(usual)} activations, not {len(chosen)}")
    for constant in ("alpha", "beta"):
        values = node.attribute(f"activation_{constant}", [], AttributeProto.FLOATS)
        users = [place for place, activation in enumerate(chosen) if getattr(activation, constant) is not None]
        if any(values[len(users) :]):
            raise UnsupportedError(f"activation_{constant} has {len(values)} values for {len(users)} that use one")
        for place, value in zip(users, values, strict=False):
            chosen[place] = replace(chosen[place], **{constant: value})
    return tuple(chosen[: len(usual)])


def _lengths(b: Builder, lengths: View, x: View) -> View | None:
    """None if every event has all its steps."""
    constant = b.known(lengths)
    if constant is not None and lengths.shape == x.shape[:1] and all(length == x.shape[1] for length in constant):
        return None
    return b.cast(lengths, "int32")


def _gates(b: Builder, array: View, places: Sequence[int]) -> View:
    """Reorder the equal blocks of the last axis."""
    axis, size = array.rank - 1, b.divided(array.shape[-1], len(places))
    if array.name in b.graph.arrays:
        return b.view(b.rearranged(array, tuple(places)))
    return b.concat([b.slice(array, axis, place * size, size) for place in places], axis)


def _bias(b: Builder, op: ops.Recurrent, bias: View) -> View:
    """ONNX has one bias for the input product and one for the recurrent product."""
    columns = op.gates * op.hidden
    if bias.shape != (op.directions, 2 * columns):
        raise ShapeError(f"B must have the shape {(op.directions, 2 * columns)}, not {bias.shape}")
    both = _gates(b, b.reshape(bias, op.directions, 2, columns), GATE_PLACES[op.cell])
    total = b.reshape(b.reduce("sum", both, [1]), op.directions, columns)
    if not op.linear_before_reset:
        return total
    apart = b.reshape(b.slice(both, 2, 2 * op.hidden, op.hidden), op.directions, 2 * op.hidden)
    return b.concat([b.slice(total, 1, 0, 2 * op.hidden), apart], 1)
