"""Small trained networks that between them use everything `to_tmva` can write."""

import numpy as np

import tmva_dnn as td
from tmva_dnn.labels import Labels, Variable


def head(*layers, outputs=1):
    return [*layers, td.Flatten(), td.Dense(outputs)]


def dense(outputs=1):
    return [td.Dense(8, "tanh"), td.Dense(outputs)]


ACTIVATIONS = ("relu", "sigmoid", "tanh", "symmetric_relu", "softsign", "gauss", None)
IMAGE, SEQUENCE, AWKWARD = (2, 7, 6), (4, 3), (6,)
CASES = {
    "activations": ([*(td.Dense(5, kind) for kind in ACTIVATIONS), td.Dense(1, bias=False)], (3,), {}),
    "batch_norm": (
        [td.BatchNorm(), td.Dense(5), td.BatchNorm(), td.Activation("relu"), td.Dropout(0.2), *dense(), td.BatchNorm()],
        (3,),
        {},
    ),
    "multiclass": (dense(3), (3,), {"task": "multiclass", "transforms": [td.Scale(), td.PCA([2, 0])]}),
    "standardize": (dense(), AWKWARD, {"transforms": [td.Standardize()]}),
    "normalize": (dense(), AWKWARD, {"transforms": [td.Normalize()]}),
    "decorrelate": (dense(), AWKWARD, {"transforms": [td.Decorrelate()]}),
    "gaussianize": (dense(), AWKWARD, {"transforms": [td.Gaussianize()]}),
    "uniformize": (dense(), AWKWARD, {"transforms": [td.Uniformize([0, 1, 2]), td.Standardize()]}),
    "target_linear": (dense(2), (3,), {"task": "regression", "target_transforms": [td.Standardize()]}),
    "target_table": (dense(2), (3,), {"task": "regression", "target_transforms": [td.Gaussianize([1])]}),
    "target_chain": (
        dense(2),
        (3,),
        {
            "task": "regression",
            "transforms": [td.Gaussianize()],
            "target_transforms": [td.Normalize([1]), td.Decorrelate(), td.Uniformize()],
        },
    ),
    "conv_batch_norm": (
        head(td.Conv2D(3, 3, padding=1, activation="relu"), td.BatchNorm(), td.Conv2D(2, (2, 3)), td.MaxPool2D(2, 1)),
        IMAGE,
        {"transforms": [td.Standardize()]},
    ),
    "conv_strided": (head(td.Conv2D(4, 2, 2, "same"), td.Conv2D(2, 2, padding=((0, 2), 1), dilation=2)), IMAGE, {}),
    "conv_groups": (head(td.Conv2D(6, 3, 3, groups=2, bias=False), td.BatchNorm(), td.Activation("tanh")), IMAGE, {}),
    "pool_first": (head(td.MaxPool2D(2), td.Activation("tanh"), td.AveragePool2D(2, 1)), IMAGE, {}),
    "global_pool": ([td.Conv2D(3, 2), td.GlobalPool("max"), td.Dense(1)], IMAGE, {"transforms": [td.Decorrelate()]}),
    "conv_1d": (head(td.Conv1D(3, 3, activation="tanh"), td.MaxPool1D(2)), (1, 9), {"transforms": [td.Scale()]}),
    "conv_one_row": (head(td.Conv2D(2, (1, 3))), (1, 1, 8), {}),
    "conv_rows": (head(td.Conv2D(2, (1, 3))), (3, 1, 8), {}),
    "dense_to_image": (head(td.Dense(12), td.Reshape((2, 3, 2)), td.Conv2D(2, 2)), (3,), {}),
    "flattened_input": (head(), IMAGE, {}),
    "rnn": ([td.RNN(5), td.Dense(1)], SEQUENCE, {"transforms": [td.Gaussianize()]}),
    "lstm_stack": ([td.LSTM(5, layers=2), td.BatchNorm(), td.Dense(1)], SEQUENCE, {"transforms": [td.PCA()]}),
    "gru_sequence": (head(td.GRU(5, return_sequences=True, linear_before_reset=False)), SEQUENCE, {}),
    "gru_reset_bias": ([td.GRU(4, layers=2), td.Dense(1)], SEQUENCE, {}),
    "dense_on_steps": ([td.Dense(5, "relu"), td.BatchNorm(), td.LSTM(3), td.Dense(1)], SEQUENCE, {}),
    "one_step": ([td.LSTM(3), td.Dense(1)], (1, 3), {}),
    "last_state_out": ([td.LSTM(2)], SEQUENCE, {"task": "regression"}),
}


def awkward_columns(rng, events):
    """A large mean, heavy tails, a sentinel, counts, a constant, and a narrow peak on a wide floor."""
    peak = np.where(rng.random(events) < 0.5, rng.normal(1, 0.005, events), rng.lognormal(size=events))
    sentinel = np.where(rng.random(events) < 0.3, -999, rng.random(events))
    columns = [rng.normal(1e6, 1, events), rng.standard_cauchy(events), sentinel, rng.poisson(2, events)]
    return np.column_stack([*columns, np.full(events, 0.1), peak]).astype(np.float32)


def trained(name):
    """The network, and events that it has not seen. Those with several axes are one array variable."""
    layers, shape, options = CASES[name]
    rng = np.random.default_rng(0)
    x = awkward_columns(rng, 3000) if shape == AWKWARD else rng.normal(1, 2, (400, *shape)).astype(np.float32)
    net = td.Network(layers, shape, architecture="numpy", **options)
    if net.task == "regression":
        y = rng.lognormal(size=(len(x), *net.output_shape))
    else:
        y = rng.integers(0, max(net.output_shape[0], 2), len(x))
    net.fit(x[100:], y[100:], epochs=1, batch_size=100, optimizer=td.Adam(0.01), validation=None, progress=False)
    if len(shape) > 1:
        net.labels = Labels((Variable("cells", "cells"),) * x[0].size)
    return net, x[:100]
