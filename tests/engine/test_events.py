"""Odd batches and odd numbers. The contract suite has NaN, and each activation at the extremes."""

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.graph import EVENTS, Graph, ops

from ..conftest import need
from ..contract.networks import ARCHETYPES
from ..contract.targets import EXACT, Variant, assert_close
from ..contract.test_networks import rows

_SMALL = [study for study in ARCHETYPES if study.name in ("dense", "conv-reshaped", "gru", "join")]


@pytest.mark.parametrize("study", _SMALL, ids=str)
def test_batches_of_very_different_sizes_on_one_model(study, architecture):
    net, events = study.network(architecture, Variant(debug=False)), study.events(11)
    expected = study.network("numpy", EXACT).predict(**events)
    results = []
    for count in (0, 1, 7, 100_000, 1):
        index = np.arange(count) % 11
        results.append((net.predict(**rows(events, index)), expected[index]))
    for got, want in results:
        assert_close({"y": got}, {"y": want}, f"{len(want)} events")


def test_an_array_of_more_than_two_gibibytes(cpu):
    """Its pages of zeros are never written, and so take no memory. Only the last event can move the weights."""
    x = np.zeros((2**17 + 9, 2**12), np.float32)
    x[-1] = 1
    net = td.Network([td.Dense(1, bias=False)], (2**12,), "regression", architecture=cpu, debug=False)
    net.set_weights({"dense_1.weight": np.full((2**12, 1), 0.5)})
    y = net.predict(x)[:, 0]
    assert x[:-1].nbytes > 2**31 and y[-1] == 2**11 and not y[:-1].any()
    net.fit(x, np.zeros(len(x)), epochs=1, optimizer=td.SGD(0.01, clip_value=1), validation=None, progress=False)
    np.testing.assert_allclose(net.get_weights()["dense_1.weight"], 0.49)


@pytest.mark.parametrize("value", [1e30, -1e30, -999, 1e-40])
@pytest.mark.parametrize("study", ARCHETYPES, ids=str)
@pytest.mark.filterwarnings("error")
def test_extreme_inputs_give_what_float64_gives(study, value, architecture):
    """One input of each event is extreme, so that no two huge terms cancel."""
    events = study.events(5)
    x = events["x"]["tracks"] if isinstance(events["x"], dict) else events["x"]
    x.reshape(5, -1)[:, 0] = value
    y = study.network(architecture, Variant()).predict(**events)
    assert np.isfinite(y).all()
    assert_close({"y": y}, {"y": study.network("numpy", EXACT).predict(**events)}, value, slack=30)


def test_the_kernels_take_denormals_for_zero(cpu):
    """Many processors are a hundred times slower on them otherwise. Each of the threads must do so."""
    net = td.Network([td.Dense(1)], (1,), "regression", architecture=cpu, threads=3)
    net.set_weights({"dense_1.weight": [[1e30]]})
    assert not net.predict(np.full((30_000, 1), 1e-40, np.float32)).any()
    assert net.predict([[1e-30]]) == pytest.approx(1)


def test_arrays_of_any_kind_are_taken_and_left_alone(architecture):
    x = np.arange(-12, 12, dtype=np.float32).reshape(6, 4)
    net = td.Network([td.Dense(3, "tanh"), td.Dense(1)], (4,), architecture=architecture, debug=False)
    expected, misaligned = net.predict(x), np.frombuffer(b"0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    strided = np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], x[::-1].copy()[::-1]
    for given in (
        x.tolist(),
        *(x.astype(kind) for kind in ("int8", "float64", ">f4", "float16")),
        *strided,
        misaligned,
    ):
        np.testing.assert_array_equal(net.predict(given), expected, strict=True)
        np.testing.assert_array_equal(given, x)


@pytest.mark.parametrize("counts", [(1, 300, 0, 2, 17), (300, 1, 17), (0, 16, 300)])
def test_few_and_many_events_on_large_weights_in_any_order(counts):
    """A team takes the few. The plan for the many is made when they first come."""
    layers, x = [td.Dense(900, "relu")] * 2 + [td.Dense(3)], np.random.default_rng(0).random((300, 40), np.float32)
    net = td.Network(layers, (40,), "regression", architecture=need("cpu"), threads=2, debug=False)
    expected = td.Network(layers, (40,), "regression", architecture="numpy").predict(x)
    for count in counts * 2:
        np.testing.assert_allclose(net.predict(x[:count]), expected[:count], rtol=0, atol=1e-5)
    assert ["split by weights" in net.explain(count) for count in (1, 300)] == [True, False]


def test_a_softmax_over_an_empty_axis_is_empty(architecture):
    graph = Graph()
    graph.outputs = [graph.add("y", ops.Softmax(1), graph.input("x", (EVENTS, 0)))]
    assert td.Model(graph, architecture).predict(np.empty((3, 0))).shape == (3, 0)
