"""The command `tmva-dnn`. docs/command-line.md describes it."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from ..errors import Error, nearest
from . import demo, files, predict, train


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Each command refuses what it does not know itself, so as to suggest one of its own options."""
        arguments, unknown = super().parse_known_args(args, namespace)
        for word in unknown:
            known = [option for action in self._actions for option in action.option_strings]
            self.error(f"unknown argument {word!r}{nearest(word.partition('=')[0], known, cutoff=0.7)}")
        return arguments, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see {self.prog} --help\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="tmva-dnn",
        description="Train, apply and convert neural networks for particle physics.",
        epilog="Start with: tmva-dnn demo\nEach command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"tmva-dnn {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (train, predict, files, demo):
        module.add_commands(commands)
    arguments = parser.parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, OSError, MemoryError) as error:
        _say("error", str(error) or "out of memory")
        return 1
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    return 0


def _say(kind: str, message: object) -> None:
    print(f"tmva-dnn: {kind}: {' '.join(str(message).split())}", file=sys.stderr)
