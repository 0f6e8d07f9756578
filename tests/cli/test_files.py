"""`predict`, `convert`, `inspect` and `architectures`."""

import os
from pathlib import Path

import numpy as np
import pytest
import uproot

import tmva_dnn as td

from ..datasets.files import MASSES, small_network, write_trees
from .conftest import TRAIN


@pytest.fixture
def expected(run):
    """Trains net.npz, and gives its scores for both files."""
    run(f"{TRAIN} --epochs 1")
    columns = uproot.concatenate("part*.root:events", MASSES, library="np")
    return td.load("net.npz").predict(np.stack([columns[name] for name in MASSES], axis=1))[:, 0]


def scores(path="scores.root", tree="scores"):
    with uproot.open(path) as file:
        assert file[tree].classname == "TTree"
        return file[tree].arrays(library="np")


def test_predict_writes_one_score_for_each_event_in_order(run, expected):
    run("predict net.npz part001.root part000.root -o scores.root --output-tree friend --branch dnn")
    np.testing.assert_allclose(scores(tree="friend")["dnn"], np.roll(expected, 500), atol=1e-6)


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_predict_writes_tables(run, expected, name):
    pandas = pytest.importorskip("pandas")
    run(f"predict net.npz 'part*.root' -o {name}")
    table = pandas.read_csv(name) if name.endswith(".csv") else pandas.read_parquet(name)
    np.testing.assert_allclose(table["score"], expected, atol=1e-6)


def test_an_option_of_another_format_is_refused(run, expected):
    Path("events.csv").write_text(f"{','.join(MASSES)}\n{','.join('1' * len(MASSES))}\n")
    for words, message in {
        "events.csv --tree events": "tree='events' is for ROOT files",
        "part000.root --decimal ,": "decimal=',' is for CSV files",
    }.items():
        assert message in run(f"predict net.npz {words} -o scores.root", check=False).err
    run("predict net.npz events.csv part000.root --tree events --decimal . -o scores.root")
    assert len(scores()["score"]) == 501


def test_events_without_a_score_keep_their_place(run, expected):
    write_trees("gaps.root", t={name: np.array([90, np.nan, 90]) for name in MASSES})
    assert "1 of them hold NaN" in run("predict net.npz gaps.root -o scores.root").out
    assert np.isnan(scores()["score"]).tolist() == [False, True, False]
    write_trees("empty.root", t={name: np.zeros(0) for name in MASSES})
    run("predict net.npz empty.root -o scores.root --force")
    assert len(scores()["score"]) == 0


def test_each_class_gets_a_branch(run):
    classes = "--class 'W+jets=part000.root' --class top=part001.root --class Z=part000.root"
    run(f"train {classes} --variables m_bb --epochs 1 --no-report -o net.npz")
    run("predict net.npz part000.root -o scores.root")
    assert list(scores()) == ["score_W_jets", "score_top", "score_Z"]
    np.testing.assert_allclose(sum(scores().values()), 1, atol=1e-6)


def test_a_weight_file_of_tmva_scores_a_tree_through_its_own_expressions(run, shared):
    folder = shared / "tmva_reference" / "dense_expressions_spectator_decorr"
    reader, variables = np.load(folder / "expected.npz"), td.load(folder / "weights.xml").labels.variables
    assert [variable.expression for variable in variables] == ["var1+var2", "var1-var2", "var3", "abs(var4)*2"]
    total, difference, third, double = reader["inputs"][:60].T.astype(float)  # the last rows are out of range
    columns = {"var1": (total + difference) / 2, "var2": (total - difference) / 2, "var3": third, "var4": -double / 2}
    run(f"predict '{folder}/weights.xml' {write_trees('events.root', t=columns)} -o scores.root")
    np.testing.assert_allclose(scores()["score"], reader["outputs"][:60, 0], atol=1e-5)


def test_predict_destroys_nothing(run, expected):
    Path("scores.root").write_text("former")
    Path("part001.root").write_bytes(Path("part001.root").read_bytes()[:3000])
    small_network(7).save("nameless.npz")
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    for line, message in {
        "net.npz part000.root -o scores.root": "--force replaces it",
        "net.npz part000.root -o ./part000.root --force": "would destroy",
        "net.npz part000.root part001.root -o scores.root --force -q": "part001.root: it is damaged",
        "net.npz part000.root -o scores.h5": "must end in",
        "net.npz part000.root -o new.root --branch 'a b'": "letters, digits and underscores",
        "nameless.npz part000.root -o new.root": "--variables",
        "part000.root net.npz -o new.root": "cannot load part000.root",
    }.items():
        result = run(f"predict {line}", check=False)
        assert result.status == 1 and message in result.err and len(result.err.splitlines()) == 1
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


@pytest.mark.parametrize("name", ["net.onnx", "net.weights.xml"])
def test_a_converted_model_keeps_its_names_and_scores(run, expected, name):
    pytest.importorskip("onnx")
    run(f"convert net.npz {name}")
    run(f"convert {name} back.npz")
    run("predict back.npz 'part*.root' -o scores.root")
    np.testing.assert_allclose(scores()["score"], expected, atol=1e-5)
    assert "m_wwbb" in run(f"inspect {name}").out


def test_convert_writes_cpp(run, expected):
    run("convert net.npz net.hpp")
    assert "Session" in Path("net.hpp").read_text()
    assert "must end in one of" in run("convert net.npz net.pt", check=False).err


def test_inspect_shows_models_and_files(run, expected):
    out = run("inspect net.npz --plan 16").out
    assert "8,897 weights" in out and "m_bb" in out and "scratchpad" in out
    assert run("inspect part000.root").out.splitlines()[:2] == ["part000.root:events: 500 entries", "  m_jj"]


def test_architectures_are_listed_with_reasons(run):
    assert [line.split()[0] for line in run("architectures").out.splitlines()[1:]] == list(td.architectures())


@pytest.mark.parametrize("name", ["", "train", "predict", "convert", "inspect", "architectures", "demo"])
def test_help(run, name):
    assert run(f"{name} --help").out.startswith(f"usage: tmva-dnn {name}")
