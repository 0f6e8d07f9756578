"""Transforms, held against scikit-learn and their own definitions."""

from statistics import NormalDist

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.transforms import quantiles, summaries
from tmva_dnn.transforms.quantiles import normal_quantile

from ..tmva.networks import awkward_columns

KINDS = [td.Normalize, td.Scale, td.Standardize, td.Decorrelate, td.PCA, td.Uniformize, td.Gaussianize]
RANDOM = np.random.default_rng(0)
X = np.exp(RANDOM.normal(size=(4000, 3)) @ [[0.5, 0.2, 0], [0, 0.6, 0.3], [0, 0, 0.4]]) - [0, 3, 1]
every_kind = pytest.mark.parametrize("kind", KINDS)


def applied(chain, x, architecture="auto", dtype="float64", lengths=None):
    """What a network's first layer would get."""
    return td.Network([], x.shape[1:], "regression", chain, architecture, dtype).predict(x, lengths)


def fitted(chain, x, y=None, task="binary", **arguments):
    """The chain after a fit."""
    net = td.Network([td.Flatten(), td.Dense(1)], x.shape[1:], task, chain, dtype="float64")
    y = np.arange(len(x)) % 2 if y is None else y
    net.fit(x, y, epochs=1, batch_size=len(x), progress=False, **{"validation": None} | arguments)
    return net.blueprint.transforms["x"]


@pytest.mark.parametrize(
    ("kind", "name", "options", "tolerance"),
    [
        (td.Normalize, "MinMaxScaler", {"feature_range": (-1, 1)}, 1e-12),
        (td.Scale, "MaxAbsScaler", {}, 1e-12),
        (td.Standardize, "StandardScaler", {}, 1e-12),
        (td.Uniformize, "QuantileTransformer", {"n_quantiles": len(X)}, 0.005),
    ],
)
def test_against_scikit_learn(kind, name, options, tolerance, architecture):
    theirs = getattr(pytest.importorskip("sklearn.preprocessing"), name)(**options).fit_transform(X)
    np.testing.assert_allclose(applied([kind().fit(X)], X, architecture, "float32"), theirs, atol=max(tolerance, 1e-5))
    np.testing.assert_allclose(applied([kind().fit(X)], X, "numpy"), theirs, atol=tolerance)


def test_pca_against_scikit_learn():
    theirs = pytest.importorskip("sklearn.decomposition").PCA().fit_transform(X)
    np.testing.assert_allclose(applied([td.PCA().fit(X)], X), theirs, atol=1e-10)


def test_gaussianize_gives_normal_scores():
    stats = pytest.importorskip("scipy.stats")
    scores = stats.norm.ppf((stats.rankdata(X, axis=0) - 0.5) / len(X))
    np.testing.assert_allclose(applied([td.Gaussianize().fit(X)], X), scores, atol=0.03)


def test_normal_quantiles_against_the_standard_library():
    tails = np.logspace(-15, np.log10(0.5), 2000)
    shares = np.concatenate([tails, 1 - tails])
    np.testing.assert_allclose(normal_quantile(shares), [*map(NormalDist().inv_cdf, shares)], rtol=0, atol=1e-12)


def test_a_chain_is_fitted_step_by_step():
    y = applied(fitted([td.Gaussianize(), td.Decorrelate()], X), X)
    np.testing.assert_allclose(np.cov(y.T, bias=True), np.eye(3), atol=1e-9)
    assert np.abs(np.mean(y**3, 0)).max() < 0.1


@every_kind
def test_a_weight_counts_as_so_many_events_whatever_its_sign(kind):
    times = np.random.default_rng(1).integers(0, 4, len(X))
    weighted = fitted([kind()], X, sample_weight=times * np.where(np.arange(len(X)) % 5, 0.25, -0.25))
    np.testing.assert_allclose(applied(weighted, X), applied([kind().fit(np.repeat(X, times, 0))], X), atol=1e-9)


@every_kind
def test_other_columns_pass_through(kind):
    y = applied([kind([2, 0]).fit(X)], X)
    np.testing.assert_array_equal(y[:, 1], X[:, 1])
    np.testing.assert_allclose(y[:, [2, 0]], applied([kind().fit(X[:, [2, 0]])], X[:, [2, 0]]), atol=1e-12)


@every_kind
def test_awkward_columns_keep_their_digits_in_float32(kind, architecture):
    x = awkward_columns(np.random.default_rng(0), 2000)
    chain = [kind().fit(x)]
    found, exact = applied(chain, x, architecture, "float32"), applied(chain, x, "numpy")
    assert (np.abs(found - exact) <= 1e-4 * np.maximum(np.abs(exact), exact.std(0)) + 1e-6).all()
    if kind is not td.PCA:
        assert np.ptp(found[:, 4]) == 0
    if kind in (td.Standardize, td.Decorrelate, td.Gaussianize):
        assert (found[:, 0].mean(), found[:, 0].std()) == pytest.approx((0, 1), abs=0.01)


@pytest.mark.parametrize("kind", [td.Uniformize, td.Gaussianize])
def test_discrete_values_stay_apart_and_outliers_inside(kind):
    counts = np.random.default_rng(0).poisson(2, (3000, 1)).astype(float)
    y = applied([kind().fit(counts)], np.array([-1e30, *range(7), 1e30])[:, None])[:, 0]
    assert (np.diff(y[1:]) > 0).all()
    assert y[0] == y[1]
    assert y[-1] < 4


@every_kind
def test_targets_are_transformed_and_given_back(kind):
    y = X[:, :2] * [1e4, 1] + [1e6, 0]
    chain = [kind(), td.Standardize()]
    net = td.Network([td.Dense(2)], (2,), "regression", chain, dtype="float64", target_transforms=chain)
    net.set_weights({"dense_1.weight": np.eye(2)})
    history = net.fit(y, y, epochs=1, optimizer=td.SGD(0), validation=None, progress=False)
    assert history.loss == [0]
    np.testing.assert_allclose(net.predict(y), y, rtol=1e-9, atol=1e-9)


def test_only_training_events_of_the_chosen_class_are_fitted():
    y = np.arange(len(X)) % 2
    (step,) = fitted([td.Standardize(fit_class=1)], X, validation=(X + 100, y))
    np.testing.assert_allclose(step.offset, X[y == 1].mean(0))


def test_a_second_fit_keeps_the_transforms_and_the_given_objects_stay_unfitted():
    given = td.Standardize()
    (first,) = fitted([given], X)
    assert not given.fitted
    np.testing.assert_array_equal(fitted([first], X + 5)[0].offset, first.offset)


@pytest.mark.parametrize(("per", "axes"), [(None, (0, 2, 3)), ("feature", (0, 1, 2)), ("element", 0)])
def test_what_a_column_of_an_image_is(per, axes):
    x = X.reshape(-1, 2, 4, 3) * np.arange(1, 25).reshape(2, 4, 3)
    expected = (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)
    np.testing.assert_allclose(applied(fitted([td.Standardize(per=per)], x), x), expected, atol=1e-12)


@every_kind
def test_padding_is_neither_fitted_nor_passed_on(kind):
    x, lengths = X.reshape(-1, 4, 3).copy(), np.arange(1000) % 5
    real = np.arange(4) < lengths[:, None]
    x[~real] = np.nan
    y = applied(fitted([kind()], x, lengths=lengths), x, lengths=lengths)
    np.testing.assert_allclose(y[real], applied([kind().fit(x[real])], x[real]), atol=1e-9)
    assert not y[~real].any()


@every_kind
def test_summaries_of_parts_add_up_to_the_whole(kind):
    """The parts are sorted, which is the worst case for the thinning of a distribution."""
    x = np.add(np.random.default_rng(0).lognormal(size=(200_000, 2)), [0, 1e6])
    x[::3, 0] = -999
    parts = np.array_split(x[x[:, 1].argsort()], 20)
    merged = kind().fitted_to(None, *map(kind().summary, parts))
    tolerance = 2.2 * getattr(kind, "tolerance", 1e-7)
    np.testing.assert_allclose(applied([merged], x[:5000]), applied([kind().fit(x)], x[:5000]), atol=tolerance)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: applied([td.Standardize()], X), "call fit first"),
        (lambda: applied([td.Standardize([3])], X), "columns 0 to 2 only"),
        (lambda: applied([td.Standardize().fit(X[:, :2])], X), "fitted to 2 columns, not 3"),
        (lambda: applied([td.Standardize], X), "list such as"),
        (lambda: td.PCA([0, 0]), "different column numbers"),
        (lambda: td.PCA(per="chanel"), "did you mean 'channel'"),
        (lambda: td.Scale().fit(X * np.nan), "NaN or infinite"),
        (lambda: fitted([td.Scale(fit_class=5)], X), "nothing to fit"),
        (lambda: td.Network([td.Dense(1)], (3,), target_transforms=[td.Scale()]), "regression only"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(td.Error, match=words):
        call()


def test_moments_keep_their_digits_beside_a_far_event_of_little_weight():
    x, weights = np.random.default_rng(0).normal(1e6, 1, (40_000, 2)), np.linspace(1, 2, 40_000)
    x[0], weights[0] = 1e15, 1e-20
    pca, covariance = td.PCA().fit(x, weights), np.cov(x.T, aweights=weights, bias=True)
    np.testing.assert_allclose(pca.offset, np.average(x, 0, weights), rtol=0, atol=1e-6)
    np.testing.assert_allclose(
        pca.factor.T @ covariance @ pca.factor, np.diag(np.linalg.eigvalsh(covariance)[::-1]), atol=1e-8
    )


@pytest.mark.parametrize("kind", [td.Uniformize, td.Gaussianize])
@pytest.mark.parametrize("events", [1, 2, 300, 2000])
def test_a_column_gets_the_same_table_alone_and_beside_others(kind, events):
    random = np.random.default_rng(0)
    x = random.standard_normal((events, 35)) ** 3
    x[:, 1], x[:, 2], x[:, 33] = 4, x[:, 2].round(), np.cumsum(random.pareto(0.5, events))
    together = kind().fit(x)
    assert together.knots.shape[1] <= 128
    for column in (0, 1, 2, 31, 32, 33, 34):
        alone = kind().fit(x[:, [column]])
        for part in ("knots", "values"):
            own = getattr(alone, part)[0]
            np.testing.assert_allclose(getattr(together, part)[column, : len(own)], own, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 40, 300, 511, 512])
def test_few_points_get_their_knots_among_the_landmarks_like_many(count):
    points = np.arange(count, dtype=np.float64)
    for weights in (np.ones(count), np.random.default_rng(0).exponential(size=count) ** 2):
        expected = summaries.landmarks(summaries.shares_below(weights), quantiles._LEVELS)
        np.testing.assert_array_equal(quantiles._candidates(points, weights)[0], expected)


@every_kind
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("events", [5, 70_000])
def test_one_value_that_is_not_finite_is_found_whatever_its_weight(kind, bad, events):
    x, weights = np.random.default_rng(0).standard_normal((events, 2), np.float32), np.ones(events)
    x[3, 1], weights[3] = bad, 1e-300
    with pytest.raises(td.DataError, match="NaN or infinite"):
        kind().fit(x, weights)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("change", "rounded"),
    [
        (lambda x: x, True),
        (lambda x: x * [1e-9, 1, 1e9, 1] + [0, 1e6, -1e12, 0], True),
        (lambda x: x * [1, 0, 1, 1] + 0.1, True),
        (lambda x: x @ [[1, 1, 0, 0], [0, 0.1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], True),
        (lambda x: x @ [[1, 1, 0, 0], [0, 1e-4, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], False),
        (lambda x: x * [1e-25, 1, 1, 1], False),
        (lambda x: x * [1e25, 1, 1, 1], False),
    ],
    ids=["plain", "scales", "constant", "correlated", "dependent", "tiny", "huge"],
)
def test_products_in_float32_keep_the_variance_of_every_direction(change, rounded, weighted):
    random = np.random.default_rng(0)
    x = change(random.standard_normal((20_000, 4))).astype(np.float32)
    weights = random.exponential(size=len(x)) if weighted else np.ones(len(x))
    with np.errstate(all="ignore"):
        assert bool(summaries.Moments._rounded(x, weights)) == rounded
    fit, varies = td.Decorrelate().fit(x, weights), np.ptp(x, axis=0) > 0
    y = (x - fit.offset) @ fit.factor
    np.testing.assert_allclose(np.cov(y.T, aweights=weights, bias=True), np.diag(varies), atol=3e-5)
    np.testing.assert_allclose(np.average(y, 0, weights), 0, atol=1e-6)
