"""A fit that is broken off at any point resumes to the bits of an unbroken one."""

import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.formats import npz

from ..conftest import CHECKOUT
from .job import LONG, X, Y, assert_same, fit, network, outcome


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.npz"


def run(net, **arguments):
    return outcome(net, fit(net, **arguments))


@pytest.fixture
def every_file(monkeypatch, tmp_path):
    """A copy of each checkpoint that is written."""
    copies, write = [], npz.write

    def keeping(path, content):
        write(path, content)
        copies.append(shutil.copy(path, tmp_path / f"{len(copies)}.npz"))

    monkeypatch.setattr(npz, "write", keeping)
    return copies


def test_every_checkpoint_resumes_to_the_same_bits(architecture, path, every_file):
    settings = {"epochs": 12, "patience": 1, "batch_size": 20}
    expected = run(network(architecture), **settings)
    assert len(expected["loss"]) < 12
    assert_same(run(network(architecture), checkpoint=path, checkpoint_seconds=0, **settings), expected)
    assert any(0 < npz.read(copy)["fit"]["position"]["step"] < 20 for copy in every_file)
    for copy in list(every_file):
        assert_same(run(network(architecture), checkpoint=copy, **settings), expected)


def test_phases_resume(path, every_file):
    def trained(**arguments):
        phases = "LearningRate=0.01,MaxEpochs=2,DropConfig=0.2|Optimizer=SGD,LearningRate=0.1,BatchSize=50,MaxEpochs=2"
        net = td.Network.from_tmva_options(f"Layout=TANH|4,LINEAR:VarTransform=N:TrainingStrategy={phases}", (4,))
        return outcome(net, net.fit(X, Y, progress=False, **arguments))

    expected = trained(checkpoint=path, checkpoint_seconds=0)
    for copy in list(every_file):
        assert_same(trained(checkpoint=copy), expected)


def test_a_finished_fit_is_not_repeated_but_can_be_extended(path):
    expected, epochs = run(network(), checkpoint=path), []
    assert_same(run(network(), checkpoint=path, callbacks=[epochs.append]), expected)
    assert not epochs
    np.testing.assert_array_equal(td.load(path).predict(X), expected["scores"])
    assert_same(run(network(), checkpoint=path, epochs=9), run(network(), epochs=9))


def test_kills_at_random_moments(path):
    command, delays = [sys.executable, "-m", "tests.training.job", path], np.random.default_rng(0).uniform(0, 0.01, 4)
    for number, delay in zip([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL], delays, strict=True):
        with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            time.sleep(delay)
            process.send_signal(number)
            process.communicate(timeout=60)
        assert process.returncode == (143 if number == signal.SIGTERM else -number)
    resumed = subprocess.run(command, cwd=CHECKOUT, capture_output=True, check=True, timeout=120)
    assert int(resumed.stdout.split()[0]) > 0
    assert_same(dict(np.load(f"{path}.result.npz")), run(network(), **LONG))


@pytest.mark.parametrize(("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
@pytest.mark.parametrize("last", [2, 5])
def test_a_signal_leaves_a_checkpoint_and_a_usable_model(number, ending, last, path):
    net, handler = network(), signal.getsignal(number)
    with pytest.raises(ending):
        fit(net, checkpoint=path, callbacks=[lambda epoch: epoch.index == last and signal.raise_signal(number)])
    assert signal.getsignal(number) is handler
    assert net.steps_taken >= 25 * (last + 1)
    np.testing.assert_array_equal(td.load(path).predict(X), net.predict(X))
    assert_same(run(net, checkpoint=path), run(network()))


def test_the_programs_own_handler_runs_after_the_checkpoint(path):
    seen = []
    before = signal.signal(signal.SIGTERM, lambda *_: seen.append(td.load(path).steps_taken))
    try:
        with pytest.raises(SystemExit):
            fit(network(), checkpoint=path, callbacks=[lambda epoch: signal.raise_signal(signal.SIGTERM)])
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(seen) == 1
    assert seen[0] > 25


def test_a_failing_callback_loses_no_epoch(path):
    with pytest.raises(ZeroDivisionError):
        fit(network(), checkpoint=path, callbacks=[lambda epoch: 1 / (epoch.index - 3)])
    assert td.load(path).steps_taken == 100
    assert_same(run(network(), checkpoint=path), run(network()))


def test_a_fit_in_another_thread_writes_its_checkpoint(path):
    thread = threading.Thread(target=fit, args=[network()], kwargs={"checkpoint": path})
    thread.start()
    thread.join()
    assert td.load(path).steps_taken == 150


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        ({"seed": 1}, {}, "seed"),
        ({"dtype": "float64"}, {}, "dtype"),
        ({}, {"batch_size": 17}, "batch_size"),
        ({}, {"optimizer": td.Adam(0.02)}, "optimizer"),
        ({}, {"shuffle": False}, "shuffle"),
        ({}, {"y": ~Y}, "events"),
        ({}, {"validation": 0.3}, "events"),
    ],
)
def test_another_fit_is_refused_and_the_file_stays(options, arguments, words, path):
    fit(network(), checkpoint=path, epochs=1)
    content, net = path.read_bytes(), network(**options)
    with pytest.raises(td.OptionError, match=f"differs from this one in its .*{words}"):
        fit(net, checkpoint=path, **arguments)
    assert (path.read_bytes(), net.steps_taken) == (content, 0)


def test_other_files_are_not_overwritten(path):
    network().save(path)
    with pytest.raises(td.FormatError, match="no checkpoint"):
        fit(network(), checkpoint=path)
    path.write_text("notes")
    with pytest.raises(td.FormatError, match="damaged or no model"):
        fit(network(), checkpoint=path)
    assert path.read_text() == "notes"


@pytest.mark.parametrize(
    "change",
    [
        {"position": {"phase": 3}},
        {"position": {"epoch": "1"}},
        {"position": {"step": -1}},
        {"state": (np.zeros(3),) * 3},
        {"history": {"best_epoch": 9}},
        {"best": np.zeros(1)},
        {"statistics": ()},
    ],
)
def test_a_damaged_state_is_refused(change, path):
    fit(network(), checkpoint=path, epochs=1)
    content = npz.read(path)
    npz.write(path, content | {"fit": content["fit"] | change})
    with pytest.raises(td.FormatError, match="damaged"):
        fit(network(), checkpoint=path)


def test_a_path_that_cannot_be_written_fails_before_the_first_step(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        fit(net := network(), checkpoint=tmp_path / "missing" / "fit.npz")
    assert net.steps_taken == 0
