"""Every gradient of the contract's cases, against the slope of the outputs in a random direction."""

import numpy as np
import pytest

from ..contract.cases import TRAINED
from ..contract.sketch import Run, Sketch
from ..contract.targets import EXACT, REFERENCE

_STEP = 1e-7
_SMOOTH = [case for case in TRAINED if not case.elementwise and not case.fixed and "ties" not in case.name]


def total(sketch, results):
    return sum(np.vdot(results[f"output {i}"], upstream) for i, upstream in enumerate(sketch.upstream))


@pytest.mark.parametrize("case", [case for case in _SMOOTH if not case.name.startswith("loss")], ids=str)
def test_gradients(case):
    sketch, backend = Sketch(case, "float64", training=True), REFERENCE.backend(EXACT)
    wanted = sketch.data + sketch.weights
    gradients, forward = Run(sketch, backend, wanted).results(), Run(sketch, backend)
    for name in wanted:
        direction = sketch.normal(sketch.values[name].shape)
        above, below = (
            total(sketch, forward.results(sketch.values | {name: sketch.values[name] + step * direction}))
            for step in (_STEP, -_STEP)
        )
        slope = np.vdot(gradients[f"gradient of {name}"], direction)
        assert (above - below) / (2 * _STEP) == pytest.approx(slope, rel=2e-5, abs=2e-5), name


@pytest.mark.parametrize("case", [case for case in _SMOOTH if case.name.startswith("loss")], ids=str)
def test_the_second_output_of_a_loss_is_the_slope_of_the_first(case):
    sketch = Sketch(case, "float64", training=True)
    run, z = Run(sketch, REFERENCE.backend(EXACT)), sketch.values["z"]
    direction = sketch.normal(z.shape)
    above, below = (run.results(sketch.values | {"z": z + step * direction})["output 0"] for step in (_STEP, -_STEP))
    slopes = (run.results()["output 1"] * direction).sum(1)
    np.testing.assert_allclose((above - below) / (2 * _STEP), slopes, rtol=1e-5, atol=1e-6)
