"""On `cpu`, products that skip zeros give the bits of those that do not."""

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.backends.cpu.kernels.dense import Dense
from tmva_dnn.graph import EVENTS, Graph, ops

from .conftest import need
from .contract.targets import CPU_TARGETS

SHAPES = [(48, 64), (100, 77), (300, 300), (530, 210), (49, 400)]


@pytest.fixture(params=CPU_TARGETS, ids=str, autouse=True)
def instruction_set(request, monkeypatch):
    need("cpu")
    monkeypatch.setenv("TMVA_DNN_ISA", request.param.instruction_set)


def mostly_zero(random, shape, dtype):
    return (random.standard_normal(shape) * (random.random(shape) < 0.2)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("inputs", "outputs"), SHAPES)
def test_fits_and_predictions_keep_their_bits(inputs, outputs, dtype, monkeypatch):
    random = np.random.default_rng(0)
    x, y = mostly_zero(random, (600, inputs), dtype), random.integers(0, 2, 600)

    def results():
        layers = [td.Dense(outputs, "relu"), td.Dense(130, "relu"), td.BatchNorm(), td.Dense(1)]
        net = td.Network(layers, (inputs,), architecture="cpu", dtype=dtype, threads=2)
        net.set_weights({"dense_1.bias": np.full(outputs, -0.3), "dense_2.bias": np.full(130, -0.1)})
        net.fit(x, y, epochs=1, batch_size=560, validation=None, progress=False)
        return {"batch": net.predict(x), "one": net.predict(x[:1]), **net.get_weights()}

    sparse = results()
    monkeypatch.setattr(Dense, "may_skip_zeros", lambda self: False)
    for name, values in results().items():
        np.testing.assert_array_equal(sparse[name], values, name)


@pytest.mark.parametrize("events", [1, 40])
def test_a_zero_does_not_hide_an_infinite_weight_nor_do_zeros_hide_a_nan(events):
    random, graph = np.random.default_rng(1), Graph()
    x, weight = mostly_zero(random, (events, 100), "float32"), random.standard_normal((100, 200), np.float32)
    graph.outputs = [graph.add("y", ops.Dense(), graph.input("x", (EVENTS, 100)), graph.array("w", weight), None)]
    x[0, 7], x[:, 3] = np.nan, 0
    assert np.isnan(td.Model(graph, "cpu").predict(x)).all(1).tolist() == [True] + [False] * (events - 1)
    x[0, 7], weight[3, 5] = 0, np.inf
    assert np.flatnonzero(np.isnan(td.Model(graph, "cpu").predict(x)).all(0)).tolist() == [5]
