"""A fit with every kind of state, for tests that break it off: python -m tests.training.job CHECKPOINT."""

import sys

import numpy as np

import tmva_dnn as td

X = np.random.default_rng(0).normal(size=(500, 4))
Y = X[:, 0] * X[:, 1] + np.random.default_rng(1).normal(size=500) > 0


def network(architecture="auto", **options):
    layers = [td.Dense(16, "tanh"), td.BatchNorm(), td.Dropout(0.2), td.Dense(1)]
    return td.Network(layers, (4,), transforms=[td.Gaussianize()], architecture=architecture, **options)


def fit(net, x=X, y=Y, **arguments):
    optimizer = td.Adam(0.02, schedule=td.CosineDecay(50, warmup=1))
    return net.fit(x, y, **{"epochs": 6, "batch_size": 16, "optimizer": optimizer, "progress": False} | arguments)


def outcome(net, history):
    """All that an unbroken and a resumed fit must have in common."""
    return {"loss": history.loss, "held_out": history.validation_loss, "scores": net.predict(X), **net.get_weights()}


def assert_same(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], name)


LONG = {"epochs": 100, "patience": None}

if __name__ == "__main__":
    trained = network()
    told = [lambda epoch: print(epoch.index, flush=True)]
    result = outcome(trained, fit(trained, checkpoint=sys.argv[1], checkpoint_seconds=0, callbacks=told, **LONG))
    np.savez(f"{sys.argv[1]}.result.npz", **result)
