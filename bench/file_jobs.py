"""Jobs on files of events, each for a process of its own: `python -m bench.file_jobs NAME ARGUMENTS`.

The last line of the output is a JSON object with the job's figures and its peak memory in megabytes.
"""

import json
import re
import sys
import time
from pathlib import Path

MASSES = ["m_jj", "m_jjj", "m_lv", "m_jlv", "m_bb", "m_wbb", "m_wwbb"]


def copy(source, output):
    """What uproot alone needs: it reads the inputs and writes one branch."""
    import uproot

    with uproot.recreate(output) as file:
        tree = file.mktree("scores", {"score": "float32"})
        for columns in uproot.iterate(f"{source}:events", MASSES, step_size=200_000, library="np"):
            tree.extend({"score": columns["m_bb"]})
    return {}


def command(*arguments):
    from tmva_dnn.cli import main

    assert main(arguments) == 0
    return {}


def fit(files, memory, threads):
    """The Higgs tutorial's network for three epochs."""
    import tmva_dnn as td

    net = higgs_network(threads=int(threads))
    optimizer, start = td.Adam(2e-3, schedule=td.CosineDecay(3)), time.perf_counter()
    history = net.fit(td.Dataset(files, MASSES, label="signal"), epochs=3, optimizer=optimizer, memory=memory)
    seconds, test = time.perf_counter() - start, td.simulated.higgs(100_000, seed=10**6)
    return {"auc": td.metrics.auc(test["signal"], net.predict(test)), "epoch": min(history.seconds), "fit": seconds}


def higgs_network(**options):
    import tmva_dnn as td

    return td.Network([*[td.Dense(64, "tanh")] * 4, td.Dense(1)], (7,), transforms=[td.Gaussianize()], **options)


if __name__ == "__main__":
    figures = {"copy": copy, "command": command, "fit": fit}[sys.argv[1]](*sys.argv[2:])
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    print(json.dumps(figures | {"peak": peak}))
