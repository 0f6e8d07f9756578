"""tmva_dnn, through `predict` and `fit` alone. The time of a fit includes its checks and its planning."""

import functools


def predictor(workload, x, threads, *, int8=False):
    net = workload.network(threads=threads)
    predict = (net.quantize(workload.events(workload.batch)) if int8 else net).predict
    return functools.partial(predict, lengths=workload.lengths(len(x))) if workload.ragged else predict


def trainer(workload, x, y, batch, threads, *, architecture="cpu", lengths=None, validation=None):
    net = workload.network(architecture, threads)
    lengths = workload.lengths(len(x)) if lengths is None else lengths
    settings = {"batch_size": batch, "optimizer": workload.optimizer, "validation": validation, "progress": False}
    return lambda epochs: net.fit(x, y, lengths=lengths, epochs=epochs, patience=None, **settings).loss[-1]
