"""`demo`: the whole job on simulated events."""

import argparse
from pathlib import Path
from typing import Any

from ..errors import require
from .common import add_command, add_running
from .train import fit_and_report


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "demo", _run, "train on simulated Higgs-like events, and write the report")
    parser.add_argument("--events", type=int, default=50_000, metavar="N", help="default: %(default)s")
    parser.add_argument("-o", "--output", default="tmva-dnn-demo", metavar="FOLDER", help="default: %(default)s")
    add_running(parser)


def _run(arguments: argparse.Namespace) -> None:
    from .. import Dataset, Dense, Gaussianize, Network, simulated

    require("matplotlib", "plot")
    train, test = Dataset(simulated.higgs(arguments.events), label="signal").split(test=0.3)
    layers = [*[Dense(64, "tanh")] * 4, Dense(1)]
    network = Network(
        layers, (7,), "binary", [Gaussianize()], arguments.architecture or "auto", threads=arguments.threads
    )
    folder = Path(arguments.output)
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Telling a heavy boson from top-quark pairs in {arguments.events:,} simulated events.\n")
    title, settings = "Simulated Higgs-like events", {"progress": not arguments.quiet}
    fit_and_report(network, train, test, folder / "model.npz", folder / "report.html", title, settings)
