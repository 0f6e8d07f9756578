"""Options that several commands share."""

from collections.abc import Sequence
from typing import Any

SOURCES = "A SOURCE is a ROOT, Parquet or CSV file or a glob; a ROOT file may name its tree, as in events.root:tree."
EXPRESSIONS: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "EXPR"}


def add_command(commands: Any, name: str, run: Any, summary: str, epilog: str | None = None) -> Any:
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", epilog=epilog)
    parser.set_defaults(run=run)
    return parser


def add_reading(group: Any, variables: str) -> None:
    group.add_argument("--tree", help="the tree in ROOT files that name none (default: the only one)")
    group.add_argument("--variables", **EXPRESSIONS, help=variables)
    group.add_argument("--decimal", metavar="MARK", help="'.' or ',', for a CSV file that leaves it in doubt")


def add_running(parser: Any) -> None:
    group = parser.add_argument_group("running")
    group.add_argument("--architecture", metavar="NAME", help="one of those that `tmva-dnn architectures` lists")
    group.add_argument("--threads", type=int, metavar="N", help="default: the cores that this process may use")
    group.add_argument("-q", "--quiet", action="store_true", default=None, help="show no progress bar")


def expressions(words: Sequence[str] | None) -> list[str] | None:
    """Expressions may be separate arguments, or be separated by commas outside parentheses."""
    from ..formats.tmva.text import split

    return [expression for word in words for expression in split(word, ",")] if words else None
