"""int8 recurrent layers: the op on every instruction set, and `quantize`."""

import pickle

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import metrics, simulated
from tmva_dnn.backends.cpu import instruction_sets
from tmva_dnn.errors import DataError, UnsupportedError
from tmva_dnn.graph import EVENTS, Graph, ops
from tmva_dnn.graph.quantization import coding, int8_arrays

from .conftest import need
from .contract.targets import CPU_TARGETS

GRIDS = [
    ops.Recurrent("lstm", 1),
    ops.Recurrent("lstm", 17, 2, "bidirectional"),
    ops.Recurrent("lstm", 100, sequence=False),
    ops.Recurrent("lstm", 15, direction="reverse", peepholes=True, coupled=True, clip=2),
    ops.Recurrent("lstm", 530, sequence=False),
    ops.Recurrent("gru", 33, 2, "bidirectional_sum", linear_before_reset=True),
    ops.Recurrent("gru", 66, 2),
]


@pytest.fixture(
    params=[(target, vnni) for target in CPU_TARGETS for vnni in (True, False)], ids=lambda p: f"{p[0]}-{p[1]}"
)
def byte_unit(request, monkeypatch):
    """Each instruction set, with VNNI and without."""
    need("cpu")
    target, vnni = request.param
    if vnni and not instruction_sets.has_vnni(target.instruction_set):
        pytest.skip("no VNNI")
    monkeypatch.setenv("TMVA_DNN_ISA", target.instruction_set)
    monkeypatch.setattr(instruction_sets, "has_vnni", lambda name: vnni)


def graph_of(op, shape, arrays):
    graph = Graph()
    x, lengths = graph.input("x", (EVENTS, *shape)), graph.input("lengths", (EVENTS,), "int32")
    graph.outputs = list(graph.add_all("grid", op, x, lengths, None, None, *(graph.array("w", a) for a in arrays)))
    return graph


@pytest.mark.parametrize("grid", GRIDS, ids=lambda grid: f"{grid.cell}{grid.hidden}")
def test_the_kernels_follow_the_definition_and_that_the_float_op(grid, byte_unit):
    random = np.random.default_rng(0)
    spread, centre = random.uniform(0.1, 50, 7), random.uniform(-100, 100, 7)
    x = (random.standard_normal((21, 4, 7)) * spread + centre).astype(np.float32)
    shapes = [shape for layer in range(grid.layers) for shape in grid.weights(layer, 7).values()]
    weights = [(random.standard_normal(shape) / np.sqrt(shape[1])).astype(np.float32) for shape in shapes]
    weights[0] /= spread[:, None]
    weights[2][:, : weights[0].shape[2]] -= centre @ weights[0]
    arrays = int8_arrays(grid, weights, coding(x.min((0, 1)), x.max((0, 1))))
    lengths = random.integers(0, 5, len(x))
    x[np.arange(4) >= lengths[:, None]] = np.nan
    inputs, graph = {"x": x, "lengths": lengths}, graph_of(ops.Int8Recurrent(grid), (4, 7), arrays)
    exact = td.Model(graph_of(grid, (4, 7), weights), "numpy").run(inputs)
    defined = td.Model(graph, "numpy").run(inputs)
    for threads, rows in ((1, slice(None)), (3, slice(None)), (2, slice(2, 3))):
        model = td.Model(graph, "cpu", threads)
        assert model.explain().steps[0].implementation.startswith("int8 grid")
        for name, y in model.run({key: values[rows] for key, values in inputs.items()}).items():
            # Where rounding moves a state across the border between two codes, the event differs a little.
            assert np.median(np.abs(y - defined[name][rows])) < 1e-5
            np.testing.assert_allclose(y, defined[name][rows], atol=5e-3)
            np.testing.assert_allclose(y, exact[name][rows], atol=0.05)


@pytest.mark.parametrize("features", [2, 5, 2100])
def test_sums_are_exact_at_the_extremes(features, byte_unit):
    """Two products of 255 and -128 overflow 16 bits. These sums cancel but for one unit, which float32 would lose."""
    weight = np.array([-128] * features + [1] + [127] * features + [1] * features, np.int8).reshape(1, -1, 1)
    x = np.array([255] * features + [1] + [255] * 2 * features, np.float32)
    unit = np.stack([np.ones(len(x)), np.zeros(len(x))])
    rest = [np.zeros((1, 1)), np.ones((2, 1, 1)), unit, unit[:, :1]]
    arrays = [weight, np.zeros((1, 1, 1), np.int8), *(array.astype(np.float32) for array in rest)]
    model = td.Model(
        graph_of(ops.Int8Recurrent(ops.Recurrent("rnn", 1, activations=("identity",))), (1, len(x)), arrays), "cpu"
    )
    assert model.predict(np.tile(x, (9, 1, 1)), np.ones(9, int)).ravel().tolist() == [1] * 9


def test_codes_round_saturate_and_come_back(byte_unit):
    graph = Graph()
    table = graph.array("coding", np.array([[2] * 19, [100] * 19], np.float32))
    small = graph.add("small", ops.Quantize(), graph.input("x", (EVENTS, 19)), table)
    graph.outputs = [small, graph.add("back", ops.Dequantize(), small, table)]
    x = np.resize(np.array([0.25, 0.75, -51, 1e30, -np.inf, np.nan, 3.1], np.float32), (3, 19))
    expected = np.resize(np.array([100, 102, 0, 255, 0, 0, 106], np.uint8), (3, 19))
    for architecture in ("numpy", "cpu"):
        results = td.Model(graph, architecture).run({"x": x})
        np.testing.assert_array_equal(results["small"], expected, strict=True)
        np.testing.assert_array_equal(results["back"], (expected - 100.0) / 2)


@pytest.fixture(scope="module")
def tagger():
    """The track_lstm of the benchmarks, trained on simulated jets."""
    need("cpu")
    columns, variables = simulated.jets(12_000), ["track_d0", "track_z0", "log(track_pt)", "track_dr"]
    jets = td.Dataset(columns, variables=td.Collection(variables, length=15), label="signal").read()
    layers = [td.LSTM(100), td.Dense(20, "relu"), td.Dense(1)]
    net = td.Network(layers, (15, 4), transforms=[td.Standardize()], architecture="cpu", debug=False)
    net.fit(jets.x[:6000], jets.y[:6000], lengths=jets.lengths[:6000], epochs=5, progress=False)
    return net, net.quantize(jets.x[:1000], jets.lengths[:1000]), jets


def test_the_auc_of_a_trained_network_barely_moves(tagger):
    net, small, jets = tagger
    before, after = (
        metrics.auc(jets.y[6000:], model.predict(jets.x[6000:], jets.lengths[6000:])) for model in (net, small)
    )
    assert before > 0.8
    assert 0 < abs(after - before) < 0.002


def test_it_saves_loads_and_pickles(tagger, tmp_path):
    net, small, jets = tagger
    x, lengths = np.nan_to_num(jets.x[:50]), jets.lengths[:50]
    small.save(tmp_path / "small.npz")
    net.save(tmp_path / "net.npz")
    assert (tmp_path / "small.npz").stat().st_size < (tmp_path / "net.npz").stat().st_size / 2
    for copy in (td.load(tmp_path / "small.npz"), pickle.loads(pickle.dumps(small))):
        np.testing.assert_array_equal(copy.predict(x, lengths), small.predict(x, lengths))
        np.testing.assert_array_equal(copy.predict(x), small.predict(x, np.full(50, x.shape[1])))


@pytest.mark.parametrize("architecture", ["numpy", "cpu"])
@pytest.mark.parametrize("layer", [td.LSTM(20, layers=2), td.GRU(9), td.GRU(9, linear_before_reset=False)], ids=repr)
def test_nan_spoils_its_event_and_no_other(layer, architecture):
    x = np.random.default_rng(0).standard_normal((30, 5, 21), np.float32)
    small = td.Network([layer, td.Dense(4, "relu"), td.Dense(1)], (5, 21), architecture=need(architecture)).quantize(x)
    expected = small.predict(x)
    x[3, 0, 20] = x[11, 4, 0] = expected[[3, 11]] = np.nan
    np.testing.assert_array_equal(small.predict(x), expected)
    assert np.isfinite(small.predict(np.full_like(x, 1e30))).all()


def test_what_cannot_be_quantised_is_named():
    x = np.ones((4, 3, 2), np.float32)
    with pytest.raises(UnsupportedError, match="has none"):
        td.Network([td.RNN(3), td.Dense(1)], (3, 2)).quantize(x)
    with pytest.raises(UnsupportedError, match=r"lstm_1.*float32"):
        td.Network([td.LSTM(3), td.Dense(1)], (3, 2), dtype="float64").quantize(x)
    for bad in (x[:0], x * np.nan):
        with pytest.raises(DataError, match=r"lstm_1: calibration"):
            td.Network([td.LSTM(3), td.Dense(1)], (3, 2)).quantize(bad)


@pytest.mark.filterwarnings("error")
def test_a_sentinel_that_takes_up_the_range_warns_unless_it_is_padding():
    net, x = td.Network([td.LSTM(4), td.Dense(1)], (5, 3)), np.random.default_rng(0).normal(size=(100, 5, 3))
    x[:, -1, 1], x[:, :, 2] = -999, x[:, :, 2] > 0
    net.quantize(x, np.full(100, 4))
    with pytest.warns(UserWarning, match=r"lstm_1: outliers or sentinels leave the features \[1\]"):
        net.quantize(x)
