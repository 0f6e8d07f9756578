"""`train`: from files of events to a model and its report."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import DivergenceError, OptionError, require
from . import ranks
from .common import EXPRESSIONS, SOURCES, add_command, add_reading, add_running, expressions

if TYPE_CHECKING:
    from ..data.dataset import Dataset
    from ..network import Network

_EXAMPLES = f"""{SOURCES}

examples:
  tmva-dnn train --signal Higgs_data.root:sig_tree --background Higgs_data.root:bkg_tree \\
      --variables m_jj m_jjj m_lv m_jlv m_bb m_wbb m_wwbb --transform G -o higgs.npz
  tmva-dnn train --data events.parquet --targets energy --variables 'log(pt)' eta -o energy.npz
  tmva-dnn train job.toml
  mpiexec -n 4 tmva-dnn train job.toml"""


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "train", _run, "train a network, and write it with a report", _EXAMPLES)
    parser.usage = "%(prog)s [JOB.toml] [options]"
    parser.add_argument("job", nargs="?", metavar="JOB.toml", help="these options as keys; the command line goes first")
    sources: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "SOURCE"}
    group = parser.add_argument_group("events")
    group.add_argument("--signal", **sources, help="signal events")
    group.add_argument("--background", **sources, help="background events")
    group.add_argument("--class", dest="classes", action="append", metavar="NAME=SOURCE", help="once for each class")
    group.add_argument("--data", **sources, help="events with --label or --targets")
    group.add_argument("--label", metavar="EXPR", help="each event's class: a number from 0, or a word")
    group.add_argument("--targets", **EXPRESSIONS, help="what a regression predicts")
    add_reading(group, "the inputs, such as pt 'log(m)' 'sum := a+b'")
    group.add_argument("--cut", metavar="EXPR", help="use only the events that pass")
    group.add_argument("--weight", metavar="EXPR", help="the weight of every event")
    group.add_argument("--signal-weight", metavar="EXPR", help="a further factor for signal events")
    group.add_argument("--background-weight", metavar="EXPR", help="a further factor for background events")
    group.add_argument("--balance", metavar="MODE", help="TMVA's NormMode: EqualNumEvents (default), NumEvents or None")
    group.add_argument("--test", type=share, metavar="SHARE", help="events kept for testing (default: 0.3), or a count")
    group = parser.add_argument_group("network and training")
    group.add_argument(
        "--layout", help="as in TMVA: 'DENSE|64|TANH,DENSE|1|LINEAR' (default: three such hidden layers)"
    )
    group.add_argument(
        "--transform", metavar="LETTERS", help="TMVA's VarTransform, such as G, D,G or None (default: N)"
    )
    group.add_argument("--options", metavar="STRING", help="a whole MethodDL booking string, in place of the defaults")
    group.add_argument("--epochs", type=int, metavar="N", help="at most so many (default: 30)")
    group.add_argument("--batch-size", type=int, metavar="N", help="default: 128")
    group.add_argument("--learning-rate", type=float, metavar="RATE", help="default: 1e-3, for Adam")
    group.add_argument("--validation", type=share, metavar="SHARE", help="of the training events (default: 0.2)")
    group.add_argument("--patience", type=int, metavar="N", help="stop after so many epochs without gain (default: 10)")
    group.add_argument("--seed", type=int, metavar="N", help="for the split, first weights and shuffling (default: 0)")
    group.add_argument("--memory", metavar="SIZE", help="for events; larger samples are streamed (default: 2GB)")
    group = parser.add_argument_group("results")
    group.add_argument("-o", "--output", metavar="MODEL.npz", help="the trained model (required)")
    group.add_argument("--report", metavar="PAGE.html", help="default: the model's name with .html")
    group.add_argument("--no-report", action="store_true", default=None, help="print the figures of merit only")
    group.add_argument(
        "--checkpoint",
        metavar="FILE.npz",
        help="resumed if it exists (default: MODEL.checkpoint.npz, removed at the end)",
    )
    group.add_argument("--checkpoint-seconds", type=float, metavar="S", help="time between checkpoints (default: 60)")
    add_running(parser)


def share(text: str) -> float:
    """A whole number stays one, since it counts events."""
    return int(text) if text.isdecimal() else float(text)


def _run(arguments: argparse.Namespace) -> None:
    with ranks.world() as comm:
        _train(arguments, comm)


def _train(arguments: argparse.Namespace, comm: Any) -> None:
    from ..data.writing import check_outputs
    from . import job as jobs

    flags = {name: value for name, value in vars(arguments).items() if name not in ("run", "job")}
    flags |= {name: expressions(flags[name]) for name in ("variables", "targets")}
    flags["classes"] = _classes(flags["classes"])
    job = jobs.read(arguments.job, flags) if arguments.job else {}
    job |= {name: value for name, value in flags.items() if value is not None}
    data = jobs.dataset(job)
    if not job.get("output", "").lower().endswith(".npz"):
        raise OptionError("--output must name a .npz file; `tmva-dnn convert` makes the other formats from it")
    if job.get("no_report") and arguments.report:
        raise OptionError("give either --report or --no-report")
    output = Path(job["output"])
    page = None if job.get("no_report") else Path(job.get("report", output.with_suffix(".html")))
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"--report must name a .html file, not {page}")
    checkpoint = Path(job.get("checkpoint", _own_checkpoint(output)))
    check_outputs(filter(None, [output, page, checkpoint]), [*data.paths, *filter(None, [arguments.job])])
    if page:
        require("matplotlib", "plot")
    train, test = data.split(job.get("test", 0.3), job.get("seed", 0))
    if not len(test) and len(train):
        raise OptionError(f"--test leaves none of the {len(train):,} events for testing")
    settings = jobs.fit_settings(job) | {"checkpoint": checkpoint, "comm": comm}
    fit_and_report(jobs.network(job, train), train, test, output, page, output.stem, settings)


def fit_and_report(
    network: "Network",
    train: "Dataset",
    test: "Dataset",
    output: Path,
    page: Path | None,
    title: str,
    settings: dict[str, Any],
) -> None:
    """The model is saved before it is tested, so that a fault in the test events does not lose it.

    Of several ranks, the first alone prints and writes.
    """
    from ..report.report import Report

    comm, checkpoint = settings.get("comm"), settings.get("checkpoint")
    own = train.share(comm.rank, comm.size) if comm else train
    if comm and comm.rank:
        network.fit(own, **settings)
        return
    print(f"{network.summary()}\n", flush=True)
    if checkpoint and checkpoint.exists():
        print(f"resuming from {checkpoint}", flush=True)
    try:
        history = network.fit(own, **settings)
    except (KeyboardInterrupt, SystemExit):
        if checkpoint and checkpoint.exists():
            print(f"the model so far is in {checkpoint}; the same command goes on from there", file=sys.stderr)
        raise
    except DivergenceError:
        if checkpoint == _own_checkpoint(output):  # it would stand in the way of the next attempt
            kept = _own_checkpoint(output).replace(output.with_suffix(".diverged.npz"))
            print(f"the last checkpoint is in {kept}")
        raise
    network.save(output)
    if checkpoint == _own_checkpoint(output):
        _own_checkpoint(output).unlink(missing_ok=True)
    where = f"{history.architecture}, {comm.size} ranks" if comm else history.architecture
    print(f"{len(history)} epochs in {sum(history.seconds):.1f} s on {where}\nmodel: {output}\n")
    report = Report(network, test, train, history, title=title, memory=settings.get("memory"))
    print(report, flush=True)
    if page:
        report.save(page)
        print(f"\nreport: {page.resolve().as_uri()}")


def _own_checkpoint(output: Path) -> Path:
    return output.with_suffix(".checkpoint.npz")


def _classes(words: list[str] | None) -> dict[str, list[str]] | None:
    classes: dict[str, list[str]] = {}
    for word in words or ():
        name, _, source = word.partition("=")
        if not name or not source:
            raise OptionError(f"--class takes NAME=SOURCE, not {word!r}")
        classes.setdefault(name, []).append(source)
    return classes or None
