"""`cpu` takes a single event through a recurrent layer in a loop of its own."""

import numpy as np
import pytest

import tmva_dnn as td

from .targets import CPU_TARGETS

UNPAIRED = [target for target in CPU_TARGETS if target.instruction_set != "avx512_zen"]


@pytest.mark.parametrize("target", UNPAIRED, ids=str, indirect=True)
@pytest.mark.parametrize("cell", [td.RNN, td.LSTM, td.GRU])
@pytest.mark.parametrize(
    ("units", "layers", "direction"),
    [(1, 2, "forward"), (10, 2, "bidirectional"), (17, 1, "reverse"), (69, 3, "forward")],
)
def test_a_lone_event_has_the_bits_that_it_has_in_a_batch(cell, units, layers, direction, target):
    x, lengths = np.random.default_rng(0).normal(size=(5, 9, 3)), np.array([9, 0, 4, 1, 7])
    stack = [cell(units, layers, direction, return_sequences=True), td.Flatten()]
    for dtype, debug in (("float32", True), ("float64", False)):
        net = td.Network(stack, (9, 3), "regression", architecture="cpu", threads=1, dtype=dtype, debug=debug)
        alone = [net.predict(x[i : i + 1], lengths[i : i + 1]) for i in range(5)]
        np.testing.assert_array_equal(np.concatenate(alone), net.predict(x, lengths))
