"""What each rank runs: mpiexec -n N python -m tests.training.ranks FOLDER SCENE...

A scene asserts what it is about, and a failed assertion ends the job.
"""

import os
import signal
import sys
import traceback
from pathlib import Path

import numpy as np
from mpi4py import MPI

import tmva_dnn as td

from . import job

COMM = MPI.COMM_WORLD
OWN = slice(COMM.rank, None, COMM.size)
X, Y, W = job.X[:301], job.Y[:301], np.random.default_rng(2).uniform(-0.5, 2, 301)


def identical(net):
    for theirs in COMM.allgather(net.get_weights()):
        job.assert_same(theirs, net.get_weights())


def fails(kind, words, call):
    try:
        call()
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def like_one_process(folder):
    """Every rank but the first has another seed, whose weights must give way."""
    chain = [td.Gaussianize([0, 1]), td.Decorrelate()]
    layers = [td.Reshape((2, 2)), td.LSTM(3), td.Dense(8, "tanh"), td.Dense(1)]
    for architecture in sorted({"numpy", job.network().architecture}):
        for optimizer in (td.Adam(0.01, clip_norm=0.1, l2=0.01), td.SGD(0.1, 0.9)):
            settings = {"optimizer": optimizer, "shuffle": False, "batch_size": 25, "epochs": 3}
            one, many = (td.Network(layers, (4,), "binary", chain, architecture, seed=seed) for seed in (0, COMM.rank))
            alone = job.fit(one, X, Y, sample_weight=W, validation=(job.X, job.Y), **settings)
            held_out = (job.X[OWN], job.Y[OWN])
            joint = job.fit(many, X[OWN], Y[OWN], sample_weight=W[OWN], validation=held_out, comm=COMM, **settings)
            identical(many)
            for name, values in job.outcome(one, alone).items():
                np.testing.assert_allclose(job.outcome(many, joint)[name], values, atol=2e-5, err_msg=name)


def uneven_shares(folder):
    """Some batches have no event of the last rank, which has no validation event either."""
    share = slice(0, 2) if COMM.rank else slice(2, None)
    net = job.network()
    history = job.fit(net, X[share], Y[share], validation=40, epochs=100, patience=2, comm=COMM)
    assert history.stopped_early
    assert net.steps_taken == len(history) * -(-(299 + 2 * (COMM.size - 1) - 40) // 16)
    assert all(theirs == history.validation_loss for theirs in COMM.allgather(history.validation_loss))
    identical(net)


def one_rank_stops_all(folder):
    callbacks = [lambda epoch: epoch.index == 1] if COMM.rank else []
    assert len(job.fit(job.network(), X[OWN], Y[OWN], comm=COMM, callbacks=callbacks)) == 2


def errors_reach_every_rank(folder):
    net, bad = job.network(), X[OWN] * (np.nan if COMM.rank == 1 else 1)
    fails(td.DataError, "rank 1: x must be finite", lambda: job.fit(net, bad, Y[OWN], comm=COMM))
    fails(td.OptionError, "batch_size", lambda: job.fit(net, X, Y, batch_size=8 + COMM.rank, comm=COMM))
    fails(td.OptionError, "layers", lambda: job.fit(td.Network([td.Dense(1 + COMM.rank)], 4), X, Y, comm=COMM))
    fails(FileNotFoundError, "rank 0", lambda: job.fit(net, X, Y, checkpoint=folder / "no" / "fit.npz", comm=COMM))
    steep = td.Network([td.Dense(1)], 4, "regression")
    fails(td.DivergenceError, "diverged", lambda: job.fit(steep, X * 1e30**COMM.rank, Y, comm=COMM))
    job.fit(net, X[OWN], Y[OWN], comm=COMM)
    identical(net)


def a_signal_to_one_rank(folder):
    def run(**arguments):
        return job.outcome(net := job.network(), job.fit(net, X[OWN], Y[OWN], comm=COMM, **arguments))

    def terminate(epoch):
        if COMM.rank == 1 and epoch.index == 0:
            signal.raise_signal(signal.SIGTERM)

    path = folder / f"rank{COMM.rank}.npz"
    fails(SystemExit, "143", lambda: run(checkpoint=path, callbacks=[terminate]))
    assert os.listdir(folder) == ["rank0.npz"]
    job.assert_same(run(checkpoint=path), run())


def streamed_and_resumed(folder):
    """The ranks' parts end at different steps."""

    def run(**arguments):
        columns = np.tile(np.column_stack([job.X, job.Y])[OWN], (4 + COMM.rank, 1)).T
        table = dict(zip("abcdy", columns, strict=True))
        events, net = td.Dataset(table, list("abcd"), label="y"), job.network()
        return job.outcome(net, job.fit(net, events, None, comm=COMM, memory=100_000, **arguments))

    path = folder / "fit.npz"
    fails(KeyboardInterrupt, "", lambda: run(checkpoint=path, callbacks=[lambda _: signal.raise_signal(signal.SIGINT)]))
    job.assert_same(run(checkpoint=path), run())


def a_rank_fails(folder):
    job.fit(job.network(), X, Y, comm=COMM, callbacks=[lambda epoch: 1 / (COMM.rank - 1)])


if __name__ == "__main__":
    for scene in sys.argv[2:]:
        try:
            globals()[scene](Path(sys.argv[1]))
        except AssertionError:
            traceback.print_exc()
            COMM.Abort(1)
    print("done", flush=True)
