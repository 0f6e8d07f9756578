"""Model files: round trips, the format's first version, damage and limits."""

import io
import json
import os
import pickle
import tracemalloc
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.layers import Layer

from .contract.networks import ARCHETYPES
from .contract.targets import Variant, assert_close
from .fuzz_description import places
from .processes import python

VERSION_1 = Path(__file__).with_name("version_1")
X = np.linspace(-2, 2, 5 * 36, dtype=np.float32).reshape(5, 1, 6, 6)


def network():
    layers = [
        *(td.Conv2D(2, 3, padding=1, activation="relu"), td.BatchNorm(), td.MaxPool2D(2), td.Reshape((3, 6))),
        *(td.LSTM(2, return_sequences=True), td.GRU(2), td.Dropout(0.1), td.Dense(1)),
    ]
    net = td.Network(layers, X.shape[1:], transforms=[td.Standardize()], architecture="numpy")
    net.fit(X, [0, 1, 0, 1, 1], epochs=2, validation=None, progress=False)
    return net


@pytest.fixture(params=["network", "graph"])
def saved(request, tmp_path):
    """A file of each kind."""
    net = network()
    (net if request.param == "network" else td.Model(net.graph())).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def contents(path):
    with np.load(path) as stored:
        arrays = dict(stored)
    return json.loads(arrays.pop("description").tobytes()), arrays


def rewrite(path, header, arrays, save=np.savez):
    text = header if isinstance(header, str) else json.dumps(header)
    save(path, description=np.frombuffer(text.encode(), np.uint8), **arrays)


@pytest.mark.parametrize("study", ARCHETYPES, ids=str)
def test_a_loaded_or_unpickled_network_predicts_the_same_bits(study, tmp_path):
    net, events = study.network("auto", Variant()), study.events(9)
    net.save(tmp_path / "any name")
    assert os.listdir(tmp_path) == ["any name"]
    for copy in (td.load(tmp_path / "any name"), pickle.loads(pickle.dumps(net))):
        np.testing.assert_array_equal(copy.predict(**events), net.predict(**events))


def test_a_loaded_network_trains_on_as_the_original_does(tmp_path):
    net = network()
    net.save(tmp_path / "net.npz")
    copy = td.load(tmp_path / "net.npz", "numpy")
    for each in (net, copy):
        each.fit(X, [1, 1, 0, 0, 1], epochs=2, batch_size=3, validation=None, progress=False)
    np.testing.assert_equal(copy.get_weights(), net.get_weights())


@pytest.mark.parametrize("name", ["network", "quantized"])
def test_files_of_version_1_still_load(name, architecture):
    """They hold every layer and transform, and the ops of inference. Never write them anew: users have such files."""
    if name == "quantized" and architecture not in ("numpy", "cpu"):
        pytest.skip("int8 runs on the host")
    model = td.load(VERSION_1 / f"{name}.npz", architecture)
    with np.load(VERSION_1 / "events.npz") as events, np.load(VERSION_1 / "expected.npz") as expected:
        results = {f"{name}/{key}": y for key, y in model.run(dict(events)).items()}
        assert_close(results, {key: y for key, y in expected.items() if key.startswith(name)}, name)
    assert model.labels.classes == ("light", "charm", "bottom")


def test_compression_byte_order_and_array_order_do_not_matter(saved):
    expected, (header, arrays) = td.load(saved).predict(X), contents(saved)
    foreign = {name: values.astype(values.dtype.newbyteorder(">"), order="F") for name, values in arrays.items()}
    rewrite(saved, header, foreign, np.savez_compressed)
    np.testing.assert_array_equal(td.load(saved).predict(X), expected)


def test_a_users_layer_does_not_displace_ours(tmp_path):
    @dataclass(frozen=True)
    class Flatten(Layer):
        def build(self, builder, flow):
            return flow

    td.Network([Flatten(name="own"), td.Flatten(), td.Dense(1)], (2, 3)).save(tmp_path / "net.npz")
    assert [type(layer) for layer in td.load(tmp_path / "net.npz").layers] == [Flatten, td.Flatten, td.Dense]


def test_a_cut_or_corrupted_file_is_refused_or_harmless(saved):
    whole, expected = saved.read_bytes(), td.load(saved, "numpy").predict(X)
    for size in range(0, len(whole), 211):
        saved.write_bytes(whole[:size])
        with pytest.raises(td.FormatError, match=r"model\.npz"):
            td.load(saved)
    random = np.random.default_rng(0)
    for place in [*range(0, 200, 3), *random.integers(0, len(whole), 150), *range(len(whole) - 90, len(whole))]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << random.integers(8)
        saved.write_bytes(damaged)
        try:
            model = td.load(saved, "numpy")
        except td.FormatError:
            continue
        np.testing.assert_array_equal(model.predict(X), expected)


def test_other_files_are_refused(tmp_path):
    path = tmp_path / "other.npz"
    for write, message in (
        (lambda: np.savez(path, a=np.ones(3)), "no model"),
        (lambda: path.write_bytes(pickle.dumps([1])), "no model file"),
        (lambda: rewrite(path, {"format": "tmva_dnn", "version": 2}, {}), "version 2.*upgrade"),
        (lambda: rewrite(path, {"format": "other", "version": 1}, {}), "no model"),
        (lambda: rewrite(path, "[" * 100_000, {}), "damaged"),
        (
            lambda: rewrite(path, f'{{"format": "tmva_dnn", "version": 1, "content": {"[" * 200}{"]" * 200}}}', {}),
            "nest",
        ),
        (lambda: rewrite(path, "{}", {"a": np.zeros(1 << 27, np.uint8)}, np.savez_compressed), "limit"),
    ):
        write()
        with pytest.raises(td.FormatError, match=message):
            td.load(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        td.load(tmp_path / "absent.npz")


def test_a_file_runs_no_code(saved):
    class Witness:
        def __reduce__(self):
            return Path.touch, (saved.with_name("ran"),)

    header, arrays = contents(saved)
    rewrite(saved, header, arrays | {"array_0": np.array([Witness()])})
    with pytest.raises(td.FormatError, match="array_0"):
        td.load(saved)
    rewrite(saved, header | {"content": {"class": "pathlib.Path", "fields": {}}}, arrays)
    with pytest.raises(td.FormatError, match=r"pathlib\.Path"):
        td.load(saved)
    assert not saved.with_name("ran").exists()


def test_an_array_cannot_ask_for_more_than_it_holds(saved):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (1 << 40,)})
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("huge.npy", header.getvalue())
    with pytest.raises(td.FormatError, match="huge"):
        td.load(saved)


def fields(description, kind):
    """Those of the first record of a class."""
    return next(c[k]["fields"] for c, k in places(description) if isinstance(c[k], dict) and c[k].get("class") == kind)


@pytest.mark.parametrize(
    ("name", "kind", "changes", "message"),
    [
        ("network", "layer.Dense", {"units": 10**10}, "must have the shape"),
        ("network", "layer.Dense", {"units": 10**10, "name": "new"}, "lacks the weight new.weight"),
        ("network", "layer.GRU", {"layers": 10**10}, "lacks the weight"),
        ("network", "layer.Conv2D", {"padding": 60_000}, "limit of 4 GiB"),
        ("network", "layer.MaxPool2D", {"stride": 10**10}, "limit of 65536"),
        ("network", "layer.Dense", {"units": "3"}, "no valid units"),
        ("quantized", "value.Tensor", {"shape": [10**6, 2, 10**6, 7]}, "limit of 4 GiB"),
        ("quantized", "op.Recurrent", {"layers": 10**10}, "weights"),
        ("quantized", "op.Range", {"count": 10**12}, "limit of 4 GiB|broadcast"),
    ],
)
def test_declared_sizes_are_refused_before_memory_is_taken(name, kind, changes, message, tmp_path):
    header, arrays = contents(VERSION_1 / f"{name}.npz")
    fields(header, kind).update(changes)
    rewrite(tmp_path / "large.npz", header, arrays)
    tracemalloc.start()
    try:
        with pytest.raises(td.FormatError, match=message):
            td.load(tmp_path / "large.npz")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["network", "quantized"])
def test_a_changed_description_is_refused_or_runs(name):
    """In a process with capped memory; `python -m tests.fuzz_description FILE ROUNDS SEED` runs it for longer."""
    assert int(python("-m", "tests.fuzz_description", VERSION_1 / f"{name}.npz", 80, 0).stdout) > 0
