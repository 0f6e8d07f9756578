"""Headers in ROOT's interpreter, through the example."""

import subprocess

import numpy as np
import pytest

import tmva_dnn as td

from ..conftest import CHECKOUT
from ..processes import python


def root(prefix, folder, *arguments):
    done = subprocess.run(
        [prefix / "bin" / "root", "-l", "-b", "-q", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0 and "warning:" not in done.stderr and "error:" not in done.stderr, done.stderr[:4000]
    return done.stdout


def test_the_example_adds_the_score_as_a_column(root_prefix, tmp_path):
    uproot = pytest.importorskip("uproot")
    python(CHECKOUT / "examples" / "rdataframe.py", cwd=tmp_path, TMVA_DNN_DEBUG="0")
    root(root_prefix, tmp_path, CHECKOUT / "examples" / "rdataframe.C")
    with uproot.open(tmp_path / "scored.root") as file:
        columns = file["events"].arrays(library="np")
    scores = columns.pop("score")
    np.testing.assert_allclose(scores, td.load(tmp_path / "higgs.npz").predict(columns)[:, 0], atol=1e-5)
    assert td.metrics.auc(columns["signal"], scores) > 0.7


def test_two_models_with_images_and_sequences(root_prefix, tmp_path):
    images = td.Network([td.Conv2D(16, 3, padding=1), td.MaxPool2D(2), td.Flatten(), td.Dense(1)], (16, 4, 4))
    steps = td.Network([td.LSTM(20), td.Dense(1)], (16, 16), dtype="float64")
    images.to_cpp(tmp_path / "images.hpp")
    steps.to_cpp(tmp_path / "steps.hpp", weights="file")
    (tmp_path / "both.C").write_text("""
        #include "images.hpp"
        #include "steps.hpp"
        template <class Session, class T> void score() {
            T x[256], y;
            for (int i = 0; i < 256; i++) x[i] = std::sin(i);
            Session().infer(x, 1, &y);
            printf("%.9f ", y);
        }
        void both() { score<images::Session, float>(), score<steps::Session, double>(); }""")
    scores, x = root(root_prefix, tmp_path, "both.C").split()[-2:], np.sin(np.arange(256))
    expected = images.predict(x.reshape(1, 16, 4, 4)), steps.predict(x.reshape(1, 16, 16))
    np.testing.assert_allclose(np.float64(scores), np.ravel(expected), atol=1e-5)
