"""Replayed graphs, streaming, and where "auto" puts a model."""

import subprocess
import sys

import numpy as np
import pytest

import tmva_dnn as td

from ..conftest import CHECKOUT
from ..contract.targets import assert_close
from ..training.test_mpi import launcher

NETWORKS = {
    "resident": ([td.Dense(20, "tanh"), td.Dropout(0.1), td.Dense(1)], (6,)),
    "replayed": ([td.LSTM(9), td.BatchNorm(), td.Dropout(0.1), td.Dense(30, "tanh"), td.Dense(1)], (4, 3)),
    "images": ([td.Conv2D(4, 3, activation="tanh"), td.AveragePool2D(2), td.Flatten(), td.Dense(1)], (2, 6, 6)),
}


def fitted(name, architecture, **options):
    layers, shape = NETWORKS[name]
    x = np.random.default_rng(0).standard_normal((1003, *shape), np.float32)
    net = td.Network(layers, shape, architecture=architecture, debug=False, **options)
    y = x.reshape(len(x), -1)[:, 0] > 0
    history = net.fit(x, y, epochs=2, batch_size=16, optimizer=td.SGD(0.02, momentum=0.5), progress=False)
    return net.get_weights() | {"losses": np.float32(history.loss + history.validation_loss)}


@pytest.mark.parametrize("name", NETWORKS)
def test_many_steps_agree_with_numpy_and_streaming_changes_nothing(name, gpu):
    resident, streamed = fitted(name, gpu), fitted(name, gpu, data_limit=0)
    assert_close(resident, fitted(name, "numpy", dtype="float64"), name, slack=10)
    assert_close({"losses": streamed.pop("losses")}, {"losses": resident.pop("losses")}, name)
    assert_close(streamed, resident, name, slack=0)


def test_shuffling_ahead_gives_the_same_order(device):
    x = np.random.default_rng(0).standard_normal((12_000, 6), np.float32)
    weights = []
    for architecture in ("cuda", "numpy"):
        net = td.Network(*NETWORKS["resident"], architecture=architecture)
        net.fit(x, x[:, 0] > 0, epochs=3, batch_size=500, optimizer=td.SGD(0.1), validation=None, progress=False)
        weights.append(net.get_weights())
    assert_close(*weights, "", slack=10)


def test_steps_are_replayed_not_launched(device, monkeypatch):
    from tmva_dnn.backends.cuda.replay import Replay

    replays, run = [], Replay.run
    monkeypatch.setattr(Replay, "run", lambda self, *arguments: (replays.append(self), run(self, *arguments)))
    fitted("replayed", "cuda")
    assert len(set(replays)) <= 4 and len(replays) > 10


@pytest.mark.parametrize("name", NETWORKS)
def test_repeated_predictions_follow_their_inputs(name, gpu):
    """They are replayed after a few calls, and a larger call in between moves the arena."""
    net, reference = (td.Network(*NETWORKS[name], architecture=architecture) for architecture in (gpu, "numpy"))
    for seed, events in enumerate([20] * 6 + [900] + [20] * 6):
        x = np.random.default_rng(seed).standard_normal((events, *NETWORKS[name][1]), np.float32)
        assert_close({"y": net.predict(x)}, {"y": reference.predict(x)}, seed)


def test_replayed_calls_read_the_lengths_and_events_of_each_call(gpu):
    """The arrays' addresses come again and again, as they do in a loop."""
    from tmva_dnn.backends.cuda.arrays import DeviceArray
    from tmva_dnn.backends.cuda.driver import open_device

    net, reference = (td.Network(*NETWORKS["replayed"], architecture=name, debug=False) for name in (gpu, "numpy"))
    for seed, dtype in enumerate(["int32"] * 60 + ["int64", "int32"] * 3):
        random = np.random.default_rng(seed)
        x, lengths = random.standard_normal((20, 4, 3), np.float32), random.integers(-2, 7, 20).astype(dtype)
        y = net.predict(*(DeviceArray.of(open_device(0), array) for array in (x, lengths)))
        assert_close({"y": np.asarray(y)}, {"y": reference.predict(x, lengths.clip(0, 4))}, seed)
    assert all(call._replays for call in net._device_shortcut.__self__._calls.values())
    with pytest.raises(td.ShapeError, match="lengths"):
        net.predict(*(DeviceArray.of(open_device(0), array) for array in (x, lengths[:5])))
    assert_close({"y": np.asarray(net.predict(DeviceArray.of(open_device(0), x)))}, {"y": reference.predict(x)}, "")


@pytest.mark.parametrize("kind", ["sum", "mean", "max"])
def test_a_set_network_passes_over_padding(kind, device):
    """The lengths on the device go beyond both ends of their range."""
    from tmva_dnn.backends.cuda.arrays import DeviceArray

    layers, random = (
        [td.Dense(9, "tanh"), td.Dense(5, "elu"), td.SequencePool(kind), td.Dense(1)],
        np.random.default_rng(0),
    )
    x, lengths = random.standard_normal((30, 45, 3), np.float32), random.integers(-5, 52, 30, np.int32)
    x[np.arange(45) >= lengths[:, None]] = np.nan
    net, reference = (td.Network(layers, (45, 3), architecture=name) for name in ("cuda", "numpy"))
    y = net.predict(DeviceArray.of(device, x), DeviceArray.of(device, lengths))
    assert_close({"y": np.asarray(y)}, {"y": reference.predict(x, lengths.clip(0, 45))}, kind)
    steps = net._device_shortcut.__self__.explain(30).steps
    assert [step.op for step in steps] == ["DenseChain", "SequencePool", "Dense"]


def test_weights_that_overflow_in_the_last_step_are_noticed(gpu):
    net, x = td.Network([td.Dense(1)], (2,), "regression", architecture=gpu), np.full((4, 2), 1e3, np.float32)
    with pytest.raises(td.DivergenceError):
        net.fit(x, np.full(4, 1e9), epochs=1, optimizer=td.SGD(1e30), validation=None, progress=False)


def test_a_command_waits_only_for_those_that_touch_its_memory(device):
    from tmva_dnn.backends.cuda.commands import LibraryCall
    from tmva_dnn.backends.cuda.replay import predecessors

    def command(reads, writes):
        made = LibraryCall("", print, ())
        made.reads, made.writes = ([("arena", *span) for span in spans] for spans in (reads, writes))
        return made

    a, b, c, both = (0, 4), (4, 8), (8, 12), (0, 8)
    queue = [command([], [a]), command([a], [b]), command([a], [c]), command([], [both]), command([c], [])]
    assert predecessors(queue) == [[], [0], [0], [2, 1], [2]]
    for number, strand in enumerate((0, 0, 1, 1)):
        queue[number].strand = "pair", strand
    assert predecessors(queue) == [[], [0], [], [2], [2]]


def test_two_ranks_train_like_one_process(gpu):
    command = [launcher(), "-n", "2", sys.executable, "-m", "mpi4py", "-m", "tests.gpu.ranks", gpu]
    job = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=240)
    assert (job.returncode, job.stdout.count("done")) == (0, 2), job.stderr


def test_auto_takes_the_gpu_only_where_it_pays(device):
    net = td.Network([td.Dense(300, "relu"), td.Dense(300, "relu"), td.Dense(1)], (28,))
    assert not net.explain(1).architecture.startswith("cuda")
    assert net.explain(10**7).architecture.startswith("cuda")
    x = np.zeros((64, 28), np.float32)
    assert net.fit(x, np.arange(64) % 2, epochs=1, progress=False).architecture != "cuda"


def test_a_model_from_the_gpu_loads_elsewhere(gpu, tmp_path):
    layers, shape = NETWORKS["replayed"]
    net, x = td.Network(layers, shape, architecture=gpu), np.random.default_rng(0).standard_normal((50, *shape))
    net.fit(x, np.arange(50) % 2, epochs=1, progress=False)
    net.save(tmp_path / "net.npz")
    assert_close({"y": td.load(tmp_path / "net.npz", "numpy").predict(x)}, {"y": net.predict(x)}, gpu)
