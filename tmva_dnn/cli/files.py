"""`convert`, `inspect` and `architectures`."""

import argparse
import itertools
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ..errors import OptionError
from .common import EXPRESSIONS, add_command, expressions

if TYPE_CHECKING:
    from ..model import Model

_WRITERS = {".npz": "save", ".onnx": "to_onnx", ".xml": "to_tmva", **dict.fromkeys((".hpp", ".hxx", ".h"), "to_cpp")}


def add_commands(commands: Any) -> None:
    examples = "examples:\n  tmva-dnn convert TMVA_DL.weights.xml net.onnx\n  tmva-dnn convert net.npz net.hpp"
    parser = add_command(commands, "convert", _convert, "write a model in another format, or as C++", examples)
    parser.add_argument("model", help="a .npz, TMVA .xml or .onnx file")
    parser.add_argument("output", help="its ending picks the format: .npz, .xml, .onnx or .hpp")
    parser.add_argument("--variables", **EXPRESSIONS, help="for .xml: the inputs, if the model names none")
    parser = add_command(commands, "inspect", _inspect, "describe a model, or list the trees and branches of a file")
    parser.add_argument("file", help="a .npz, .xml or .onnx model, or a ROOT, Parquet or CSV file")
    parser.add_argument("--plan", type=int, metavar="EVENTS", help="also show how a model runs on so many events")
    add_command(commands, "architectures", _architectures, "list what can run networks here, and why the rest cannot")


def _convert(arguments: argparse.Namespace) -> None:
    from ..data.writing import check_outputs
    from ..loading import load

    writer = _WRITERS.get(PurePath(arguments.output).suffix.lower())
    if writer is None:
        raise OptionError(f"{arguments.output} must end in one of {', '.join(_WRITERS)}")
    if arguments.variables and writer != "to_tmva":
        raise OptionError("--variables is for writing .xml files only")
    check_outputs([arguments.output], [arguments.model])
    options = {"variables": expressions(arguments.variables)} if arguments.variables else {}
    getattr(load(arguments.model, "numpy"), writer)(arguments.output, **options)
    print(f"wrote {arguments.output}")


def _inspect(arguments: argparse.Namespace) -> None:
    from ..loading import load

    if PurePath(arguments.file).suffix.lower() not in (".npz", ".xml", ".onnx"):
        if arguments.plan is not None:
            raise OptionError("--plan is for models only")
        _describe_data(arguments.file)
        return
    model = load(arguments.file)
    _describe_model(model)
    if arguments.plan is not None:
        print(f"\n{model.explain(arguments.plan)}")


def _describe_model(model: "Model") -> None:
    from ..backends.explanation import table
    from ..network import Network

    if isinstance(model, Network):
        print(model.summary())
    else:
        graph = model.graph()
        ends = [("input", name) for name in graph.inputs] + [("output", name) for name in graph.outputs]
        print(
            table([(*end, graph.types[end[1]].dtype, ", ".join(map(str, graph.types[end[1]].shape))) for end in ends])
        )
        print(f"{len(graph.nodes):,} steps, {sum(array.size for array in graph.arrays.values()):,} weights")
    labels = model.labels
    for kind in ("variables", "targets", "spectators"):
        if getattr(labels, kind):
            print(f"\n{kind}:")
        for variable, run in itertools.groupby(getattr(labels, kind)):
            text = (
                variable.name if variable.name == variable.expression else f"{variable.name} := {variable.expression}"
            )
            count, owner = len(list(run)), "" if variable.input == "x" else f"{variable.input}: "
            print(f"  {owner}{text}{f'  ({count} elements)' if count > 1 else ''}")
    if labels.classes:
        print(f"\nclasses: {', '.join(labels.classes)}")


def _describe_data(file: str) -> None:
    from ..data.source import Origin, origins

    for origin in origins(file, Origin()):
        for each in origin.by_tree():
            with each.open() as table:
                print(f"{table.name}: {table.entries:,} entries", *table.columns, sep="\n  ")


def _architectures(arguments: argparse.Namespace) -> None:
    from ..backends.registry import architectures

    print(architectures())
