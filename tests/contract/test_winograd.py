"""The large tiles of Winograd's algorithm on `cpu`. The contract's tiled cases mostly get the small ones."""

import numpy as np
import pytest

from tmva_dnn import primitives
from tmva_dnn.backends.cpu.kernels import conv_tiles

from .targets import CPU_TARGETS

PASSES = ("conv_forward", "conv_backward_data", "conv_backward_filter")


def _results(problem, arrays, dy, architecture, **options):
    primitive = problem.on(architecture, training=True, **options)
    result = primitive.forward(**arrays)
    return {"y": result["y"]} | primitive.backward(result, dy)


def _error(got, exact):
    return np.linalg.norm(got - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize(
    ("shape", "filters", "padding"),
    [
        ((6, 16, 16, 16), 16, 1),
        ((5, 17, 13, 18), 70, 0),
        ((7, 40, 14, 9), 5, 2),
        ((4, 9, 20, 11), 33, ((3, 0), (0, 2))),
    ],
    ids=str,
)
def test_large_tiles_are_nearly_as_accurate_as_direct_sums(shape, filters, padding, target, monkeypatch):
    monkeypatch.setattr(conv_tiles.Tiles, "best", lambda *problem: conv_tiles.Tiles(4, *problem))
    problem, exactly = (primitives.Conv(shape, filters, 3, padding=padding, dtype=t) for t in ("float32", "float64"))
    random = np.random.default_rng(0)
    arrays = {name: random.standard_normal(size, np.float32) for name, size in problem.inputs.items()}
    dy = random.standard_normal(problem.outputs["y"], np.float32)
    exact = _results(exactly, arrays, dy, "numpy")
    tiled, direct, doubled = (
        _results(which, arrays, dy, "cpu", threads=2, **dict.fromkeys(PASSES, algorithm))
        for which, algorithm in ((problem, "winograd"), (problem, "implicit"), (exactly, "winograd"))
    )
    for name in ("y", "x", "weight"):
        assert _error(tiled[name], exact[name]) < min(1e-6, 5 * _error(direct[name], exact[name])), name
        assert _error(doubled[name], exact[name]) < 1e-14, name
