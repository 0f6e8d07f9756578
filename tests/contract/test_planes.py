"""At inference `cpu` keeps images with few channels as planes, and takes tiny ones many events at a time."""

import numpy as np
import pytest

import tmva_dnn as td

from .networks import Study
from .targets import CPU_TARGETS, EXACT, assert_close

_CONV = td.Conv2D(1, 3, padding=1, activation="relu")
POOLS = {
    "square": ([_CONV, td.MaxPool2D(2, 1)], True),
    "oblong": ([td.Conv2D(1, (2, 3)), td.MaxPool2D((3, 2), 1)], True),
    "one_axis": ([td.Conv1D(1, 3), td.MaxPool1D(4, 1)], True),
    "scaled": ([_CONV, td.BatchNorm(), td.MaxPool2D(2, 1)], False),
    "falling": ([td.Conv2D(1, 3, activation="gauss"), td.MaxPool2D(2, 1)], False),
    "padded": ([_CONV, td.MaxPool2D(3, 1, padding=1)], False),
    "average": ([_CONV, td.AveragePool2D(2, 1)], False),
}


def _check(study, target):
    """Returns the steps of the last variant."""
    x = study.events(19)["x"]
    x[3].flat[40] = np.nan
    expected = study.network("numpy", EXACT).predict(x)
    for variant in target.variants:
        net = study.network("cpu", variant)
        y = net.predict(x)
        np.testing.assert_array_equal(np.isnan(y), np.isnan(expected))
        assert_close({"y": np.nan_to_num(y)}, {"y": np.nan_to_num(expected)}, variant)
    return net.explain(19).steps


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize("name", POOLS)
def test_maxima_come_from_the_sums_only_where_that_is_the_same(name, target):
    layers, fused = POOLS[name]
    steps = _check(Study(name, layers, (2, 150) if name == "one_axis" else (2, 9, 35), "regression"), target)
    assert steps[0].implementation == "forward planes"
    assert ("Pool" not in [step.op for step in steps]) == fused


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_tiny_images(channels, target):
    layers = [td.Conv2D(3, (3, 2), stride=2, padding=(1, 0), activation="softsign"), td.BatchNorm()]
    steps = _check(Study("tiny", layers, (channels, 7, 6), "regression"), target)
    assert "forward implicit" in [step.implementation for step in steps]
