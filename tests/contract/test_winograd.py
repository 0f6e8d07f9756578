"""The large tiles of Winograd's algorithm on `cpu`. The contract's tiled cases mostly get the small ones."""

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives
from tmva_dnn.backends.cpu.kernels import conv_tiles

from ..conftest import need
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
    monkeypatch.setattr(conv_tiles.Tiles, "best", lambda sides, *problem: conv_tiles.Tiles(4, *problem))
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


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize(
    "layers",
    [
        [td.Conv2D(16, 3, padding=1, activation="relu"), td.MaxPool2D(2)],
        [td.Conv2D(16, 3, padding=1, activation="relu"), td.Flatten(), td.Activation("tanh")],
        [td.Conv2D(16, 3, padding=1, activation="tanh")],
        [td.Conv2D(16, 3, padding=1, activation="relu"), td.Conv2D(16, 1, activation="softsign")],
        [td.Conv2D(16, 3, padding=1), td.MaxPool2D(2), td.Activation("sigmoid")],
    ],
    ids=["relu", "flat", "tanh", "next_layer", "behind_pool"],
)
def test_a_huge_pixel_does_not_spoil_its_tile(layers, target):
    """Each event has it at another place of a large tile."""
    stack, events = [*layers, td.Flatten(), td.Dense(3)], np.arange(16)
    net = td.Network(stack, (16, 16, 16), "regression", architecture="cpu", threads=1)
    exact = td.Network(stack, (16, 16, 16), "regression", architecture="numpy", dtype="float64")
    exact.set_weights(net.get_weights())
    x = np.random.default_rng(0).standard_normal((16, 16, 16, 16), np.float32)
    x[events, 0, 4 + events // 4, 4 + events % 4] = 1e30
    expected = exact.predict(x)
    np.testing.assert_allclose(net.predict(x), expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("asked", ["auto", "winograd"])
def test_small_tiles_stand_in_where_large_ones_exceed_the_scratchpad_limit(asked):
    def network(**options):
        layers = [td.Conv2D(64, 3, padding=1), td.Flatten(), td.Dense(2)]
        return td.Network(layers, (32, 32, 32), "regression", architecture=need("cpu"), threads=1, **options)

    def step(net):
        return next(step for step in net.explain().steps if step.op == "Conv")

    free = network(conv_forward="winograd")
    limit = step(free).scratchpad_bytes - 1
    limited = network(conv_forward=asked, scratchpad_limit=limit)
    assert step(limited).implementation in ("forward winograd", "forward amx")
    assert step(limited).scratchpad_bytes <= limit
    x = np.random.default_rng(0).standard_normal((2, 32, 32, 32), np.float32)
    np.testing.assert_allclose(limited.predict(x), free.predict(x), rtol=0, atol=3e-5)


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize("odd", [1e30, np.nan])
def test_a_primitive_keeps_an_odd_pixel_to_the_outputs_that_read_it(odd, target):
    problem, random = primitives.Conv((8, 16, 16, 16), 16, 3, padding=1), np.random.default_rng(0)
    x, *weights = (random.standard_normal(size, np.float32) for size in problem.inputs.values())
    layer = problem.on("cpu", threads=1, conv_forward="winograd")
    clean = layer.forward(x, *weights)["y"].copy()
    x[:, 0, 5, 5] = odd
    changed = (layer.forward(x, *weights)["y"] != clean).any((0, 1))
    assert np.argwhere(changed).tolist() == [[i, j] for i in (4, 5, 6) for j in (4, 5, 6)]


def test_a_classifier_of_rectified_images_may_take_large_tiles():
    for head in (td.Flatten(), td.GlobalPool()):
        layers = [td.Conv2D(16, 3, activation="relu"), td.BatchNorm(), head, td.Dense(5, "tanh"), td.Dense(1)]
        assert conv_tiles.safe_sides(td.Network(layers, (3, 9, 9), architecture="numpy").graph()) == (2, 4)
