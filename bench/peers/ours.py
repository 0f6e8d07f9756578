"""tmva_dnn, through `predict` and `fit` alone. The time of a fit includes its checks and its planning."""

import tmva_dnn as td


def predictor(workload, x, threads, *, int8=False):
    net = workload.network(threads=threads)
    return (net.quantize(workload.events(workload.batch)) if int8 else net).predict


def trainer(workload, x, y, batch, threads, *, architecture="cpu", lengths=None):
    net = workload.network(architecture, threads)
    settings = {"batch_size": batch, "optimizer": td.Adam(1e-3), "validation": None, "progress": False}
    return lambda epochs: net.fit(x, y, lengths=lengths, epochs=epochs, **settings).loss[-1]
