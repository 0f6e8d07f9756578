"""Whole fits, and how predictions behave."""

import functools
import os

import numpy as np
import pytest

from .networks import ARCHETYPES, STUDIES
from .random_networks import random_study
from .targets import EXACT, assert_close

FIT_SLACK = 10
RANDOM = [random_study(seed) for seed in range(int(os.environ.get("TMVA_DNN_RANDOM_NETWORKS", "15")))]


@functools.cache
def expected_fit(study):
    return study.trained("numpy", EXACT)


def rows(events, index):
    """Some of the events, from the arguments of `predict`."""
    if isinstance(events, dict):
        return {name: rows(part, index) for name, part in events.items()}
    return None if events is None else events[index]


@pytest.mark.parametrize("study", STUDIES, ids=str)
def test_fit(study, target):
    for variant in target.variants:
        assert_close(study.trained(target.architecture, variant), expected_fit(study), variant, slack=FIT_SLACK)


@pytest.mark.parametrize("study", RANDOM, ids=str)
def test_a_random_network(study, target):
    """The variants take turns."""
    variant = target.variants[RANDOM.index(study) // 5 % len(target.variants)]
    assert_close(
        study.trained(target.architecture, variant), expected_fit(study), (variant, study.layers), slack=FIT_SLACK
    )
    net, exact = study.network(target.architecture, variant), study.network("numpy", EXACT)
    for events in map(study.events, (1, 3)):
        assert_close({"y": net.predict(**events)}, {"y": exact.predict(**events)}, (variant, study.layers))


@pytest.mark.parametrize("study", ARCHETYPES, ids=str)
def test_predictions_keep_the_bound_that_the_manual_states(study, target):
    """docs/production.md: within 1e-5 of float64, whatever the architecture, instruction set and threads."""
    events = study.events()
    expected = {"y": study.network("numpy", EXACT).predict(**events)}
    for variant in target.variants:
        assert_close({"y": study.network(target.architecture, variant).predict(**events)}, expected, variant)


@pytest.mark.parametrize("study", ARCHETYPES, ids=str)
def test_the_same_seed_and_threads_give_the_same_bits(study, target):
    first, second = (study.trained(target.architecture, target.variants[1]) for _ in range(2))
    for name, values in first.items():
        np.testing.assert_array_equal(second[name], values, name)


@pytest.mark.parametrize("study", ARCHETYPES, ids=str)
def test_a_prediction_does_not_depend_on_its_place(study, target):
    """`cpu` gives the same bits at every place of a batch. Libraries of others may round by position."""
    events, order = study.events(301), np.random.default_rng(0).permutation(301)
    net = study.network(target.architecture, target.variants[1])
    y = net.predict(**events)
    slack = 0 if target.architecture == "cpu" else 1
    assert_close({"y": net.predict(**rows(events, order))}, {"y": y[order]}, "shuffled", slack=slack)
    for part in (slice(0, 0), slice(5, 6), slice(9, 16), slice(40, 105)):
        assert_close({"y": net.predict(**rows(events, part))}, {"y": y[part]}, part, slack=slack)


@pytest.mark.parametrize("study", ARCHETYPES, ids=str)
def test_one_nan_spoils_its_event_and_no_other(study, target):
    events, net = study.events(), study.network(target.architecture, target.variants[1])
    expected = net.predict(**events)
    spoilt = [0, 17, 74] if events["lengths"] is None else np.flatnonzero(events["lengths"])[[0, 17, -1]]
    x = events["x"]["tracks"] if isinstance(events["x"], dict) else events["x"]
    x.reshape(len(x), -1)[spoilt, 0] = expected[spoilt] = np.nan
    np.testing.assert_array_equal(net.predict(**events), expected)
