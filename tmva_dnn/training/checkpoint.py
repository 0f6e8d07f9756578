"""Checkpoints: model files that also hold where a fit stands, and the signals that ask for one."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import FormatError, OptionError, within
from ..formats import npz
from .team import Team

_SECONDS = 60.0


@dataclass
class Position:
    """Where a fit stands. Shuffling, dropout and the schedule are functions of it and the seed, and need no state.

    `epoch` counts within the phase and `step` within the epoch, whose `loss` and `seconds` so far are kept too.
    `first_epoch` and `first_step` are where the phase began in the history and in the life of the network.
    """

    phase: int = 0
    first_epoch: int = 0
    first_step: int = 0
    epoch: int = 0
    step: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    stale: bool = False
    halted: bool = False


class Checkpoint:
    """The file of one fit, which rank 0 alone reads and writes. `signal` is one that has come and awaits an answer."""

    def __init__(self, path: str | os.PathLike[str], seconds: float | None, team: Team) -> None:
        if not isinstance(path, str | os.PathLike):
            raise OptionError(f"checkpoint must be the path of a file, not {path!r}")
        if os.path.splitext(path)[1].lower() in (".xml", ".onnx"):
            raise OptionError(f"a checkpoint is a .npz file, so it cannot be named {os.fspath(path)}")
        self.path, self.team = os.path.abspath(path), team
        self.seconds = _SECONDS if seconds is None else within("checkpoint_seconds", seconds)
        self.signal = 0
        self._written = time.monotonic()
        self._handlers: dict[int, Any] = {}

    @property
    def due(self) -> bool:
        return time.monotonic() - self._written >= self.seconds

    def read(self) -> Any:
        """The network and the state of the fit in the file, or None if there is no file yet."""
        found = None
        with self.team.together():
            if not self.team.rank and os.path.exists(self.path):
                from ..loading import load

                load(self.path, "numpy")
                found = npz.read(self.path)
                if not isinstance(found.get("fit"), Mapping) or found["kind"] != "network":
                    raise FormatError(f"{self.path} is a model and no checkpoint; choose another name, to keep it")
        return self.team.first(found)

    def write(self, content: dict[str, Any]) -> None:
        with self.team.together():
            if not self.team.rank:
                npz.write(self.path, content)
        self._written = time.monotonic()

    def compare(self, stored: Any, present: Mapping[str, Any]) -> None:
        """Refuse to resume a fit that is not this one."""
        for key, value in present.items():
            if not isinstance(stored, Mapping) or stored.get(key) != value:
                raise self.team.shared(
                    OptionError(
                        f"the checkpoint {self.path} is of a fit that differs from this one in its {key}; delete it or "
                        "choose another name to start afresh, or load it to train on from its weights"
                    )
                )

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Put off SIGTERM and Ctrl-C until the loop can write the file. A second Ctrl-C acts at once."""
        if threading.current_thread() is threading.main_thread():
            numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) not in (None, signal.SIG_IGN)]
            self._handlers = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
        if self.signal:
            self.leave(self.signal)

    def leave(self, number: int) -> None:
        """End the fit as the signal asks, after the handler that the program has for it."""
        try:
            if callable(handler := self._handlers.get(number)):
                handler(number, None)
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
        except BaseException as ending:
            self.team.shared(ending)
            raise

    def _note(self, number: int, frame: object) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
