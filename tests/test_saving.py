"""Saves and exports that fail leave the former file whole."""

import errno
import multiprocessing
import os
import resource
import signal
import stat

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.data import writing
from tmva_dnn.formats.atomic import replacing

_ROOM = 3000  # bytes that a file may take
X, Y = np.random.default_rng(0).random((40, 2)), np.arange(40) % 2


def network(seed=0):
    return td.Network([td.Dense(300), td.Dense(1)], (2,), architecture="numpy", seed=seed)


def scores(net, path):
    writing.write(str(path), iter([{"score": net.predict(np.random.default_rng(1).random((2000, 2)))[:, 0]}]))


WRITERS = {
    "net.npz": (None, td.Network.save),
    "net.onnx": ("onnx", td.Network.to_onnx),
    "net.xml": (None, td.Network.to_tmva),
    "net.hpp": (None, td.Network.to_cpp),
    "apart.hpp": (None, lambda net, path: net.to_cpp(path, weights="file")),
    "report.html": ("matplotlib", lambda net, path: td.Report(net, (X, Y)).save(path)),
    "scores.csv": (None, scores),
    "scores.root": ("uproot", scores),
    "scores.parquet": ("pyarrow", scores),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_full_disk_or_a_kill_in_the_middle_of_writing(name, tmp_path, monkeypatch):
    """Past the limit on a file's size, a write fails or, if the signal is not ignored, ends the process at once."""
    extra, write = WRITERS[name]
    if extra:
        pytest.importorskip(extra)
    if name == "report.html":
        monkeypatch.setattr(td.Report, "figures", lambda self: {})
        monkeypatch.setattr("tmva_dnn.report.report.page", lambda *parts: str(parts) * 100)

    def attempt(path, action):
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (_ROOM, _ROOM))
        try:
            write(network(1), path)
        except OSError as error:
            os._exit(error.errno)

    write(network(), tmp_path / name)
    former = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for action, status in ((signal.SIG_IGN, errno.EFBIG), (signal.SIG_DFL, -signal.SIGXFSZ)):
        for path in (tmp_path / name, tmp_path / f"new_{name}"):
            child = multiprocessing.get_context("fork").Process(target=attempt, args=(path, action), daemon=True)
            child.start()
            child.join(60)
            assert child.exitcode == status
        left = [path for path in tmp_path.iterdir() if action == signal.SIG_IGN or not path.name.startswith(".")]
        assert {path: path.read_bytes() for path in left} == former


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


def test_a_later_save_removes_what_a_killed_one_left_and_nothing_else(tmp_path):
    left = {}
    for key, name in (("recent", "net.npz"), ("old", "net.npz"), ("foreign", "other.npz")):
        with pytest.raises(KeyboardInterrupt), replacing(tmp_path / name) as left[key]:
            raise KeyboardInterrupt
        left[key].touch()
    for key in ("old", "foreign"):
        os.utime(left[key], (0, 0))
    network().save(tmp_path / "net.npz")
    assert set(tmp_path.iterdir()) == {tmp_path / "net.npz", left["recent"], left["foreign"]}
