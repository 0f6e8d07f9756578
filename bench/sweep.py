"""Workloads drawn from a seed, far from the usual ones. A name tells the family, sizes, batch and extras."""

import functools
import itertools

import numpy as np

import tmva_dnn as td

from .workloads import Workload

_STEP_WORK = 2e9  # the most multiply-adds in a batch's forward pass; a larger batch is halved until it fits
_EPOCH_WORK = 2e9
_OPTIMIZERS = (td.Adam(1e-3), td.SGD(1e-3, 0.9), td.RMSProp(1e-4), td.Adagrad(1e-3), td.Adadelta(0.1))


def _spread(random, low, high, count):
    """Sizes in random order that are roughly even on a logarithmic scale, with both ends among them."""
    places = np.arange(count) + np.pad(random.uniform(-0.5, 0.5, count - 2), 1)
    return random.permutation(np.rint(low * (high / low) ** (places / (count - 1))).astype(int)).tolist()


def _dense(random, count=18):
    """The last is narrow enough to keep the largest batch."""
    ranges = ((3, 300), (5, 2000), (1, 5000))
    sizes = [*zip(*(_spread(random, *ends, count - 1) for ends in ranges), strict=True), (19, 101, 8192)]
    for i, (features, width, batch) in enumerate(sizes):
        activation, depth = ("relu", "tanh", "elu", "sigmoid")[i % 4], int(random.integers(2, 3 if width > 700 else 6))
        extras = {"bn": td.BatchNorm()} if i % 3 == 1 and batch >= 8 else {}
        extras |= {"dropout": td.Dropout(0.2)} if i % 4 == 2 else {}
        name = "_".join([f"dense_{features}in_{depth}x{width}{activation}", *extras])
        yield name, (features,), [td.Dense(width, activation), *extras.values()] * depth, batch, False


def _images(random, count=12):
    ranges = ((1, 16), (7, 64), (5, 96), (1, 512))
    sizes = zip(*(_spread(random, *ends, count) for ends in ranges), strict=True)
    for i, (channels, side, filters, batch) in enumerate(sizes):
        line, kernel, stride = i % 4 == 3, (3, 5, 3, 7, 1, 3)[i % 6], 1 + (i % 3 == 2)
        conv, shape = (td.Conv1D, (channels, 8 * side + 1)) if line else (td.Conv2D, (channels, side, side + i % 3))
        groups = filters if i == 5 else 1
        layers = [conv(filters, kernel, stride, kernel // 2, activation="relu"), *[td.BatchNorm()] * (i % 2 == 0)]
        layers += [td.MaxPool1D(2) if line else td.AveragePool2D(2) if i % 4 == 1 else td.MaxPool2D(2)]
        layers += [conv(2 * filters, 3, padding=1, activation="relu", groups=groups)]
        layers += [td.GlobalPool() if i % 3 else td.Flatten(), td.Dense(33, "relu")]
        extras = "_bn" * (i % 2 == 0) + "_depthwise" * (groups > 1)
        yield f"conv_{'x'.join(map(str, shape))}_{filters}k{kernel}s{stride}{extras}", shape, layers, batch, False


def _recurrent(random, count=15):
    ranges = ((1, 300), (2, 200), (5, 600), (1, 2048))
    sizes = zip(*(_spread(random, *ends, count) for ends in ranges), strict=True)
    for i, (steps, features, units, batch) in enumerate(sizes):
        cell, depth, both = (td.LSTM, td.GRU, td.LSTM, td.GRU, td.RNN)[i % 5], 1 + (i % 4 == 3), i % 3 == 2
        layers = [cell(units, depth, "bidirectional" if both else "forward"), td.Dense(24, "relu")]
        name = f"{cell.__name__.lower()}_{steps}x{features}_{depth}x{units}{'_bi' * both}"
        yield name, (steps, features), layers, batch, i % 2 == 1 and steps > 1


def _sets(random, count=3):
    sizes = zip(*(_spread(random, *ends, count) for ends in ((10, 150), (20, 200), (32, 512))), strict=True)
    for steps, width, batch in sizes:
        layers = [*[td.Dense(width, "relu")] * 2, td.SequencePool("sum"), td.Dense(width, "tanh")]
        yield f"sets_{steps}x9_{width}", (steps, 9), layers, batch, True


def _workload(i, name, shape, hidden, batch, ragged):
    """Tasks, optimisers and types take turns, with periods that have no common factor."""
    task, outputs = {2: ("multiclass", 3 + i % 9), 5: ("regression", 1 + i % 3)}.get(i % 7, ("binary", 1))
    optimizer, dtype = _OPTIMIZERS[i % 8 if i % 8 < 5 else 0], "float64" if i % 9 == 4 else "float32"
    work = td.Network(hidden, shape, "regression", architecture="numpy").graph().work()
    while batch > 1 and batch * work > _STEP_WORK:
        batch //= 2
    batches = int(np.clip(_EPOCH_WORK / (batch * work), 2, max(min(500, 2**16 // batch), 8)))
    extras = [type(optimizer).__name__.lower(), task, dtype, *["ragged"] * ragged]
    name = "_".join([f"s{i:02}", name, f"b{batch}", *(e for e in extras if e not in ("adam", "binary", "float32"))])
    settings = {"task": task, "outputs": outputs, "dtype": dtype, "optimizer": optimizer, "ragged": ragged}
    return Workload(name, shape, hidden, batch, batches, **settings)


@functools.cache
def sweep(seed):
    random = np.random.default_rng(seed)
    drawn = itertools.chain.from_iterable(family(random) for family in (_dense, _images, _recurrent, _sets))
    return [_workload(i, *parts) for i, parts in enumerate(drawn)]
