"""The estimators under scikit-learn's own checks and tools."""

import numpy as np
import pytest

import tmva_dnn as td

pytest.importorskip("sklearn")

from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from tmva_dnn.sklearn import NetworkClassifier, NetworkRegressor


@pytest.mark.parametrize("estimator", [NetworkClassifier(), NetworkRegressor()], ids=str)
def test_passes_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert not {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert sum(result["status"] == "passed" for result in results) > 40


def test_grid_search_in_a_pipeline_finds_the_rate_that_learns():
    x, y = make_classification(600, 8, n_informative=4, class_sep=2, random_state=0)
    pipeline = make_pipeline(PCA(6), NetworkClassifier([td.Dense(16, "tanh"), td.Dropout(0.1), 8], epochs=20))
    search = GridSearchCV(pipeline, {"networkclassifier__learning_rate": [1e-7, 1e-2]}, scoring="roc_auc", cv=2)
    assert search.fit(x, y).best_params_ == {"networkclassifier__learning_rate": 1e-2}
    assert search.best_score_ > 0.9


def test_cross_validates_targets_far_from_zero():
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = 1e6 + 50 * x[:, :2]
    assert cross_val_score(NetworkRegressor(32, learning_rate=1e-2, epochs=30), x, y, cv=2).min() > 0.95


def test_the_network_keeps_a_frames_names_and_the_classes():
    frame = pytest.importorskip("pandas").DataFrame(td.simulated.higgs(1200))
    y = np.where(frame.pop("signal"), "top", "higgs")
    estimator = NetworkClassifier(epochs=2).fit(frame, y)
    assert estimator.history_.validation_loss
    assert estimator.network_.labels.classes == ("higgs", "top")
    np.testing.assert_array_equal(
        estimator.network_.predict(frame.iloc[:, ::-1]), estimator.predict_proba(frame)[:, 1:]
    )


def test_a_misspelt_auto_is_refused():
    with pytest.raises(td.OptionError, match="transforms"):
        NetworkRegressor(transforms="standard").fit([[0.0], [1.0]], [0, 1])
