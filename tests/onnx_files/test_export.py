"""Exported networks pass ONNX's checker, give our values in onnxruntime, and load again."""

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.errors import UnsupportedError
from tmva_dnn.graph import EVENTS, Graph, Window, ops
from tmva_dnn.graph.ops.functions import FUNCTIONS
from tmva_dnn.labels import Labels, Steps, Variable
from tmva_dnn.model import Model

from ..contract.networks import ARCHETYPES
from . import public
from .making import assert_same, draw, exported, from_text, loaded, onnxruntime_outputs, op_names


def network(layers, shape, task="regression", **options):
    """No bias is zero, and no variance one."""
    net, random = td.Network(layers, shape, task, architecture="numpy", **options), np.random.default_rng(0)
    net.set_weights({name: w + random.random(w.shape) / 8 for name, w in net.get_weights().items()})
    return net


def check(model, inputs, folder, tolerance=1e-5, **options):
    """Returns the model that the export loads as."""
    path = exported(model, folder, **options)
    again, graph = td.load(path, "numpy"), model.graph(options.get("lengths"))
    for events in (slice(None), slice(1, 2)):
        given = {name: array[events].astype(graph.types[name].dtype) for name, array in inputs.items()}
        expected = model.run(given)
        assert_same(expected, onnxruntime_outputs(path, given), tolerance)
        assert_same(again.run(given), expected.values(), tolerance)
    return again


def padded(steps, features):
    x, lengths = draw(steps + 1, steps, features), np.arange(steps + 1)[::-1]
    x[np.arange(steps) >= lengths[:, None]] = np.nan
    return {"x": x, "lengths": lengths}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("study", ARCHETYPES, ids=str)
def test_networks(study, dtype, tmp_path):
    events = study.events(9)
    inputs = events["x"] if isinstance(study.shape, dict) else {"x": events["x"]}
    net = network(study.layers, study.shape, study.task, dtype=dtype)
    inputs |= dict.fromkeys(set(net.graph(study.ragged).inputs) - inputs.keys(), events["lengths"])
    check(net, inputs, tmp_path, 3e-5, lengths=study.ragged)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", FUNCTIONS)
def test_activations(kind, dtype, tmp_path):
    graph, constants = Graph(), (0.75, 1.25)[: len(FUNCTIONS[kind].constants)]
    graph.outputs = [graph.add("y", ops.Activation(kind, *constants), graph.input("x", (EVENTS, 40), dtype))]
    check(Model(graph, "numpy"), {"x": 3 * draw(3, 40)}, tmp_path)


_LEAKY, _HARD = ops.Activation("leaky_relu", 0.25), ops.Activation("hard_sigmoid", 0.3, 0.4)
_RECURRENT = {
    "stack": td.LSTM(4, 3, "bidirectional", True),
    "summed": td.GRU(4, 2, "bidirectional_sum"),
    "reverse": td.RNN(4, 2, "reverse", True),
    "peepholes": td.LSTM(4, peepholes=True, clip=0.5),
    "coupled": td.LSTM(4, 1, "bidirectional", coupled=True),
    "reset_first": td.GRU(4, linear_before_reset=False, clip=0.5),
    "constants": td.LSTM(4, activations=(_HARD, "tanh", _LEAKY)),
    "two_sided": td.RNN(4, 1, "bidirectional", activations=("relu", _LEAKY)),
    "foreign": td.RNN(4, 2, "bidirectional", True, activation="gauss"),
    "foreign_gate": td.GRU(4, activations=("sigmoid", "selu")),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("lengths", [False, True])
@pytest.mark.parametrize("name", _RECURRENT)
def test_recurrent(name, lengths, dtype, tmp_path):
    net = network([_RECURRENT[name]], (3, 2), dtype=dtype)
    check(net, padded(3, 2) if lengths else {"x": draw(4, 3, 2)}, tmp_path, lengths=lengths)


@pytest.mark.parametrize("layer", [td.RNN, td.LSTM, td.GRU])
@pytest.mark.parametrize("kind", ["affine", "elu", "relu", "scaled_tanh", "softplus", "softsign", "thresholded_relu"])
def test_cell_activations(layer, kind, tmp_path):
    activation = ops.Activation(kind, *(0.25, 0.75)[: len(FUNCTIONS[kind].constants)])
    activations = {td.RNN: [activation], td.LSTM: [activation] * 3, td.GRU: [activation] * 2}[layer]
    check(network([layer(4, activations=activations)], (3, 2)), {"x": draw(4, 3, 2)}, tmp_path, 1e-4)


@pytest.mark.parametrize(
    "layer", [td.RNN(3), td.LSTM(3), td.GRU(3), td.SequencePool("max")], ids=["rnn", "lstm", "gru", "max"]
)
def test_only_empty_events(layer, tmp_path):
    check(network([layer], (3, 2)), {"x": draw(2, 3, 2), "lengths": np.zeros(2)}, tmp_path, lengths=True)


def test_float64_keeps_its_precision(tmp_path):
    net = network([td.LSTM(5), td.Dense(4, "tanh"), td.Dense(2)], (3, 2), dtype="float64")
    check(net, padded(3, 2), tmp_path, 1e-13, lengths=True)


@pytest.mark.parametrize("kind", ["max", "average"])
def test_windows(kind, tmp_path):
    random = np.random.default_rng(1)
    for _ in range(40):
        kernel, stride, dilation = random.integers(1, 4, 3).tolist()
        padding = random.integers(0, (kernel - 1) * dilation + 1, 2).tolist()
        window = Window(kernel, stride, dilation, *padding, ceil=bool(random.integers(2)))
        graph, op = Graph(), ops.Pool(kind, (window, window), bool(random.integers(2)))
        graph.outputs = [graph.add("y", op, graph.input("x", (EVENTS, 2, 7, 8)))]
        check(Model(graph, "numpy"), {"x": draw(2, 2, 7, 8) - 1}, tmp_path)


_TRANSFORMS = {
    "standardize": [td.Standardize()],
    "normalize": [td.Normalize()],
    "decorrelate": [td.Decorrelate()],
    "pca": [td.PCA()],
    "uniformize": [td.Uniformize(columns=[0, 2])],
    "chain": [td.Gaussianize(), td.Decorrelate(), td.Gaussianize()],
}


@pytest.mark.parametrize("shape", [(3,), (4, 3), (3, 2, 2)], ids=str)
@pytest.mark.parametrize("name", _TRANSFORMS)
def test_transforms(name, shape, tmp_path):
    """The events hold a sentinel, ties, the fitted values themselves, and values beyond them."""
    x = np.where(draw(60, *shape, seed=1) > 1, -99, np.round(draw(60, *shape), 1))
    chain = {"transforms": _TRANSFORMS[name], "target_transforms": _TRANSFORMS[name]}
    net = network([td.Flatten(), td.Dense(3, "tanh")], shape, **chain)
    net.fit(x, draw(60, 3), epochs=1, validation=None, progress=False)
    check(net, {"x": np.concatenate([x, 3 * x])}, tmp_path, 1e-4)


def test_tables_at_their_edges(tmp_path):
    graph = Graph()
    tables = np.array([[[0, 0, 1, 1, 2]], [[1, 2, 3, 5, 6]]], np.float32)
    names = [graph.input("x", (EVENTS, 1)), *(graph.array("table", table) for table in tables)]
    graph.outputs = [graph.add("y", ops.Interpolate(), *names)]
    x = np.array([[-np.inf, -1, 0, 0.5, 1, 1.5, 2, 1e30, np.inf, np.nan]], np.float32).T
    (y,) = onnxruntime_outputs(exported(Model(graph, "numpy"), tmp_path), {"x": x})
    np.testing.assert_array_equal(y.ravel(), [1, 1, 2, 2.5, 5, 5.5, 6, 6, 6, np.nan])


def test_round_trip_keeps_the_ops_and_labels(tmp_path):
    net = network([td.LSTM(5, 2), td.Dense(4, "gelu"), td.BatchNorm(), td.Dense(1)], (3, 2), "binary")
    variables = (Variable('pt <"é', "log(pt)"), Variable("eta", "eta"))
    net.labels = Labels(variables, classes=("b", "s"), collections={"x": Steps(3, "-pt")})
    again = check(net, {"x": draw(4, 3, 2)}, tmp_path)
    assert op_names(again) == ["Recurrent", "Dense", "Activation", "BatchNorm", "Dense", "Activation"]
    assert again.labels == net.labels


@pytest.mark.parametrize("name", [name for name in public.NAMES if name not in public.RANDOM])
def test_public_files(name, tmp_path):
    case = public.case(name)
    outputs = onnxruntime_outputs(exported(td.load(case.path, "numpy"), tmp_path), case.inputs)
    case.check(dict(zip(case.outputs, outputs, strict=True)))


def test_outputs_that_no_node_makes(tmp_path):
    text = "(float[n, 2] x) => (float[n, 2] x, float[n, 2] a, float[n, 2] b, float[2] c) {a = Relu(x) b = Identity(a)}"
    model, inputs = loaded(from_text(text, c=draw(2)), tmp_path), {"x": draw(3, 2)}
    assert_same(model.run(inputs), onnxruntime_outputs(exported(model, tmp_path), inputs))


def test_random_numbers(tmp_path):
    text = "(float[n] x) => (float[n] a, float[n] b) {a = RandomNormalLike<mean=1.0, scale=3.0, seed=1.0>(x)"
    model = loaded(from_text(text + " b = RandomUniformLike<low=2.0, high=4.0, seed=2.0>(x)}"), tmp_path)
    a, b = onnxruntime_outputs(exported(model, tmp_path), {"x": draw(10_000)})
    assert [a.mean(), a.std(), b.min(), b.max()] == pytest.approx([1, 3, 2, 4], abs=0.1)


def test_int8_is_refused_and_the_former_file_stays(tmp_path):
    net = network([td.LSTM(3, name="tracks"), td.Dense(1)], (4, 2))
    path = exported(net, tmp_path)
    former = path.read_bytes()
    with pytest.raises(UnsupportedError, match=r"exported.onnx: tracks \(Int8Recurrent\)"):
        net.quantize(draw(20, 4, 2)).to_onnx(path)
    assert path.read_bytes() == former
