"""`cpu` finds layer normalisations among the ops that spell them out, and runs each as one step."""

import numpy as np
import pytest

from tests.conftest import need
from tmva_dnn.backends.cpu import instruction_sets

from .making import assert_same, from_text, loaded, onnxruntime_outputs

_SPELLED = """
    mean = ReduceMean<axes = [-1]>({averaged})
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [{axis}]>(squares)
    padded = Add(variance, epsilon)
    spread = Sqrt(padded)
    z = Div(centred, spread)
"""
_USUAL = _SPELLED.format(averaged="x", axis=-1)
_BODIES = {
    "operator": ("y = LayerNormalization<epsilon = 0.1>(x, gamma, beta)", ["NormedRows"]),
    "no_bias": ("y = LayerNormalization(x, gamma)", ["NormedRows"]),
    "spelled": (_USUAL + "a = Mul(z, gamma) y = Add(a, beta)", ["NormedRows"]),
    "shifted_first": (_USUAL + "a = Add(z, beta) y = Mul(a, gamma)", ["NormedRows", "Binary"]),
    "scaled_twice": (_USUAL + "a = Mul(z, gamma) y = Mul(a, beta)", ["NormedRows", "Binary"]),
    "read_twice": (_USUAL + "a = Mul(z, gamma) y = Add(a, z)", ["NormedRows", "Binary", "Binary"]),
    "scaled_by_row": (_USUAL + "y = Mul(z, column)", ["NormedRows", "Binary"]),
    "mean_is_read": (_USUAL + "y = Add(z, mean)", ["Reduce", "NormedRows", "Binary"]),
    "other_axis": (_SPELLED.format(averaged="x", axis=1) + "y = Mul(z, gamma)", None),
    "other_mean": ("u = Tanh(x)" + _SPELLED.format(averaged="u", axis=-1) + "y = Mul(z, gamma)", None),
}


def _steps_after_check(body, width, dtype, folder, offset=0):
    random, kind = np.random.default_rng(0), {"float32": "float", "float64": "double"}[dtype]
    shapes = {"gamma": width, "beta": width, "column": (5, 1)}
    constants = {name: random.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    constants |= {"two": np.array(2, dtype), "epsilon": np.array(0.25, dtype)}
    model = from_text(f"({kind}[n, 5, {width}] x) => ({kind}[n, 5, {width}] y) {{{body}}}", 17, **constants)
    x = (random.standard_normal((7, 5, width)) + offset).astype(dtype)
    ours = loaded(model, folder, need("cpu"))
    assert_same(ours.run({"x": x}), onnxruntime_outputs(model, {"x": x}), 1e-5 + 1e-6 * offset)
    return [step.op for step in ours.explain().steps]


@pytest.mark.parametrize("name", _BODIES)
def test_only_true_normalisations_are_merged(name, tmp_path):
    body, expected = _BODIES[name]
    steps = _steps_after_check(body, 5, "float32", tmp_path)
    assert steps == expected if expected else "NormedRows" not in steps


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [2, 16, 37, 2100])
def test_each_instruction_set_keeps_the_digits_of_rows_far_from_zero(width, dtype, tmp_path, monkeypatch):
    need("cpu")
    for name in instruction_sets.usable():
        monkeypatch.setenv("TMVA_DNN_ISA", name)
        assert _steps_after_check(_BODIES["spelled"][0], width, dtype, tmp_path, offset=1000) == ["NormedRows"]
