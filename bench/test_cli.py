"""`tmva-dnn predict` against uproot alone, and training on streamed events, as whole processes on ROOT files."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tmva_dnn as td

from .file_jobs import MASSES, higgs_network
from .results import US

uproot = pytest.importorskip("uproot")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")

BASKET = 50_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Five million events in all.root and a tenth of them in tenth.root; the events; a function that writes more."""
    folder = tmp_path_factory.mktemp("events")

    def write(name, columns):
        with uproot.recreate(folder / name) as file:
            tree = file.mktree("events", {key: values.dtype for key, values in columns.items()})
            for first in range(0, len(columns["signal"]), BASKET):
                tree.extend({key: values[first : first + BASKET] for key, values in columns.items()})

    events = td.simulated.higgs(5_000_000)
    write("all.root", events)
    write("tenth.root", {key: values[:500_000] for key, values in events.items()})
    return folder, events, write


def job(*arguments):
    start = time.perf_counter()
    command = [sys.executable, "-m", "bench.file_jobs", *map(str, arguments)]
    output = subprocess.run(command, cwd=Path(__file__).parents[1], text=True, capture_output=True, check=True).stdout
    return json.loads(output.splitlines()[-1]) | {"seconds": time.perf_counter() - start}


def test_predict(folder, threads, record):
    folder, events, _ = folder
    net = higgs_network()
    net.fit(td.Dataset(folder / "tenth.root", MASSES, label="signal"), epochs=1, progress=False)
    net.save(folder / "net.npz")

    def predict(name):
        options = "-o", folder / "scores.root", "--force", "--threads", threads
        return job("command", "predict", folder / "net.npz", folder / name, *options)

    few = predict("tenth.root")
    pairs = [(predict("all.root"), job("copy", folder / "all.root", folder / "copy.root")) for _ in range(3)]
    with uproot.open(folder / "scores.root") as file:
        scores = file["scores"]["score"].array(library="np")
    expected = net.to("numpy").predict({name: values[::997] for name, values in events.items()})
    np.testing.assert_allclose(scores[::997], expected[:, 0], atol=1e-5)
    for contender, runs in zip((US, "uproot alone"), zip(*pairs, strict=True), strict=True):
        record("read, score and write", "5,000,000 events", contender, min(run["seconds"] for run in runs), "s")
    for row, run in (("500,000 events", few), ("5,000,000 events", pairs[0][0])):
        record("peak memory of tmva-dnn predict", row, US, run["peak"], "MB")
    assert pairs[0][0]["peak"] < few["peak"] + 20


def test_streaming(folder, threads, record):
    """Each file holds one class: the first ten the background, the others the signal."""
    folder, events, write = folder
    for index, rows in enumerate(np.split(np.argsort(events["signal"], kind="stable"), 20)):
        write(f"part{index:02}.root", {key: values[rows] for key, values in events.items()})
    runs = {
        row: job("fit", folder / files, memory, threads)
        for row, files, memory in (
            ("500,000 events in 50 MB", "part?0.root", "50MB"),
            ("5,000,000 events in 50 MB", "part*.root", "50MB"),
            ("5,000,000 events in memory", "part*.root", "2GB"),
        )
    }
    for row, run in runs.items():
        record("fit from files: peak memory", row, US, run["peak"], "MB")
        record("fit from files: three epochs with reading", row, US, run["fit"], "s")
        record("fit from files: one epoch", row, US, run["epoch"], "s")
        record("fit from files: 1 - AUC", row, US, 1e4 * (1 - run["auc"]), "1e-4")
    few, many, whole = runs.values()
    assert many["peak"] < few["peak"] + 20
    assert abs(many["auc"] - whole["auc"]) < 0.001
