"""The public models of ROOT's SOFIE give the references' values."""

import numpy as np
import pytest

import tmva_dnn as td

from . import public


def test_all_files_are_there(shared):
    assert len(public.NAMES) == 114


@pytest.mark.parametrize("name", public.NAMES)
def test_values(name, architecture):
    case = public.case(name)
    case.check(td.load(case.path, architecture).run(case.inputs))


@pytest.mark.parametrize("name", public.RANDOM)
def test_random_numbers(name, architecture, shared):
    path, (mean, deviation) = public.FOLDER / f"{name}.onnx", public.RANDOM[name]
    model = td.load(path, architecture)
    draws = np.array([model.run({})["output"] for _ in range(500)])
    assert draws.mean() == pytest.approx(mean, abs=0.2)
    assert draws.std(0) == pytest.approx(np.full((2, 3), deviation), rel=0.15)
    np.testing.assert_array_equal(td.load(path, architecture).run({})["output"], draws[0])
