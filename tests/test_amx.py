"""The matrix unit is as accurate as the vector kernels, whatever the numbers. `make amx-model` needs no such unit."""

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives
from tmva_dnn.backends.cpu import instruction_sets

from .conftest import need
from .contract.targets import CPU_TARGETS
from .products import MAGNITUDES, drawn, error, passes, recurrent_errors

needs_amx = pytest.mark.skipif(CPU_TARGETS[0].instruction_set != "amx", reason="this processor has no AMX")

LAYERS = {
    "dense": primitives.Dense((150, 290), 210),
    "dense_deep": primitives.Dense((300, 700), 135),
    "conv": primitives.Conv((3, 48, 15, 14), 47, (3, 5), padding="same"),
    "conv_bands": primitives.Conv((2, 63, 50, 41), 64, (3, 2), dilation=(1, 2)),
}


@needs_amx
@pytest.mark.parametrize("magnitudes", MAGNITUDES)
@pytest.mark.parametrize("layer", LAYERS)
def test_the_error_is_that_of_float32(layer, magnitudes):
    values = drawn(LAYERS[layer], MAGNITUDES[magnitudes])
    direct = dict.fromkeys(("conv_forward", "conv_backward_data", "conv_backward_filter"), "implicit")
    exact, vectors = passes(LAYERS[layer], values, None), passes(LAYERS[layer], values, "avx512", **direct)
    for name, found in passes(LAYERS[layer], values, "amx").items():
        assert error(found, exact[name]) <= max(1.1 * error(vectors[name], exact[name]), 2.0**-23) < 1e-6, name


@needs_amx
@pytest.mark.parametrize("precision", ["full", "bf16"])
@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan, np.uint32(0x7FFFFFFF).view(np.float32)], ids=str)
@pytest.mark.parametrize("name", ["x", "weight", "dy"])
@pytest.mark.parametrize("layer", ["dense", "conv"])
def test_infinity_and_nan_reach_what_they_do_in_float32(layer, name, odd, precision):
    values = drawn(LAYERS[layer])
    values[name].flat[values[name].size * 3 // 7] = odd
    direct = dict.fromkeys(("conv_forward", "conv_backward_data", "conv_backward_filter"), "implicit")
    vectors = passes(LAYERS[layer], values, "avx512", **direct)
    assert not all(np.isfinite(array).all() for array in vectors.values())
    for key, found in passes(LAYERS[layer], values, "amx", precision=precision).items():
        np.testing.assert_allclose(found, vectors[key], rtol=0, atol=1e-3 if precision == "full" else 0.5, err_msg=key)


@needs_amx
@pytest.mark.parametrize("layer", LAYERS)
def test_bf16_rounds_the_operands_and_nothing_else(layer):
    values = drawn(LAYERS[layer])
    rounded = {name: ((array.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32) for name, array in values.items()}
    for given, least, most in ((values, 1e-4, 2e-3), (rounded, 0, 3e-7)):
        exact = passes(LAYERS[layer], given, None)
        for name, found in passes(LAYERS[layer], given, "amx", precision="bf16").items():
            assert name == "bias" or least <= error(found, exact[name]) < most, name


@needs_amx
@pytest.mark.parametrize("cell", ["rnn", "lstm", "gru"])
@pytest.mark.parametrize(("events", "units", "layers"), [(130, 150, 2), (70, 530, 1)])
def test_recurrent_layers(cell, events, units, layers):
    """With R cut once and cut at each step, and with too few events left for the unit at the end."""
    errors = recurrent_errors("amx", cell, (events, 3, 140), units, layers, [2] * 9 + [3, 0, 1])
    for name, (found, plain) in errors.items():
        assert found <= 1.2 * plain < 1e-6, name


@needs_amx
@pytest.mark.parametrize(("precision", "tolerance"), [("full", 2e-5), ("bf16", 2e-2)])
def test_networks_fit_and_predict_as_on_the_vector_kernels(precision, tolerance, monkeypatch):
    """With endings that are applied in registers and after them, and an event of NaN that leaves the others alone."""
    random = np.random.default_rng(0)
    x, y = random.standard_normal((600, 330), np.float32), random.standard_normal((600, 2))
    layers = [td.Dense(345, "tanh"), td.BatchNorm(), td.Dense(410, "relu"), td.BatchNorm(), td.Dense(2)]

    def results(instruction_set, **options):
        monkeypatch.setenv("TMVA_DNN_ISA", instruction_set)
        net = td.Network(layers, (330,), "regression", architecture="cpu", threads=1, **options)
        net.fit(x, y, epochs=1, batch_size=290, optimizer=td.SGD(1e-3), validation=None, progress=False)
        assert str(net.explain(events=600)).count("AMX") == 2 * (instruction_set == "amx")
        return net.predict(x), net.predict(np.where(np.arange(600)[:, None] % 50 == 7, np.nan, x))

    (clean, spoilt), (expected, _) = results("amx", precision=precision), results("avx512")
    np.testing.assert_allclose(clean, expected, rtol=0, atol=tolerance * np.abs(expected).max())
    np.testing.assert_array_equal(spoilt, np.where(np.arange(600)[:, None] % 50 == 7, np.nan, clean))


@needs_amx
@pytest.mark.parametrize(("cell", "units", "events"), [(td.LSTM, 150, 70), (td.GRU, 333, 100), (td.LSTM, 590, 130)])
def test_int8_has_the_bits_of_the_vector_kernels(cell, units, events, monkeypatch):
    x = np.random.default_rng(0).standard_normal((events, 3, 301), np.float32)
    small = td.Network([cell(units)], (3, 301), "regression", architecture="cpu", threads=1).quantize(x)
    x[5, 1, 2] = np.nan
    results = {}
    for instruction_set in ("amx", "avx512"):
        monkeypatch.setenv("TMVA_DNN_ISA", instruction_set)
        results[instruction_set] = small.to("cpu").predict(x)
        assert ("AMX" in small.explain(events=events)) == (instruction_set == "amx")
    np.testing.assert_array_equal(results["amx"], results["avx512"])
    assert np.flatnonzero(np.isnan(results["amx"]).any(1)).tolist() == [5]


@needs_amx
def test_on_shared_cores_float32_takes_the_unit_only_if_asked(monkeypatch):
    def uses_unit(**options):
        return "AMX" in LAYERS["dense"].on("cpu", threads=1, **options).explain()

    monkeypatch.delenv("TMVA_DNN_ISA", raising=False)
    monkeypatch.setattr(instruction_sets, "_may_share_cores", lambda: False)
    assert uses_unit()
    monkeypatch.setattr(instruction_sets, "_may_share_cores", lambda: True)
    assert not uses_unit()
    assert uses_unit(precision="bf16")
    monkeypatch.setenv("TMVA_DNN_ISA", "amx")
    assert uses_unit()


@pytest.mark.parametrize("option", [{"precision": "bf16"}, {"conv_forward": "amx"}], ids=str)
def test_without_the_unit_its_options_are_refused(option, monkeypatch):
    monkeypatch.setenv("TMVA_DNN_ISA", "baseline")
    with pytest.raises(td.OptionError, match=f"without AMX cannot honour {next(iter(option))}"):
        td.Network([td.Dense(1)], (3,), architecture=need("cpu"), **option)
