"""RNN, LSTM and GRU against onnxruntime, with random weights and random choices among all their options."""

import numpy as np
import pytest
from onnx import defs, helper

from tmva_dnn.errors import FormatError, UnsupportedError
from tmva_dnn.formats.onnx.operators.recurrent import CELL_ACTIVATIONS
from tmva_dnn.graph.ops.functions import FUNCTIONS

from .making import assert_same, draw, exported, from_node, loaded, onnxruntime_outputs

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
STEPS, EVENTS, FEATURES = 4, 6, 3
_CALLED = ("X", "lengths", "h0", "c0")


class Layer:
    """A node with the steps first, and its arrays."""

    def __init__(self, kind, seed):
        self.kind, self.random = kind, np.random.default_rng(seed)
        self.attributes = self._attributes()
        both, hidden = 1 + (self.attributes["direction"] == "bidirectional"), self.attributes["hidden_size"]
        columns, state = GATES[kind] * hidden, (both, EVENTS, hidden)
        shapes = {"X": (STEPS, EVENTS, FEATURES), "W": (both, columns, FEATURES), "R": (both, columns, hidden)}
        shapes |= {"B": (both, 2 * columns), "lengths": (EVENTS,), "h0": state}
        shapes |= {"c0": state, "P": (both, 3 * hidden)} if kind == "LSTM" else {}
        self.inputs = [name if name in "XWR" or self._heads() else "" for name in shapes]
        self.arrays = {name: self._drawn(name, shapes[name]) for name in filter(None, self.inputs)}
        outputs = ["Y", "h", "c"][: 2 + (kind == "LSTM")]
        kept = self.random.integers(len(outputs))
        self.outputs = [name if name == outputs[kept] or self._heads() else "" for name in outputs]

    def model(self, **changes):
        """The model and its inputs."""
        arrays = {
            n: a.swapaxes(0, 1) if changes.get("layout") and n in ("X", "h0", "c0") else a
            for n, a in self.arrays.items()
        }
        node = helper.make_node(self.kind, self.inputs, self.outputs, **self.attributes | changes)
        inputs = {name: array for name, array in arrays.items() if name in _CALLED}
        return from_node(node, inputs, {name: arrays[name] for name in arrays.keys() - inputs.keys()}), inputs

    def _heads(self):
        return bool(self.random.integers(2))

    def _drawn(self, name, shape):
        if name == "lengths":
            return self.random.integers(0, STEPS + 1, shape, np.int32)
        return self.random.standard_normal(shape, np.float32) / (1 if name == "X" else 2 * shape[-1] ** 0.5)

    def _attributes(self):
        direction = str(self.random.choice(["forward", "reverse", "bidirectional"]))
        attributes = {"direction": direction, "hidden_size": int(self.random.choice([1, 5, 17]))}
        attributes["clip"] = 0.75 if self._heads() else None
        attributes |= {
            "GRU": {"linear_before_reset": int(self._heads())},
            "LSTM": {"input_forget": int(self._heads())},
        }.get(self.kind, {})
        if self._heads():
            count = ACTIVATIONS[self.kind] * (1 + (direction == "bidirectional"))
            names = attributes["activations"] = self.random.choice(list(CELL_ACTIVATIONS), count).tolist()
            for position, constant in enumerate(("alpha", "beta")):
                users = sum(len(FUNCTIONS[CELL_ACTIVATIONS[name]].constants) > position for name in names)
                attributes[f"activation_{constant}"] = self.random.uniform(0.1, 0.9, users).tolist() or None
        return attributes


@pytest.mark.parametrize("kind", GATES)
def test_options(kind, architecture, tmp_path):
    """onnxruntime has no layout=1, so that is held against its results with the steps first."""
    for seed in range(40):
        layer = Layer(kind, seed)
        expected = onnxruntime_outputs(*layer.model())
        model, inputs = layer.model(layout=seed % 2)
        if seed % 2:
            expected = [y.transpose(2, 0, 1, 3) if y.ndim == 4 else y.swapaxes(0, 1) for y in expected]
        imported = loaded(model, tmp_path, architecture)
        assert_same(imported.run(inputs), expected)
        if architecture == "numpy":
            assert_same(imported.run(inputs), onnxruntime_outputs(exported(imported, tmp_path), inputs))


def _plain(kind="RNN", **attributes):
    inputs, columns = {"X": draw(STEPS, EVENTS, FEATURES)}, 2 * GATES[kind]
    node = helper.make_node(kind, ["X", "W", "R"], ["Y"], **{"hidden_size": 2} | attributes)
    return from_node(node, inputs, {"W": draw(1, columns, FEATURES), "R": draw(1, columns, 2)}), inputs


@pytest.mark.parametrize("name", ["LeakyRelu", "Elu", "HardSigmoid", "ThresholdedRelu"])
def test_default_constants_are_those_of_the_operators(name, tmp_path):
    """So the specification has it."""
    model, inputs = _plain(activations=[name])
    schema = defs.get_schema(name)
    given = {f"activation_{key}": [value.default_value.f] for key, value in schema.attributes.items()}
    assert_same(loaded(model, tmp_path).run(inputs), onnxruntime_outputs(*_plain(activations=[name], **given)))


@pytest.mark.parametrize("kind", GATES)
def test_a_clip_of_zero_is_none(kind, tmp_path):
    model, inputs = _plain(kind, clip=0.0)
    assert_same(loaded(model, tmp_path).run(inputs), onnxruntime_outputs(*_plain(kind)))


@pytest.mark.parametrize(
    ("attributes", "error", "text"),
    [
        ({"activations": ["Mish"]}, UnsupportedError, "Mish"),
        ({"activation_alpha": [0.5]}, UnsupportedError, "activation_alpha"),
        ({"direction": "sideways"}, UnsupportedError, "sideways"),
        ({"linear_before_reset": 1}, UnsupportedError, "linear_before_reset"),
        ({"layout": 2}, UnsupportedError, "layout"),
        ({"activations": ["Tanh"] * 3}, FormatError, "activations"),
        ({"hidden_size": 3}, FormatError, "hidden_size"),
        ({"clip": -1.0}, FormatError, "clip"),
    ],
)
def test_refusals(attributes, error, text, tmp_path):
    with pytest.raises(error, match=rf"'Y' \(RNN\).*{text}"):
        loaded(_plain(**attributes)[0], tmp_path)
