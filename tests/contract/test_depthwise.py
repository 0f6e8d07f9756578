"""`cpu` has a kernel of its own for convolutions with a group for each channel."""

import pytest

import tmva_dnn as td

from .networks import Study
from .targets import CPU_TARGETS, EXACT, assert_close
from .test_networks import FIT_SLACK


def _study(channels, kernel, **settings):
    depthwise = td.Conv2D(channels, kernel, groups=channels, **settings)
    layers = [td.Conv2D(channels, 1), depthwise, td.BatchNorm(), td.Flatten(), td.Dense(3, "tanh"), td.Dense(1)]
    return Study(f"{channels}-{kernel}", layers, (2, 6, 7))


STUDIES = [
    _study(3, 3, padding=1, activation="relu"),
    _study(21, 3, dilation=(1, 2), padding=1, activation="tanh"),
    _study(16, (2, 3), stride=2, activation="tanh"),
    _study(37, 2, stride=3, dilation=2, padding=2, activation="tanh"),
]


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize("study", STUDIES, ids=str)
def test_fit(study, target):
    expected = study.trained("numpy", EXACT)
    for variant in target.variants:
        assert "depthwise" in study.network("cpu", variant).explain(training=True)
        assert_close(study.trained("cpu", variant), expected, variant, slack=FIT_SLACK)
