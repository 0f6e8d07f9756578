"""`predict`: one row of scores for each input event, in order."""

import argparse
import os
from typing import Any

from ..errors import OptionError
from .common import SOURCES, add_command, add_reading, add_running, expressions

_EXAMPLES = f"""{SOURCES}

example:
  tmva-dnn predict higgs.npz Higgs_data.root:sig_tree -o scores.root
and then in ROOT:
  sig_tree->AddFriend("scores", "scores.root"); sig_tree->Draw("m_bb", "score > 0.8");"""


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "predict", _run, "write a friend tree with a score for each event", _EXAMPLES)
    parser.add_argument("model", help="a .npz, TMVA .xml or .onnx file")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="read in this order; a glob's files are sorted")
    add_reading(parser, "the inputs, if the model names none or the branches are called otherwise")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="a new .root, .parquet or .csv file")
    parser.add_argument("-f", "--force", action="store_true", help="replace the output file if it exists")
    parser.add_argument("--output-tree", metavar="NAME", help="default: scores")
    parser.add_argument(
        "--branch", default="score", metavar="NAME", help="several outputs add a suffix (default: score)"
    )
    add_running(parser)


def _run(arguments: argparse.Namespace) -> None:
    from ..data.dataset import Dataset
    from ..data.scoring import write_scores
    from ..data.writing import check_outputs
    from ..loading import load

    data = Dataset(arguments.sources, expressions(arguments.variables), tree=arguments.tree, decimal=arguments.decimal)
    check_outputs([arguments.output], [arguments.model, *data.paths])
    if os.path.exists(arguments.output) and not arguments.force:
        raise OptionError(f"{arguments.output} exists; --force replaces it, with all that it holds")
    model = load(arguments.model, arguments.architecture or "auto", arguments.threads)
    if not model.labels.variables and not arguments.variables:
        raise OptionError(f"{arguments.model} does not name its inputs; list them in order with --variables")
    options = {"tree": arguments.output_tree, "branch": arguments.branch, "progress": not arguments.quiet}
    path, events, unscored = write_scores(model, data, arguments.output, **options)
    missing = f"; {unscored:,} of them hold NaN and got NaN" if unscored else ""
    print(f"wrote the scores of {events:,} events to {path}{missing}")
