"""Training on datasets that exceed the memory that they may take."""

import os
import tempfile
import threading

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.data.background import ahead
from tmva_dnn.data.budget import in_bytes
from tmva_dnn.training.stepping import Stepper

from ..processes import python
from .files import MASSES, higgs_files, small_network

EVENTS = 20_000
SMALL = {"memory": "200kB", "progress": False}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return higgs_files(tmp_path_factory.mktemp("parts"), EVENTS, 8)


@pytest.fixture
def seen(monkeypatch):
    """The first input, the target and the weight of each event that the trainer gets, in order."""
    taken, original = [], Stepper._watched

    def watched(self, part, loss):
        sample, rows = part
        taken.append(np.stack([sample.inputs["x"][rows, 0], sample.targets[rows, 0], sample.weights[rows]], axis=1))
        return original(self, part, loss)

    monkeypatch.setattr(Stepper, "_watched", watched)
    return taken


def test_every_event_comes_once_an_epoch_in_batches_that_mix_sorted_files(files, seen):
    data = td.Dataset(files, ["number"], label="signal", weight="1+3*signal")
    small_network(1).fit(data, epochs=2, batch_size=100, validation=4000, **SMALL)
    assert max(map(len, seen)) < EVENTS / 20
    first, second = np.concatenate(seen).reshape(2, EVENTS, 3)
    np.testing.assert_array_equal(first[16_000:], second[16_000:])
    assert (first[:16_000, 0] == second[:16_000, 0]).mean() < 0.01
    events = data.read()
    file_of = np.argsort(events.x[:, 0]) * 8 // EVENTS
    for numbers, signal, weights in (first.T, second.T):
        np.testing.assert_array_equal(np.sort(numbers), np.arange(EVENTS))
        np.testing.assert_array_equal(signal, file_of[numbers.astype(int)] >= 4)
        np.testing.assert_allclose(weights, 1)
        assert all(len(set(batch)) == 8 for batch in file_of[numbers[:16_000].astype(int)].reshape(-1, 100))
        assert np.abs(signal[:16_000].reshape(-1, 100).mean(axis=1) - 0.5).max() < 0.2
        assert abs(signal[16_000:].mean() - 0.5) < 0.01


def test_the_auc_is_that_of_training_in_memory(files, architecture):
    train, test = td.Dataset(files, MASSES, label="signal").split()
    aucs = []
    for memory in ("200kB", "1GB"):
        net = small_network(7, transforms=[td.Gaussianize()], architecture=architecture)
        net.fit(train, epochs=8, optimizer=td.Adam(0.01, schedule=td.CosineDecay(8)), memory=memory, progress=False)
        aucs.append(td.metrics.auc(test.read().y, net.predict(test)))
    assert aucs[0] != aucs[1] and abs(aucs[0] - aucs[1]) < 0.01 and aucs[0] > 0.77


def test_transforms_and_losses_are_those_of_all_events(files):
    """A rate of zero leaves the weights alone, so both fits must give the same model."""
    data = td.Dataset(files, MASSES[:4], targets=MASSES[4:], weight="m_bb-50")
    results = []
    for memory in ("200kB", "1GB"):
        chains = {"transforms": [td.Normalize(), td.Decorrelate()], "target_transforms": [td.Standardize()]}
        net = small_network(4, 3, task="regression", **chains)
        history = net.fit(
            data, epochs=1, optimizer=td.SGD(0), validation=data.split()[1], memory=memory, progress=False
        )
        results.append([*history.loss, *history.validation_loss, *net.predict(data)[::500].ravel()])
    np.testing.assert_allclose(*results, rtol=1e-4)


def test_named_sequences_stream_with_a_tuple_for_validation():
    variables = {"tracks": td.Collection(["asinh(track_d0)"], 8, sort_by="track_d0"), "jet": ["log(jet_pt)"]}
    train, test = td.Dataset(td.simulated.jets(3000), variables, label="signal").split()
    held, losses = test.read(), []
    layers = [td.Join({"tracks": [td.GRU(4)], "jet": []}), td.Dense(1)]
    options = {"optimizer": td.SGD(0), "validation": (held.x, held.y, None, held.lengths), "progress": False}
    for memory in ("200kB", "1GB"):
        net = td.Network(layers, {"tracks": (8, 1), "jet": (1,)}, transforms={"tracks": [td.Standardize()]})
        history = net.fit(train, epochs=1, memory=memory, **options)
        losses.append(history.loss + history.validation_loss)
    np.testing.assert_allclose(*losses, rtol=1e-5)


def test_a_streamed_fit_resumes_within_an_epoch_to_the_same_bits(files, tmp_path, monkeypatch):
    data, original = td.Dataset(files, MASSES, label="signal"), Stepper.train

    def fitted(**options):
        net = small_network(7, transforms=[td.Standardize()])
        net.fit(data, epochs=2, **options, **SMALL)
        return net.get_weights()

    def interrupted(self, cursor, first, rates):
        if self.trainer.steps > 170:
            os.kill(os.getpid(), 2)
        return original(self, cursor, first, rates)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "train", interrupted)
        fitted(checkpoint=tmp_path / "fit.npz")
    assert 170 < td.load(tmp_path / "fit.npz").steps_taken < 250
    np.testing.assert_equal(fitted(checkpoint=tmp_path / "fit.npz"), fitted())


def test_nothing_is_left_behind(files, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    threads, listings = threading.active_count(), []
    callbacks = [lambda epoch: listings.append(os.listdir(tmp_path))]
    small_network(7).fit(td.Dataset(files, MASSES, label="signal"), epochs=1, callbacks=callbacks, **SMALL)
    assert listings == [[]] and threading.active_count() == threads


def test_a_lack_of_room_names_the_folder(files, tmp_path):
    program = f"""
        import resource, tmva_dnn as td
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        td.Network([td.Dense(1)], (1,)).fit(td.Dataset({files!r}, ["m_bb"], label="signal"), memory="200kB")
    """
    last = python("-c", program, check=False, TMPDIR=str(tmp_path)).stderr.splitlines()[-1]
    assert f"cannot keep the events in {tmp_path}" in last and "set TMPDIR" in last


def test_what_streaming_cannot_do_is_refused(files):
    data = td.Dataset(files, MASSES, label="signal")
    with pytest.raises(td.OptionError, match="shuffle=False"):
        small_network(7).fit(data, shuffle=False, **SMALL)
    with pytest.raises(td.DataError, match="2 classes"):
        small_network(7, 3, task="multiclass").fit(data, **SMALL)
    with pytest.raises(td.DataError, match="y is missing"):
        small_network(7).fit(td.Dataset(files, MASSES), **SMALL)


def test_sizes():
    assert [in_bytes(size) for size in ("500MB", "1.5 GiB", "4g", 10**6)] == [5 * 10**8, 3 << 29, 4 * 10**9, 10**6]
    for size in ("500", 4, 1e9, "-1GB"):
        with pytest.raises(td.OptionError, match="memory"):
            in_bytes(size)


def test_the_next_item_is_made_while_the_caller_holds_one():
    made = [threading.Event() for _ in range(3)]
    items = ahead(event.set() or event for event in made)
    assert next(items) is made[0]
    assert made[1].wait(60) and not made[2].is_set()
    assert list(items) == made[1:]


def test_a_checkpoint_of_another_balance_is_refused(tmp_path):
    table, options = td.simulated.higgs(3000), {"epochs": 1, "checkpoint": tmp_path / "fit.npz", **SMALL}
    small_network(7).fit(td.Dataset(table, MASSES, label="signal", weight=2), **options)
    with pytest.raises(td.OptionError, match="in its events"):
        small_network(7).fit(td.Dataset(table, MASSES, label="signal", weight=2, balance=None), **options)
