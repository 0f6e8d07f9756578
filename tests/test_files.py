"""Model files: round trips, the format's first version, damage, and saves that fail."""

import io
import json
import os
import pickle
import signal
import stat
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.formats.atomic import replacing
from tmva_dnn.layers import Layer

from .contract.networks import ARCHETYPES
from .contract.targets import Variant
from .processes import python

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


def test_a_file_of_version_1_still_loads(architecture):
    model = td.load(Path(__file__).with_name("version_1.npz"), architecture)
    np.testing.assert_allclose(model.predict(X)[:, 0], [0, 0, 0, 0, 0], atol=1e-5)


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


def test_a_changed_description_is_refused_or_runs(saved):
    """In a process with capped memory; `python -m tests.fuzz_description FILE ROUNDS SEED` runs it for longer."""
    assert int(python("-m", "tests.fuzz_description", saved, 400, 0).stdout) > 0


@pytest.mark.parametrize("fault", ["full disk", "kill"])
def test_a_failed_save_leaves_the_former_file(fault, tmp_path):
    """Past the limit on a file's size, a write fails or, if the signal is not ignored, ends the process."""
    path = tmp_path / "net.npz"
    path.write_bytes(b"former")
    program = f"""
        import resource, signal, sys, tmva_dnn as td
        net = td.Network([td.Dense(100)], (100,), architecture="numpy")
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if fault == "kill" else "SIG_IGN"})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
        net.save(sys.argv[1])
    """
    process = python("-c", program, path, check=False)
    assert path.read_bytes() == b"former"
    if fault == "kill":
        assert process.returncode == -signal.SIGXFSZ
    else:
        assert "File too large" in process.stderr
        assert os.listdir(tmp_path) == ["net.npz"]


def test_replacing_follows_links_and_keeps_a_private_file_private(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with replacing(link) as temporary:
        temporary.write_text("new")
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
    assert link.is_symlink() and path.read_text() == "new" and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_only_regular_files_are_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in (("pipe", "no regular file"), (".", "it is a folder"), ("absent/net.npz", "does not exist")):
        with pytest.raises(OSError, match=message):
            network().save(tmp_path / name)
    assert (tmp_path / "pipe").is_fifo() and os.listdir(tmp_path) == ["pipe"]
