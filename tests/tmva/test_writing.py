"""`to_tmva`, held against the real TMVA::Reader."""

import functools
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import tmva_dnn as td

from .files import NAMES, agrees, reference, root_python
from .networks import CASES, trained

trained = functools.cache(trained)


@pytest.mark.parametrize("name", CASES)
def test_we_read_our_own_values_back(name, tmp_path):
    net, x = trained(name)
    net.to_tmva(tmp_path / "net.xml")
    agrees(td.load(tmp_path / "net.xml").predict(x.reshape(len(x), -1)), net.predict(x), 3e-5)


@pytest.mark.parametrize("activation", [None, "relu"])
def test_the_convolution_that_stands_for_a_batch_norm_takes_no_step(activation, tmp_path):
    layers = [td.Conv2D(3, 2, activation=activation), td.BatchNorm(), td.Conv2D(3, 1), td.Flatten(), td.Dense(1)]
    net, x = td.Network(layers, (2, 4, 4)), np.random.default_rng(0).normal(1, 2, (64, 2, 4, 4))
    net.fit(x, x[:, 0, 0, 0] > 1, epochs=3, validation=None, progress=False)
    net.to_tmva(tmp_path / "net.xml")
    model = td.load(tmp_path / "net.xml")
    agrees(model.predict(x), net.to("numpy").predict(x), 3e-5)
    assert [step.op for step in model.explain().steps].count("Conv") == (3 if model.architecture == "numpy" else 2)


def scored_by_root(root_prefix, folder, models):
    """TMVA::Reader's values for each pair of a model and its events."""
    for name, (model, x) in models.items():
        model.to_tmva(folder / f"{name}.xml")
        np.save(folder / f"{name}.npy", x)
    python = root_python(root_prefix)
    script = Path(__file__).with_name("evaluate_with_root.py")
    done = subprocess.run([python, script, *models], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return {name: np.load(folder / f"{name}.out.npy") for name in models}


def test_the_reader_returns_our_values(root_prefix, tmp_path):
    models = {name: trained(name) for name in CASES}
    for name, scores in scored_by_root(root_prefix, tmp_path, models).items():
        net, x = models[name]
        agrees(scores, net.predict(x))


@pytest.mark.filterwarnings("ignore:.*as it was trained")
def test_a_rewritten_file_is_free_of_the_readers_defects(root_prefix, shared, tmp_path):
    defects = ("1_conv_bnorm", "2_array_transform", "3_class_transform", "6_legacy_activations")
    models = {name: reference(shared, name)[:2] for name in (*NAMES, *defects)}
    models = {name: (td.load(path), x) for name, (path, x) in models.items()}
    for name, scores in scored_by_root(root_prefix, tmp_path, models).items():
        model, x = models[name]
        agrees(scores, model.predict(x))


@pytest.mark.parametrize(
    ("layers", "shape", "words"),
    [
        ([td.Dense(4, "gelu", name="wide")], (3,), "wide.*gelu"),
        ([td.LSTM(4, direction="bidirectional")], (4, 3), "lstm_1.*run forward"),
        ([td.LSTM(4, peepholes=True)], (4, 3), "lstm_1"),
        ([td.SequencePool()], (4, 3), "sequencepool_1"),
        ([td.MaxPool2D(3, padding=1), td.Flatten()], (1, 6, 6), "maxpool2d_1.*padding"),
        ([td.Join({"a": [], "b": []})], {"a": (2,), "b": (2,)}, "one input"),
    ],
)
def test_what_tmva_lacks_is_named_and_the_old_file_stays(layers, shape, words, tmp_path):
    (tmp_path / "net.xml").write_text("old")
    with pytest.raises(td.UnsupportedError, match=words):
        td.Network([*layers, td.Dense(1)], shape).to_tmva(tmp_path / "net.xml")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_lengths_and_unfitted_transforms_are_refused(tmp_path):
    net = td.Network([td.LSTM(2), td.Dense(1)], (3, 2), transforms=[td.Standardize()])
    with pytest.raises(td.DataError, match="call fit first"):
        net.to_tmva(tmp_path / "net.xml")
    net.fit(np.ones((4, 3, 2)), [0, 1, 0, 1], lengths=[1, 2, 3, 0], epochs=1, progress=False)
    with pytest.raises(td.UnsupportedError, match="lengths"):
        net.to_tmva(tmp_path / "net.xml")


def test_names_stay_text(tmp_path):
    names = ['a<b && c>"d"', "</Variables>", "größe := x&1"]
    td.Network([td.Dense(1)], (3,)).to_tmva(tmp_path / "net.xml", variables=names)
    written = ElementTree.parse(tmp_path / "net.xml").findall("Variables/Variable")
    assert [entry.get("Expression") for entry in written] == [*names[:2], "x&1"]
    with pytest.raises(td.OptionError, match="list of 3"):
        td.Network([td.Dense(1)], (3,)).to_tmva(tmp_path / "net.xml", variables=["a"])
