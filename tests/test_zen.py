"""Paired terms and narrow weights keep the accuracy of float32. They are tested on any processor with AVX-512."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives
from tmva_dnn.backends.cpu import instruction_sets

from .contract.targets import CPU_TARGETS, Target
from .products import MAGNITUDES, drawn, error, passes, recurrent_errors

pytestmark = pytest.mark.skipif(Target("cpu", "avx512") not in CPU_TARGETS, reason="this processor has no AVX-512")

PAIRED, PLAIN = "avx512_zen", "avx512"
LAYERS = {"dense": primitives.Dense((250, 260), 250), "deep": primitives.Dense((600, 700), 171)}


@pytest.fixture(autouse=True)
def _as_on_zen(monkeypatch):
    features = instruction_sets._features() | {PAIRED}
    monkeypatch.setattr(instruction_sets, "_features", lambda: features)


def network(instruction_set, layers, shape, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMVA_DNN_ISA", instruction_set)
        return td.Network(layers, shape, "regression", architecture="cpu", **options)


def products(x, weight):
    """x times constant weights, with pairs and without."""
    results = []
    for instruction_set in (PAIRED, PLAIN):
        net = network(instruction_set, [td.Dense(weight.shape[1])], x.shape[1:], threads=1)
        net.set_weights({name: weight if array.ndim == 2 else array for name, array in net.get_weights().items()})
        results.append(net.predict(x))
    return results


@pytest.mark.parametrize("magnitudes", MAGNITUDES)
@pytest.mark.parametrize("layer", LAYERS)
def test_the_error_is_that_of_float32(layer, magnitudes):
    values = drawn(LAYERS[layer], MAGNITUDES[magnitudes])
    exact, plain = passes(LAYERS[layer], values, None), passes(LAYERS[layer], values, PLAIN)
    for name, found in passes(LAYERS[layer], values, PAIRED).items():
        assert error(found, exact[name]) <= max(1.3 * error(plain[name], exact[name]), 2.0**-23) < 1e-6, name
        if magnitudes in ("normal", "positive") and name != "bias":
            assert np.mean(found != plain[name]) > 0.5, f"{name} was not paired"


def in_other_units(x, weight, random):
    units = 10.0 ** (6 * (random.random(len(weight)) < 0.1))
    return x * units, weight / units[:, None]


def in_slightly_other_units(x, weight, random):
    units = 2.0 ** random.uniform(-1, 1, len(weight))
    return x * units, weight / units[:, None]


def in_two_branches(x, weight, random):
    terms, columns = (np.arange(count) % 2 for count in weight.shape)
    return x * 1e5**terms, weight * (terms[:, None] == columns)


def with_an_unused_sentinel(x, weight, random):
    x[::3, 17], weight[17, 5] = -1e9, 0
    return x, weight


def with_lines_of_all_sizes(x, weight, random):
    return x * np.logspace(-12, 12, len(x))[:, None], weight * np.logspace(-12, 12, weight.shape[1])


def with_lines_of_zeros(x, weight, random):
    x[5], weight[:, 70] = 0, 0
    return x, weight


def with_a_column_whose_squares_underflow(x, weight, random):
    weight[:, 70] *= 1e-25
    return x, weight


def behind_a_sigmoid(x, weight, random):
    return 0.5 + x / 100, weight


@pytest.mark.parametrize(
    "change",
    [
        in_other_units,
        in_slightly_other_units,
        in_two_branches,
        with_an_unused_sentinel,
        with_lines_of_all_sizes,
        with_lines_of_zeros,
        with_a_column_whose_squares_underflow,
        behind_a_sigmoid,
    ],
)
def test_each_sum_is_accurate_on_the_scale_of_its_own_terms(change):
    random = np.random.default_rng(0)
    x, weight = map(np.float32, change(random.normal(size=(100, 302)), random.normal(size=(302, 150)), random))
    found, _ = products(x, weight)
    x, weight = np.float64(x), np.float64(weight)
    assert (np.abs(found - x @ weight) <= 5e-6 * np.sqrt(x**2 @ weight**2)).all()


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan], ids=str)
@pytest.mark.parametrize("name", ["x", "weight", "dy"])
def test_infinity_and_nan_reach_what_they_do_without_pairs(name, odd):
    values = drawn(LAYERS["dense"])
    values[name].flat[values[name].size * 3 // 7] = odd
    plain = passes(LAYERS["dense"], values, PLAIN)
    assert not all(np.isfinite(array).all() for array in plain.values())
    for key, found in passes(LAYERS["dense"], values, PAIRED).items():
        np.testing.assert_allclose(found, plain[key], rtol=0, atol=1e-3, err_msg=key)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(("inputs", "outputs"), [(300, 129), (1100, 241)])
def test_no_event_changes_the_bits_of_another(inputs, outputs, activation):
    """Sparse, uneven and even rows take different kernels, in whatever company."""
    random = np.random.default_rng(0)
    x = random.standard_normal((128, inputs), np.float32)
    x *= random.random(x.shape) < random.choice([0.2, 0.44, 1], (128, 1))
    x[::9, 3] = 1e4
    layers = [td.Dense(outputs, activation), td.BatchNorm()]
    net = network(PAIRED, layers, (inputs,), threads=1, debug=True)
    y = net.predict(x)
    plain = network(PLAIN, layers, (inputs,), threads=1).predict(x)
    np.testing.assert_allclose(y, plain, rtol=1e-6, atol=1e-5)
    assert 0.2 < (y != plain).any(1).mean() < 0.7
    for others in (np.nan, 0, 1):
        for kept in (slice(None, None, 2), slice(40, 43)):
            changed = np.full_like(x, others)
            changed[kept] = x[kept]
            np.testing.assert_array_equal(net.predict(changed)[kept], y[kept])


@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
@pytest.mark.parametrize(("events", "units", "layers"), [(130, 150, 2), (70, 530, 1)])
def test_recurrent_layers(cell, events, units, layers):
    """With one block of terms and with two, and with too few events left for pairs at the end."""
    errors = recurrent_errors(PAIRED, cell, (events, 4, 140), units, layers, [3] * 19 + [4, 0, 1])
    for name, (found, plain) in errors.items():
        assert found <= 2 * plain < 1e-6, name


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "recurrent",
    [td.LSTM(100, 2), td.GRU(90, direction="bidirectional"), td.GRU(330, linear_before_reset=False), td.RNN(530)],
    ids=str,
)
def test_networks_fit_and_predict_as_without_pairs(recurrent, dtype):
    """Each step of a fit has to balance its weights anew."""
    random = np.random.default_rng(0)
    x, y, lengths = random.normal(size=(160, 5, 60)), random.normal(size=(160, 2)), random.integers(3, 6, 160)
    results = []
    for instruction_set in (PAIRED, PLAIN):
        layers = [recurrent, td.Dense(200, "tanh"), td.Dense(2)]
        net = network(instruction_set, layers, (5, 60), threads=2, dtype=dtype, debug=True)
        net.fit(x, y, lengths=lengths, epochs=1, batch_size=80, optimizer=td.SGD(0.05), validation=None, progress=False)
        results.append(net.predict(x, lengths))
    assert 0 < np.abs(results[0] - results[1]).max() < (2e-5 if dtype == "float32" else 1e-13)


def test_threads_that_meet_at_the_first_call_get_the_serial_results():
    x = np.random.default_rng(0).standard_normal((16, 1000), np.float32)
    net = network(PAIRED, [td.Dense(700)], (1000,), threads=1)
    expected = net.predict(x)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            net.set_weights(net.get_weights())
            net.predict(x[:1])  # Plans, but balances nothing.
            for found in pool.map(net.predict, [x] * 4):
                np.testing.assert_array_equal(found, expected)


def lone_errors(cell, change=lambda weight: weight, threads=1):
    """For a single event, with narrow weights and without, and whether their bits differ."""
    x = np.random.default_rng(0).normal(size=(1, 6, 3))
    nets = [network(name, [cell], (6, 3), threads=threads, debug=True) for name in (PAIRED, PLAIN)]
    weights = {name: change(array) if "recurrent" in name else array for name, array in nets[0].get_weights().items()}
    nets.append(td.Network([cell], (6, 3), "regression", architecture="numpy", dtype="float64"))
    for net in nets:
        net.set_weights(weights)
    narrow, plain, exact = (net.predict(x) for net in nets)
    return np.std(narrow - exact), np.std(plain - exact), (narrow != plain).any()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "cell",
    [
        td.LSTM(69, return_sequences=True),
        td.GRU(86, direction="bidirectional", return_sequences=True),
        td.GRU(131, linear_before_reset=False, return_sequences=True),
        td.RNN(145, return_sequences=True),
        td.RNN(530, return_sequences=True),
        td.LSTM(200, direction="reverse", return_sequences=True),
    ],
    ids=str,
)
def test_a_single_event_loses_no_accuracy_on_narrow_weights(cell, threads):
    narrow, plain, differ = lone_errors(cell, threads=threads)
    assert differ
    assert narrow < 1.3 * plain < 1e-6


@pytest.mark.parametrize("factor", [0, 1e-30, 1e-3])
def test_narrow_weights_may_have_columns_of_any_size(factor):
    narrow, plain, differ = lone_errors(td.RNN(150), lambda weight: weight * np.resize([1, 1, factor], 150))
    assert differ
    assert narrow < 1.3 * plain < 1e-6


@pytest.mark.parametrize("odd", [50, 1e30])
def test_weights_with_an_outlier_are_not_narrowed(odd):
    def with_outlier(weight):
        weight[0, 7, 100] = odd
        return weight

    assert not lone_errors(td.RNN(150), with_outlier)[2]


def test_a_state_that_starts_huge_does_not_take_narrow_weights():
    problem = primitives.Recurrent((1, 4, 3), "gru", 100, states=True)
    values = drawn(problem, lambda name, values: np.tanh(values) / (10 if "weight" in name else 1))
    weights = {name: array for name, array in values.items() if name not in ("x", "h0", "dy")}

    def result(instruction_set, h0):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TMVA_DNN_ISA", instruction_set)
            return problem.on("cpu", weights=weights).forward(values["x"], h0)["y"]

    assert (result(PAIRED, values["h0"]) != result(PLAIN, values["h0"])).any()
    np.testing.assert_array_equal(result(PAIRED, values["h0"] * 1e30), result(PLAIN, values["h0"] * 1e30))
