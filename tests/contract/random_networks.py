"""Networks drawn from a seed, for the combinations of layers, sizes and fusions that nobody thought to list."""

import numpy as np

import tmva_dnn as td
from tmva_dnn.graph.ops.recurrent import DIRECTIONS

from .networks import Study

# Functions with a kink are left to the fixed cases: in a random one, rounding may put an input on its other side.
_SMOOTH = (None, "tanh", "sigmoid", "elu", "gelu", "softsign", "silu")


class _Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng([7, seed])

    def size(self, low, high):
        """Small sizes are likelier."""
        return int(low * ((high + 1) / low) ** self.random.random())

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def extras(self):
        return self.one([], [], [td.BatchNorm(epsilon=0.01)], [td.Dropout(0.2)], [td.Activation("tanh")])

    def dense(self, most=150):
        return [td.Dense(self.size(1, most), self.one(*_SMOOTH), bias=self.one(True, True, False)), *self.extras()]

    def images(self):
        axes, channels = self.one(1, 2, 2, 2), self.size(1, 40)
        shape, layers = (channels, *(self.size(2, 20 if axes == 2 else 90) for _ in range(axes))), []
        for _ in range(self.one(1, 2, 3)):
            kernel, stride, dilation = self.one(1, 2, 3, 3, 3, 5), self.one(1, 1, 1, 2), self.one(1, 1, 1, 2)
            groups = self.one(1, 1, 1, channels)
            channels = groups * self.size(1, 40 if groups == 1 else 2)
            conv = (td.Conv1D, td.Conv2D)[axes - 1]
            layers += [conv(channels, kernel, stride, "same", dilation, self.one(*_SMOOTH), groups=groups)]
            pool = self.one(*((td.MaxPool1D, td.AveragePool1D), (td.MaxPool2D, td.AveragePool2D))[axes - 1])
            pooling = [pool(self.one(2, 3), self.one(1, 2), self.one(1, "same"))] * self.one(0, 1)
            layers += self.one([*pooling, *self.extras()], pooling)
        return shape, [*layers, self.one(td.Flatten(), td.GlobalPool())]

    def sequences(self):
        layers = self.one([], [], self.dense(40))
        for _ in range(self.one(0, 1, 1)):
            layers += [self._cell(return_sequences=True), *self.extras()]
        last = self.one(self._cell(), self._cell(), td.SequencePool("mean"), td.Flatten())
        return (self.size(1, 12), self.size(1, 40)), [*layers, last]

    def vectors(self):
        return (self.size(1, 200),), self.dense(500)

    def _cell(self, **options):
        kind = self.one(td.RNN, td.LSTM, td.GRU)
        if kind is td.GRU:
            options["linear_before_reset"] = self.one(True, False)
        return kind(self.size(1, 140), self.one(1, 1, 2), self.one("forward", *DIRECTIONS), **options)


def random_study(seed):
    draw = _Draw(seed)
    family = (draw.images, draw.sequences, draw.images, draw.sequences, draw.vectors)[seed % 5]
    (shape, layers), task = family(), draw.one("binary", "multiclass", "regression")
    layers += [*draw.one([], draw.dense()), td.Dense(1 if task == "binary" else draw.size(2, 20))]
    ragged = family == draw.sequences and draw.one(True, False)
    return Study(f"random-{seed}", layers, shape, task, ragged, td.SGD(0.002, 0.5), draw.one(6, 12, 20, 30, 54, 60))
