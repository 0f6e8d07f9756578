"""The Higgs tutorial from its booking string, beside the real TMVA."""

import os
import re
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import tmva_dnn as td
from tests.conftest import root_prefix, shared  # noqa: F401
from tests.tmva.files import root_python
from tests.tmva.tutorials import HIGGS, higgs_events

from .results import US

_EPOCH_LINE = re.compile(r": +\d+ \|(?: +\S+){2} +(\S+)")
_SEEDS = range(1, 6)


def test_higgs_epoch(shared, root_prefix, tmp_path, threads, record):  # noqa: F811
    """TMVA's time is the median in its own log, without set-up; ours that of whole fits, divided by their epochs.

    TMVA runs with its own threads and with those of its BLAS, and the faster counts.
    """
    roc_auc_score = pytest.importorskip("sklearn.metrics").roc_auc_score
    events = higgs_events(shared)
    np.savez(tmp_path / "events.npz", **events)
    their_aucs, our_aucs, seconds = [], [], []
    for seed, (name, own, blas) in enumerate([("TMVA", 1, threads), ("TMVA, implicit MT", threads, 1)], 1):
        script = Path(__file__).with_name("tmva_higgs.py")
        command = [root_python(root_prefix), script, "events.npz", f"{HIGGS}:RandomSeed={seed}", str(own)]
        environment = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(blas))
        log = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        median = statistics.median(map(float, _EPOCH_LINE.findall(log)))
        record("an epoch with validation", "Higgs tutorial", name, 1e3 * median, "ms")
        their_aucs.append(float(re.findall(r"^AUC (\S+)", log, re.MULTILINE)[0]))
    for seed in _SEEDS:
        net = td.Network.from_tmva_options(HIGGS, seed=seed, threads=threads, debug=False)
        start = time.perf_counter()
        history = net.fit(events["x"], events["y"], progress=False)
        seconds.append((time.perf_counter() - start) / len(history))
        our_aucs.append(roc_auc_score(events["test_y"], net.predict(events["test_x"])))
    record("an epoch with validation", "Higgs tutorial", US, 1e3 * statistics.median(seconds), "ms")
    for name, aucs in (("TMVA", their_aucs), (US, our_aucs)):
        record("area above the ROC curve", "Higgs tutorial", name, 100 * (1 - statistics.mean(aucs)), "%")
    assert statistics.mean(our_aucs) > statistics.mean(their_aucs) - 0.005
