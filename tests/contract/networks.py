"""Small networks of every layer kind, with seeded events."""

from dataclasses import dataclass, field

import numpy as np

import tmva_dnn as td

EVENTS = 75


@dataclass(frozen=True, eq=False)
class Study:
    """A network and how it is trained. The last batch of an epoch is short, and some event weights are negative."""

    name: str
    layers: list
    shape: tuple | dict
    task: str = "binary"
    ragged: bool = False
    optimizer: object = field(default_factory=lambda: td.SGD(0.05, momentum=0.5))
    batch: int = 16

    def __str__(self):
        return self.name

    def network(self, architecture, variant):
        """The starting weights are exact in float32, and no bias is zero."""
        net = td.Network(self.layers, self.shape, self.task, architecture=architecture, seed=3, **variant._asdict())
        random = np.random.default_rng(4)
        weights = {name: w.astype(np.float32) for name, w in net.get_weights().items()}
        net.set_weights({name: w + random.random(w.shape, np.float32) / 64 for name, w in weights.items()})
        return net

    def events(self, count=EVENTS):
        """The arguments of `predict`."""
        random = np.random.default_rng(5)
        shapes = self.shape if isinstance(self.shape, dict) else {"x": self.shape}
        inputs = {name: random.standard_normal((count, *shape), np.float32) for name, shape in shapes.items()}
        lengths = None
        if self.ragged:
            sequence = next(iter(inputs.values()))
            lengths = random.integers(0, sequence.shape[1] + 1, count)
            sequence[np.arange(sequence.shape[1]) >= lengths[:, None]] = np.nan
        return {"x": inputs if isinstance(self.shape, dict) else inputs["x"], "lengths": lengths}

    def trained(self, architecture, variant):
        """Everything that a fit gives: losses, weights and predictions."""
        net, events, random = self.network(architecture, variant), self.events(), np.random.default_rng(6)
        if self.task == "regression":
            y = random.standard_normal((EVENTS, *net.output_shape), np.float32)
        else:
            y = random.integers(0, max(net.output_shape[0], 2), EVENTS)
        settings = {"epochs": 2, "batch_size": self.batch, "optimizer": self.optimizer, "patience": None}
        history = net.fit(**events, y=y, sample_weight=random.uniform(-0.3, 2, EVENTS), progress=False, **settings)
        losses = np.array(history.loss + history.validation_loss, variant.dtype)
        return {"losses": losses, "predictions": net.predict(**events), **net.get_weights()}


def _images(*layers):
    return [*layers, td.Flatten(), td.Dense(9, "tanh"), td.Dense(1)]


_CALORIMETER = _images(
    td.Conv2D(10, 3, padding=1, activation="relu"),
    td.BatchNorm(),
    td.Conv2D(10, 3, padding=1, activation="relu"),
    td.MaxPool2D(2, 1),
)
_STRIDED = _images(
    td.Conv2D(18, (3, 2), stride=2, padding="same", activation="elu"),
    td.Dropout(0.2),
    td.Conv2D(6, 2, groups=3, bias=False),
    td.AveragePool2D(2, padding=1, ceil_mode=True),
)
_BRANCHES = td.Join({"tracks": [td.LSTM(7)], "jet": [td.Dense(5, "relu")]})

ARCHETYPES = [
    Study("dense", [td.Dense(33, "tanh"), td.Dense(17, "relu"), td.Dense(1)], (7,)),
    Study("dense-wide", [td.Dense(600, "tanh"), td.Dense(600, "tanh"), td.Dense(1)], (9,), batch=25),
    Study("dense-multiclass", [td.Dense(20, "gelu"), td.Dropout(0.3), td.Dense(5)], (6,), "multiclass"),
    Study("dense-regression", [td.BatchNorm(), td.Dense(18, "selu"), td.Dense(3, bias=False)], (5,), "regression"),
    Study("batchnorm", [td.Dense(19), td.BatchNorm(), td.Activation("relu"), td.Dense(1)], (7,), batch=59),
    Study("conv-calorimeter", _CALORIMETER, (1, 6, 6)),
    Study("conv-strided", _STRIDED, (3, 7, 6)),
    Study("conv-1d", [td.Conv1D(17, 3, dilation=2), td.MaxPool1D(2), td.GlobalPool(), td.Dense(1)], (2, 13)),
    Study("conv-reshaped", _images(td.Dense(24), td.Reshape((2, 3, 4)), td.Conv2D(3, 2, activation="tanh")), (5,)),
    Study("lstm", [td.LSTM(10, return_sequences=True), td.Flatten(), td.Dense(8, "tanh"), td.Dense(1)], (4, 6)),
    Study("lstm-stack", [td.LSTM(17, 2, "bidirectional"), td.Dense(1)], (5, 3), ragged=True),
    Study("lstm-wide", [td.LSTM(300), td.Dense(1)], (2, 5), ragged=True, batch=32),
    Study("gru_linear", [td.GRU(33), td.Dense(9, "relu"), td.Dense(1)], (5, 6), ragged=True),
    Study("gru", [td.GRU(9, direction="reverse", linear_before_reset=False), td.Dense(3)], (4, 3), "multiclass"),
    Study("rnn", [td.RNN(12, return_sequences=True), td.SequencePool("mean"), td.Dense(1)], (5, 4), ragged=True),
    Study("sets", [td.Dense(18, "tanh"), td.BatchNorm(), td.SequencePool("max"), td.Dense(1)], (6, 4), ragged=True),
    Study("join", [_BRANCHES, td.Dense(6, "tanh"), td.Dense(1)], {"tracks": (4, 3), "jet": (2,)}, ragged=True),
]

# A generous epsilon keeps the rounding error of a nearly vanishing gradient from deciding a whole step.
_OPTIMIZERS = {
    "sgd": td.SGD(0.1),
    "adam": td.Adam(0.01, epsilon=1e-4),
    "adam-decay": td.Adam(0.01, 0.8, 0.9, 1e-4, weight_decay=0.5),
    "adagrad": td.Adagrad(0.02, epsilon=1e-3),
    "rmsprop": td.RMSProp(0.005, epsilon=1e-3),
    "rmsprop-momentum": td.RMSProp(0.005, momentum=0.6, epsilon=1e-3),
    "adadelta": td.Adadelta(epsilon=1e-4),
    "l1": td.SGD(0.1, l1=0.01),
    "l2": td.Adam(0.01, epsilon=1e-4, l2=0.02),
    "clip_norm": td.SGD(0.1, momentum=0.9, clip_norm=0.2, l2=0.01),
    "clip_value": td.Adam(0.01, epsilon=1e-4, clip_value=0.02),
    "schedule": td.SGD(0.2, schedule=td.CosineDecay(2)),
}
_MIXED = [td.LSTM(5, return_sequences=True), td.Conv1D(4, 2), td.Flatten(), td.Dense(17, "tanh"), td.Dense(1)]

STUDIES = [
    *ARCHETYPES,
    *(Study(f"dense-{name}", ARCHETYPES[0].layers, (7,), optimizer=rule) for name, rule in _OPTIMIZERS.items()),
    *(Study(f"mixed-{name}", _MIXED, (3, 4), optimizer=_OPTIMIZERS[name]) for name in ("adam-decay", "clip_norm")),
    Study("dense-wide-adam", ARCHETYPES[1].layers, (9,), optimizer=td.Adam(1e-3, epsilon=1e-3, clip_norm=1), batch=8),
    Study("dense-batch1", ARCHETYPES[0].layers, (7,), optimizer=td.SGD(0.01), batch=1),
]
