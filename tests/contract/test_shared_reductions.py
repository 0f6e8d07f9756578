"""`cpu` splits a long reduction over the first axes between its threads."""

import numpy as np
import pytest

from tmva_dnn import primitives

from .targets import CPU_TARGETS


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize("kind", ["sum", "mean"])
@pytest.mark.parametrize("shape", [(49, 1), (1001, 1), (50, 23), (301, 43), (77, 125)], ids=str)
def test_against_numpy(shape, kind, target):
    x = np.random.default_rng(0).normal(1, size=shape).astype(np.float32)
    for threads in (1, 2, 3):
        y = primitives.Reduce(shape, kind, axis=0).on("cpu", threads=threads, debug=True).forward(x)["y"]
        np.testing.assert_allclose(y.ravel(), getattr(x, kind)(0, np.float64), rtol=1e-6)
