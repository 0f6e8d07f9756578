"""Cases for recurrent layers and the other ops on padded sequences."""

import numpy as np

from tmva_dnn.graph import ops
from tmva_dnn.graph.ops.recurrent import DIRECTIONS

from .dense_cases import label
from .sketch import Case

CELLS = {
    "rnn": {"cell": "rnn"},
    "lstm": {"cell": "lstm"},
    "gru": {"cell": "gru"},
    "gru_linear": {"cell": "gru", "linear_before_reset": True},
}
GATE_FUNCTIONS = (
    *(ops.Activation(kind) for kind in ("relu", "tanh", "sigmoid", "softsign", "softplus")),
    *(ops.Activation(kind, 0.4) for kind in ("leaky_relu", "thresholded_relu", "elu")),
    *(ops.Activation(kind, 0.6, 0.3) for kind in ("affine", "scaled_tanh", "hard_sigmoid")),
)


def recurrent_case(cell, events, steps, features, hidden, flags="", note="", **options):
    """`flags`: "r" for ragged lengths, "i" for initial states, "f" for final states, "F" for only those."""
    op = ops.Recurrent(**CELLS[cell], hidden=hidden, **options)

    def draw(s):
        x, lengths = s.sequence(steps, features, ragged="r" in flags)
        states = [None, None]
        for position in range(op.states if "i" in flags else 0):
            states[position] = s.input((op.layers * op.directions, hidden), ("h0", "c0")[position])
        weights = [
            s.weight(f"{name}_{layer}", shape, shape[1] ** -0.5 if name.endswith("weight") else 0.5)
            for layer in range(op.layers)
            for name, shape in op.weights(layer, features).items()
        ]
        outputs = s.graph.add_all("recurrent", op, x, lengths, *states, *weights)
        return outputs if "f" in flags else outputs[1:] if "F" in flags else outputs[0]

    parts = (
        f"recurrent-{cell}-{label(events, steps, features, hidden)}-{op.layers}x{op.direction}",
        "" if op.sequence else "last",
        flags,
        note,
    )
    return Case("-".join(filter(None, parts)), draw, events)


def _grid_cases(cell):
    sizes = ((1, 1), (3, 2), (4, 7), (7, 5), (8, 13), (10, 1), (15, 4), (16, 6), (17, 25), (33, 3), (50, 9), (65, 14))
    for i, (hidden, events) in enumerate(sizes):
        flags = ("", "r", "if", "rif")[i % 4]
        yield recurrent_case(cell, events, 1 + i % 5, (1, 6, 17)[i % 3], hidden, flags, sequence=i % 3 > 0)
    for direction in DIRECTIONS:
        yield recurrent_case(cell, 6, 4, 5, 9, "rif", direction=direction, layers=2)
        yield recurrent_case(cell, 5, 3, 3, 18, "r", direction=direction, sequence=False)
    yield recurrent_case(cell, 4, 3, 4, 6, direction="bidirectional", layers=3, sequence=False)
    yield recurrent_case(cell, 5, 4, 4, 6, "rF", layers=2)
    yield recurrent_case(cell, 3, 70, 3, 12, "r", layers=2, sequence=False)
    yield recurrent_case(cell, 150, 3, 4, 20, "r")
    yield recurrent_case(cell, 40, 4, 40, 128, sequence=False)
    yield recurrent_case(cell, 5, 3, 70, 300, "rif")
    yield recurrent_case(cell, 1, 3, 300, 290, layers=2, sequence=False)
    yield recurrent_case(cell, 3, 4, 20, 270, "r", direction="bidirectional")
    yield recurrent_case(cell, 6, 4, 5, 17, "rif", "clip", clip=0.7)


def _option_cases():
    for function in GATE_FUNCTIONS:
        yield recurrent_case("rnn", 5, 3, 4, 7, "r", function.kind, activations=(function,))
    for i, cell in enumerate(("lstm", "gru", "gru_linear") * 2):
        count = 6 if cell == "lstm" else 4
        functions = tuple(GATE_FUNCTIONS[(5 * i + 2 * j + 1) % len(GATE_FUNCTIONS)] for j in range(count))
        yield recurrent_case(cell, 5, 3, 4, 9, "rif", f"mixed{i}", direction="bidirectional", activations=functions)
    yield recurrent_case("lstm", 7, 4, 5, 17, "rif", "peepholes", peepholes=True, direction="bidirectional", layers=2)
    yield recurrent_case("lstm", 7, 4, 5, 17, "rif", "coupled", coupled=True)
    yield recurrent_case("lstm", 4, 3, 9, 270, "f", "everything", coupled=True, peepholes=True, clip=1.5)


def _padded_case(name, op, features, *, ragged=True, change=None, trains=True):
    def draw(s):
        x, lengths = s.sequence(6, features, ragged=ragged)
        if change:
            s.values[x] = change(s.values[x])
        return s.add(op, x, lengths)

    return Case(f"{name}-{features}{'-r' * ragged}", draw, 9, trains)


def _padded_cases():
    for features in (1, 17):
        yield _padded_case("mask", ops.Mask(), features)
    for kind in ("sum", "mean", "max"):
        for features, ragged in ((1, True), (16, False), (35, True)):
            yield _padded_case(f"sequencepool-{kind}", ops.SequencePool(kind), features, ragged=ragged)
    largest = ops.SequencePool("max")
    yield _padded_case("sequencepool-max-ties", largest, 9, change=lambda x: np.round(x) - 5)
    yield _padded_case("sequencepool-max-nan", largest, 9, change=lambda x: np.where(x > 1, np.nan, x), trains=False)


CASES = [*(case for cell in CELLS for case in _grid_cases(cell)), *_option_cases(), *_padded_cases()]
