"""The networks that are timed. Layers are plain descriptions, from which each peer builds its own network too."""

import functools
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np

import tmva_dnn as td


@dataclass(frozen=True, eq=False)
class Workload:
    """`hidden` layers and a last Dense(outputs). An epoch of its sample has `batches` full batches."""

    name: str
    shape: tuple
    hidden: list
    batch: int
    batches: int
    _: KW_ONLY
    task: str = "binary"
    outputs: int = 1
    dtype: str = "float32"
    optimizer: object = field(default_factory=lambda: td.Adam(1e-3))
    ragged: bool = False

    def __str__(self):
        return self.name

    @property
    def layers(self):
        return [replace(layer, name=f"layer{i}") for i, layer in enumerate([*self.hidden, td.Dense(self.outputs)])]

    @property
    def recurrent(self):
        return isinstance(self.hidden[0], td.RNN | td.LSTM | td.GRU)

    @property
    def images(self):
        return isinstance(self.hidden[0], td.Conv1D | td.Conv2D)

    @functools.cached_property
    def without_dropout(self):
        """The contenders draw different masks, so only this twin's losses can be compared."""
        kept = [layer for layer in self.hidden if not isinstance(layer, td.Dropout)]
        return self if kept == self.hidden else replace(self, hidden=kept)

    @functools.cached_property
    def weights(self):
        """Our usual start, but with biases and statistics that differ, so that a check sees them."""
        random = np.random.default_rng(0)
        start = td.Network(self.layers, self.shape, self.task, architecture="numpy", dtype=self.dtype).get_weights()
        return {
            name: values if "weight" in name else values + random.random(values.shape, np.float32) / 8
            for name, values in start.items()
        }

    def parts(self):
        """Each layer with its arrays by their own names."""
        for layer in self.layers:
            prefix = f"{layer.name}."
            yield layer, {name.removeprefix(prefix): w for name, w in self.weights.items() if name.startswith(prefix)}

    def network(self, architecture="cpu", threads=None, **options):
        options = {"architecture": architecture, "threads": threads, "dtype": self.dtype, "debug": False} | options
        net = td.Network(self.layers, self.shape, self.task, **options)
        net.set_weights(self.weights)
        return net

    def events(self, count):
        return np.random.default_rng(1).standard_normal((count, *self.shape), self.dtype)

    def labels(self, count):
        """Targets [count, outputs], class numbers, or for two classes 0.0 and 1.0."""
        random = np.random.default_rng(2)
        if self.task == "regression":
            return random.standard_normal((count, self.outputs), self.dtype)
        classes = random.integers(0, max(self.outputs, 2), count)
        return classes.astype(self.dtype) if self.task == "binary" else classes

    def lengths(self, count):
        """Drawn evenly from 1 to the maximum, as PyTorch takes no empty sequence."""
        return np.random.default_rng(3).integers(1, self.shape[0] + 1, count, np.int32) if self.ragged else None

    def expected(self, x, lengths=None):
        """The predictions in float64."""
        return self.network("numpy", dtype="float64").predict(x, lengths)


def _dense(units, activation, count=1):
    return [td.Dense(units, activation)] * count


def _conv(filters, count=1, kernel=3):
    return [td.Conv2D(filters, kernel, padding=kernel // 2, activation="relu")] * count


def _calorimeter(filters, units):
    return [*_conv(filters), td.BatchNorm(), *_conv(filters), td.MaxPool2D(2, 1), td.Flatten(), td.Dense(units, "relu")]


def _jet(first, second, units):
    return [*_conv(first, 2), td.MaxPool2D(2), *_conv(second, 2), td.MaxPool2D(2), td.Flatten(), *_dense(units, "relu")]


def _all_steps(units, dense):
    return [td.LSTM(units, return_sequences=True), td.Flatten(), td.Dense(dense, "tanh")]


WORKLOADS = [
    Workload("higgs_mlp", (7,), _dense(64, "tanh", 4), 128, 200),
    Workload("wide_mlp", (28,), _dense(300, "relu", 4), 256, 50),
    Workload("calo_cnn", (1, 16, 16), _calorimeter(10, 100), 100, 20),
    Workload("jet_cnn", (3, 32, 32), _jet(32, 64, 128), 128, 4),
    Workload("small_lstm", (10, 30), _all_steps(10, 64), 100, 100),
    Workload("track_lstm", (15, 15), [td.LSTM(100), td.Dense(20, "relu")], 256, 16),
    Workload("jet_gru", (20, 6), [td.GRU(128), td.Dense(64, "relu")], 256, 8),
    Workload("deep_lstm", (50, 512), [td.LSTM(512, layers=2)], 64, 4),
]

NEIGHBOURS = [
    Workload("near_higgs", (11,), _dense(50, "tanh", 3), 100, 200),
    Workload("near_wide", (35,), _dense(411, "relu", 3), 200, 50),
    Workload("near_calo", (2, 14, 19), _calorimeter(13, 70), 90, 20),
    Workload("near_jet", (4, 26, 30), _jet(24, 52, 100), 100, 4),
    Workload("near_small", (13, 21), _all_steps(14, 50), 70, 100),
    Workload("near_track", (22, 9), [td.LSTM(75), td.Dense(30, "relu")], 200, 16),
    Workload("near_gru", (17, 11), [td.GRU(150), td.Dense(40, "relu")], 300, 8),
    Workload("near_deep", (30, 300), [td.LSTM(420, layers=2)], 50, 4),
]
"""Shapes near the workloads, which show whether speed hangs on round or familiar sizes."""
