"""Draws the median ratios of test_turns.py with `--keep FILE`: python -m bench.chart docs/performance.png FILE..."""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .results import ratio
from .workloads import WORKLOADS

_KINDS = {"training step": "training", "1 event, 1 thread": "1 event", "256 events": "256 events"}


def chart(runs):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(WORKLOADS))
    for index, (kind, label) in enumerate(_KINDS.items()):
        ratios = [
            np.median([ratio(run[f"{kind}, in turns (µs)"][workload.name]) for run in runs]) for workload in WORKLOADS
        ]
        axes.bar_label(axes.bar(places + (index - 1) * 0.28, ratios, 0.26, label=label), fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(places, [workload.name for workload in WORKLOADS])
    axes.set(
        ylabel="speed-up", title="tmva_dnn on the CPU against the fastest of PyTorch, JAX, onnxruntime and OpenVINO"
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


if __name__ == "__main__":
    chart([json.loads(Path(name).read_text()) for name in sys.argv[2:]]).savefig(sys.argv[1], dpi=110)
