"""`predict`: one row of scores for each input event, in order."""

import argparse
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..errors import OptionError
from .common import SOURCES, add_command, add_reading, add_running, check_outputs, expressions

if TYPE_CHECKING:
    from ..labels import Labels
    from ..records import Array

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
    import numpy as np
    from tqdm import tqdm

    from ..data.dataset import Dataset
    from ..data.writing import write
    from ..loading import load

    data = Dataset(arguments.sources, expressions(arguments.variables), tree=arguments.tree, decimal=arguments.decimal)
    check_outputs([arguments.output], [arguments.model, *data.paths])
    if os.path.exists(arguments.output) and not arguments.force:
        raise OptionError(f"{arguments.output} exists; --force replaces it, with all that it holds")
    for option, name in (("--branch", arguments.branch), ("--output-tree", arguments.output_tree or "scores")):
        if not name.isidentifier():
            raise OptionError(f"{option} takes letters, digits and underscores, not {name!r}")
    model = load(arguments.model, arguments.architecture or "auto", arguments.threads)
    if not model.labels.variables and not arguments.variables:
        raise OptionError(f"{arguments.model} does not name its inputs; list them in order with --variables")
    done = unscored = 0

    def columns() -> Iterator[dict[str, "Array"]]:
        nonlocal done, unscored
        total = None if arguments.quiet else len(data)
        with tqdm(
            total=total, desc="scoring", unit=" events", unit_scale=True, disable=bool(arguments.quiet), delay=0.5
        ) as bar:
            for scores in model._scores(data):
                scores = scores.reshape(len(scores), int(np.prod(scores.shape[1:])))
                yield dict(zip(_branches(arguments.branch, model.labels, scores.shape[1]), scores.T, strict=True))
                done, unscored = done + len(scores), unscored + np.count_nonzero(np.isnan(scores).any(axis=1))
                bar.update(len(scores))

    write(arguments.output, columns(), arguments.output_tree)
    missing = f"; {unscored:,} of them hold NaN and got NaN" if unscored else ""
    print(f"wrote the scores of {done:,} events to {arguments.output}{missing}")


def _branches(stem: str, labels: "Labels", outputs: int) -> list[str]:
    if outputs == 1:
        return [stem]
    names = [re.sub(r"\W+", "_", name) for name in [target.name for target in labels.targets] or labels.classes]
    return [f"{stem}_{name}" for name in (names if len(set(names)) == len(names) == outputs else range(outputs))]
