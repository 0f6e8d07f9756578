"""tmva_dnn, through `predict` and `fit` alone. The time of a fit includes its checks and its planning."""

import functools

import pytest

import tmva_dnn as td
from tmva_dnn.backends.cpu import instruction_sets


def _network(workload, architecture, threads, precision, amx):
    if precision != "full":
        try:
            td.Network([], (1,), "regression", architecture=architecture, precision=precision)
        except td.OptionError as refusal:
            pytest.skip(str(refusal))
    with pytest.MonkeyPatch.context() as patch:
        if not amx:
            if instruction_sets.chosen() != "amx":
                pytest.skip("there is no AMX to do without")
            patch.setenv("TMVA_DNN_ISA", "avx512")
        return workload.network(architecture, threads, precision=precision)


def predictor(workload, x, threads, *, int8=False, precision="full", amx=True):
    net = _network(workload, "cpu", threads, precision, amx)
    predict = (net.quantize(workload.events(workload.batch)) if int8 else net).predict
    return functools.partial(predict, lengths=workload.lengths(len(x))) if workload.ragged else predict


def trainer(
    workload, x, y, batch, threads, *, architecture="cpu", lengths=None, validation=None, precision="full", amx=True
):
    net = _network(workload, architecture, threads, precision, amx)
    lengths = workload.lengths(len(x)) if lengths is None else lengths
    settings = {"batch_size": batch, "optimizer": workload.optimizer, "validation": validation, "progress": False}
    return lambda epochs: net.fit(x, y, lengths=lengths, epochs=epochs, patience=None, **settings).loss[-1]
