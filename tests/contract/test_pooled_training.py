"""In training, `cpu` takes a convolution's maxima while its pixels are in cache."""

import numpy as np
import pytest

import tmva_dnn as td

from .targets import CPU_TARGETS

POOLS = {
    "halves": (td.MaxPool2D(2), True),
    "overlapping": (td.MaxPool2D((3, 2), 1), True),
    "with_gaps": (td.MaxPool2D(2, 3), True),
    "padded": (td.MaxPool2D(3, 2, padding=1), True),
    "average": (td.AveragePool2D(2), False),
}


def fitted(layers, x, architecture, **options):
    net = td.Network([*layers, td.Flatten(), td.Dense(1)], x.shape[1:], architecture=architecture, **options)
    net.fit(x, np.arange(len(x)) % 2, epochs=1, batch_size=9, optimizer=td.SGD(0.05), validation=None, progress=False)
    return net


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str, indirect=True)
@pytest.mark.parametrize("algorithm", ["padded", "implicit", "winograd", "amx"])
@pytest.mark.parametrize(("name", "activation"), list(zip(POOLS, ["relu", "tanh", None, "relu", "relu"], strict=True)))
def test_a_fit_ends_where_the_unfused_one_does(name, activation, algorithm, target):
    if algorithm == "amx" != target.instruction_set:
        pytest.skip("it needs the matrix unit")
    pool, fused = POOLS[name]
    layers = [td.Conv2D(5, 3, padding=1), td.Conv2D(18, 3, padding=1, activation=activation), pool]
    x = np.random.default_rng(0).normal(size=(23, 2, 7, 6))
    passes = dict.fromkeys(("conv_forward", "conv_backward_data", "conv_backward_filter"), algorithm)
    net = fitted(layers, x, "cpu", threads=2, **passes)
    assert ("Pool" not in [step.op for step in net.explain(9, training=True).steps]) == fused
    for key, expected in fitted(layers, x, "numpy", dtype="float64").get_weights().items():
        np.testing.assert_allclose(net.get_weights()[key], expected, rtol=0, atol=1e-5, err_msg=key)
