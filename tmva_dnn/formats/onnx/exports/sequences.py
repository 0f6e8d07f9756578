"""Padded sequences and recurrent layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....errors import UnsupportedError
from ....graph import Dim, Size, ops
from ..draft import Draft, Operand, Value, exports, integers
from ..operators.recurrent import CELL_ACTIVATIONS, GATE_PLACES, PEEPHOLE_PLACES
from .cells import unrolled

_NAMES = {kind: name for name, kind in CELL_ACTIVATIONS.items()}


def _real_steps(d: Draft, steps: Dim, lengths: Value) -> str:
    """A boolean [events, steps, 1]."""
    return d.add("Less", d.unsqueeze(d.numbers(steps), 1), d.unsqueeze(d.cast(lengths, "int64"), 1, 2))


def _has_steps(d: Draft, lengths: Value, *axes: int) -> str:
    return d.unsqueeze(d.add("Greater", lengths, np.zeros((), np.int32)), *axes)


def masked(d: Draft, x: Value, lengths: Value | None = None, filling: float = 0) -> str:
    return d.add("Where", _real_steps(d, x.shape[1], lengths), x, np.array(filling, x.dtype)) if lengths else x.name


@exports(ops.Mask)
def mask(d: Draft, op: ops.Mask, x: Value, lengths: Value) -> str:
    return masked(d, x, lengths)


@exports(ops.SequencePool)
def sequence_pool(d: Draft, op: ops.SequencePool, x: Value, lengths: Value | None = None) -> str:
    kind = "Sum" if lengths and op.kind == "mean" else op.kind.title()
    y = d.add(f"Reduce{kind}", masked(d, x, lengths, -np.inf if op.kind == "max" else 0), integers(1), keepdims=0)
    if not lengths or op.kind == "sum":
        return y
    if op.kind == "max":
        return d.add("Where", _has_steps(d, lengths, 1), y, np.zeros((), x.dtype))
    return d.add("Div", y, d.unsqueeze(d.add("Max", d.cast(lengths, x.dtype), np.ones((), x.dtype)), 1))


@exports(ops.Recurrent)
def recurrent(
    d: Draft, op: ops.Recurrent, x: Value, lengths: Value | None, h0: Value | None, c0: Value | None, *weights: Value
) -> list[str]:
    """One node for each layer, with the steps first, as onnxruntime takes no other layout.

    A layer whose activations ONNX's operators lack, or that is in float64, is written out step by step.
    """
    (events, steps, _), each = x.shape, len(weights) // op.layers
    foreign = sorted({activation.kind for activation in op.activations} - _NAMES.keys())
    if foreign and isinstance(steps, Size):
        raise UnsupportedError(f"a recurrent layer with the activation {foreign[0]} needs a fixed number of steps")
    stepwise = isinstance(steps, int) and (foreign or x.dtype != "float32")
    real = d.transpose(_real_steps(d, steps, lengths), 1, 0, 2) if lengths and stepwise else None
    y, finals = d.transpose(x, 1, 0, 2), []
    for layer in range(op.layers):
        own = weights[layer * each : (layer + 1) * each]
        initial = [state and _layer_state(d, op, state, layer) for state in (h0, c0)[: op.states]]
        if stepwise:
            y, *final = unrolled(d, op, Value(y, x.tensor.shaped(steps, events)), real, initial, own)
        else:
            y, *final = _node(d, op, y, lengths, initial, own)
        finals.append(final)
        y = _merged(d, op, y, (steps, events))
    last = d.transpose(y, 1, 0, 2) if op.sequence else _merged(d, op, finals[-1][0], (events,))
    joined = (d.add("Concat", *parts, axis=0) if op.layers > 1 else parts[0] for parts in zip(*finals, strict=True))
    return [last, *(d.transpose(state, 1, 0, 2) for state in joined)]


def _layer_state(d: Draft, op: ops.Recurrent, state: Value, layer: int) -> str:
    slots = (integers(slot * op.directions) for slot in (layer, layer + 1))
    return d.add("Slice", d.transpose(state, 1, 0, 2), *slots, integers(0))


def _merged(d: Draft, op: ops.Recurrent, y: str, leading: tuple[Dim, ...]) -> str:
    """From [..., directions, events, hidden] to [..., events, width]."""
    axis = len(leading) - 1
    if op.directions == 1:
        return d.add("Squeeze", y, integers(axis))
    if op.direction == "bidirectional_sum":
        return d.add("ReduceSum", y, integers(axis), keepdims=0)
    return d.reshape(d.transpose(y, *range(axis), axis + 1, axis, axis + 2), (*leading, op.width), leading)


def _node(
    d: Draft, op: ops.Recurrent, x: str, lengths: Value | None, initial: Sequence[str | None], weights: Sequence[Value]
) -> list[str]:
    """Y and the final states. onnxruntime ends an event without steps in zeros, and we in its initial state."""
    columns = (np.argsort(GATE_PLACES[op.cell])[:, None] * op.hidden + np.arange(op.hidden)).ravel()
    matrices = [d.transpose(d.add("Gather", matrix, columns, axis=2), 0, 2, 1) for matrix in weights[:2]]
    inputs: list[Operand] = [x, *matrices, _bias(d, op, weights[2], columns), lengths, *initial]
    if op.peepholes:
        ordered = d.add("Gather", weights[3], np.argsort(PEEPHOLE_PLACES), axis=1)
        inputs.append(d.reshape(ordered, (op.directions, 3 * op.hidden)))
    y, *final = d.add_all(op.cell.upper(), 1 + op.states, *inputs, **_attributes(op))
    for position, start in enumerate(initial):
        if lengths and start:
            final[position] = d.add("Where", _has_steps(d, lengths, 1), final[position], start)
    return [y, *final]


def _bias(d: Draft, op: ops.Recurrent, bias: Value, columns: Any) -> str:
    """Ours goes with the input product. That of the recurrent product is zero, but for b' of a GRU."""
    count = len(columns)
    inner = np.arange(count) >= count - op.hidden * op.linear_before_reset
    sources = np.concatenate([columns, np.where(inner, columns + op.hidden, 0)])
    return d.add("Mul", d.add("Gather", bias, sources, axis=1), np.append(np.ones(count), inner).astype(bias.dtype))


def _attributes(op: ops.Recurrent) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "hidden_size": op.hidden,
        "direction": op.direction.removesuffix("_sum"),
        "clip": op.clip,
        "linear_before_reset": int(op.linear_before_reset) or None,
        "input_forget": int(op.coupled) or None,
    }
    if op.activations != ops.Recurrent(op.cell, op.hidden, direction=op.direction).activations:
        attributes["activations"] = [_NAMES[activation.kind] for activation in op.activations]
    for name in ("alpha", "beta"):
        values = [getattr(activation, name) for activation in op.activations]
        attributes[f"activation_{name}"] = [value for value in values if value is not None] or None
    return attributes
