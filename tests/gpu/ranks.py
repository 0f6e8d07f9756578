"""What each rank runs: mpiexec -n N python -m tests.gpu.ranks ARCHITECTURE. Ranks may share a GPU."""

import sys

import numpy as np
from mpi4py import MPI

import tmva_dnn as td

from ..contract.targets import assert_close

COMM = MPI.COMM_WORLD
NETWORKS = [
    ([td.Dense(8, "tanh"), td.Dense(1)], (4,), td.Adam(0.01, l2=0.01)),
    ([td.LSTM(5), td.Dense(1)], (3, 2), td.SGD(0.1, 0.9, clip_norm=0.1)),
]


def fitted(layers, shape, optimizer, architecture, rows, comm=None):
    x = np.random.default_rng(0).standard_normal((301, *shape), np.float32)
    y, net = x.reshape(len(x), -1)[:, 0] > 0, td.Network(layers, shape, architecture=architecture)
    settings = {"epochs": 3, "batch_size": 25, "optimizer": optimizer, "shuffle": False, "progress": False}
    history = net.fit(x[rows], y[rows], validation=(x[rows], y[rows]), comm=comm, **settings)
    assert history.architecture == architecture
    return net.get_weights() | {"losses": np.float32(history.loss + history.validation_loss)}


if __name__ == "__main__":
    for network in NETWORKS:
        joint = fitted(*network, sys.argv[1], slice(COMM.rank, None, COMM.size), COMM)
        everyone = COMM.allgather(joint)
        assert_close(joint, fitted(*network, "numpy", slice(None)), "against one process", slack=10)
        assert_close(joint, everyone[0], "against the first rank", slack=0)
    print("done", flush=True)
