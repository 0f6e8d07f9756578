"""Figures of merit against scikit-learn and SciPy, and the report that shows them."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import tmva_dnn as td

from .datasets.files import MASSES, higgs_files, small_network

reference, stats = pytest.importorskip("sklearn.metrics"), pytest.importorskip("scipy.stats")
pytest.importorskip("matplotlib")
pytest.importorskip("lark")

RANDOM = np.random.default_rng(0)
Y, WEIGHTS = RANDOM.integers(2, size=2000), RANDOM.uniform(0.1, 3, 2000)
SCORES = np.round(RANDOM.normal(Y), 1)
QUICK = {"epochs": 6, "optimizer": td.Adam(0.02), "progress": False}


def test_the_weighted_roc_curve_is_scikit_learns_with_ties():
    expected = reference.roc_curve(Y, SCORES, sample_weight=WEIGHTS, drop_intermediate=False)
    np.testing.assert_allclose(td.metrics.roc_curve(Y, SCORES[:, None], WEIGHTS), expected)
    assert td.metrics.auc(Y, SCORES, WEIGHTS) == pytest.approx(
        reference.roc_auc_score(Y, SCORES, sample_weight=WEIGHTS)
    )
    efficiency = td.metrics.signal_efficiency(Y, SCORES, WEIGHTS, rejection=10)
    assert efficiency == pytest.approx(np.interp(0.1, *expected[:2]))


def test_a_negative_weight_cancels_its_twin():
    y, scores, weights = np.r_[Y, Y[:500]], np.r_[SCORES, SCORES[:500]], np.r_[WEIGHTS, -WEIGHTS[:500]]
    assert td.metrics.auc(y, scores, weights) == pytest.approx(td.metrics.auc(Y[500:], SCORES[500:], WEIGHTS[500:]))


def test_the_overtraining_test_is_scipys():
    a, b = RANDOM.normal(0, 1, 3000), RANDOM.normal(0.05, 1, 2000)
    ours, theirs = td.metrics.kolmogorov_smirnov(a, b, np.full(3000, 7)), stats.ks_2samp(a, b)
    assert ours.distance == pytest.approx(theirs.statistic)
    assert ours.p_value == pytest.approx(theirs.pvalue, rel=0.1)


def test_the_confusion_matrix_is_scikit_learns():
    y, scores = RANDOM.integers(3, size=2000), RANDOM.random((2000, 3))
    expected = reference.confusion_matrix(y, scores.argmax(1), sample_weight=WEIGHTS)
    np.testing.assert_allclose(td.metrics.confusion_matrix(y, scores, WEIGHTS), expected)


@pytest.mark.parametrize(
    ("y", "scores", "message"),
    [
        ([1, 1], [0, 1], "background has no events"),
        ([-1, 1], [0, 1], "0 for background"),
        ([0, 1], [0, np.nan], "row 1"),
    ],
)
def test_metrics_refuse_what_has_no_curve(y, scores, message):
    with pytest.raises(td.DataError, match=message):
        td.metrics.auc(y, scores)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pictures, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.pictures += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_stands_alone_and_users_text_stays_text(tmp_path):
    odd = r"<script>$\oops{$ & 'x'"
    table = {
        odd: RANDOM.normal(2.0 * Y),
        "noise": RANDOM.normal(size=2000),
        "constant": np.ones(2000),
        "w": WEIGHTS - 0.3,
    }
    classes = {odd: td.Source(table | {"y": Y}, cut="y==1"), "rest": td.Source(table | {"y": Y}, cut="y==0")}
    train, test = td.Dataset(classes, [odd, "noise", "constant"], weight="w").split()
    net = small_network(3)
    report = td.Report(net, test, train, net.fit(train, **QUICK), title=odd)
    events = test.read()
    assert report.metrics["test AUC"] == td.metrics.auc(events.y, net.predict(test), events.weights)
    assert report.importance[odd] > 0.3 and abs(report.importance["noise"]) < 0.02 and not report.importance["constant"]
    report.save(tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert odd in page.texts and f"{report.metrics['test AUC']:.4f}" in page.texts
    assert not page.tags & {"script", "link"} and len(page.pictures) == 7
    for picture in page.pictures:
        assert ElementTree.fromstring(
            base64.b64decode(picture.removeprefix("data:image/svg+xml;base64,"))
        ).tag.endswith("svg")


def test_overtraining_shows():
    x, net = RANDOM.normal(size=(600, 30)), td.Network([td.Dense(64, "relu"), td.Dense(1)], (30,))
    net.fit(x[:300], Y[:300], **QUICK | {"epochs": 30, "validation": None})
    metrics = td.Report(net, (x[300:], Y[300:600]), (x[:300], Y[:300])).metrics
    assert metrics["overtraining p-value, signal"] < 1e-6 and metrics["training AUC"] > metrics["test AUC"] + 0.3


def test_multiclass_has_a_confusion_matrix():
    y = RANDOM.integers(3, size=900)
    x, net = RANDOM.normal(3 * np.eye(3)[y]), small_network(3, 3, task="multiclass")
    net.fit(x, y, **QUICK)
    report, chosen = td.Report(net, (x, y)), net.predict(x).argmax(1)
    assert report.metrics["accuracy"] == pytest.approx(reference.accuracy_score(y, chosen))
    shown = report.figures()["confusion"].axes[0].images[0].get_array()
    np.testing.assert_allclose(shown, reference.confusion_matrix(y, chosen, normalize="true"))


def test_regression_has_residuals():
    x, net = RANDOM.normal(size=(2000, 2)), small_network(2, 2, task="regression")
    report = td.Report(net, (x, 2 * x, WEIGHTS), (x, 2 * x), net.fit(x, 2 * x, **QUICK))
    assert report.metrics["test R²"] == pytest.approx(reference.r2_score(2 * x, net.predict(x), sample_weight=WEIGHTS))
    figures = report.figures()
    assert list(figures) == ["residuals", "loss", "importance", "inputs", "correlations"]
    assert len(figures["residuals"].axes) == 4


def test_the_features_of_a_sequence_are_ranked():
    tracks = td.Collection(["asinh(track_d0)", "sin(1000*track_pt)"], 8)
    data = td.Dataset(td.simulated.jets(1500), {"tracks": tracks, "jet": ["jet_eta"]}, label="signal")
    net = td.Network([td.Join({"tracks": [td.GRU(4)], "jet": []}), td.Dense(1)], {"tracks": (8, 2), "jet": (1,)})
    net.fit(data, **QUICK)
    report = td.Report(net, data)
    assert list(report.importance) == [*tracks.variables, "jet_eta"]
    assert max(report.importance, key=report.importance.get) == "asinh(track_d0)"
    assert report.figures()["inputs"].axes[0].get_xlabel() == "mean of asinh(track_d0)"


def test_a_report_on_more_events_than_fit_takes_a_random_part(tmp_path):
    data = td.Dataset(higgs_files(tmp_path, 4000, 2), MASSES, label="signal")
    with pytest.warns(UserWarning, match="one in 3 of 4,000 events"):
        assert td.Report(small_network(7), data, memory="1MB").metrics["test events"] == 1333


def test_a_classifier_is_not_judged_by_targets():
    with pytest.raises(td.DataError, match="class numbers from 0 to 2"):
        td.Report(td.Network([td.Dense(3)], (1,), "multiclass"), (np.zeros((4, 1)), [0.5, 1, 2, 7]))
