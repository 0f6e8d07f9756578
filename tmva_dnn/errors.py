"""The exceptions that the library raises on purpose, and helpers that word them."""

import difflib
import importlib
import numbers
from collections.abc import Collection, Iterable
from types import ModuleType


class Error(Exception):
    """Base of every exception that has a message meant for the user."""


class OptionError(Error, ValueError):
    """An argument has a value that cannot be honoured."""


class ShapeError(Error, ValueError):
    """Shapes or element types do not fit together."""


class DataError(Error, ValueError):
    """Events, labels, weights or lengths are unusable."""


class FormatError(Error, ValueError):
    """A file is damaged, of the wrong kind, or past a limit."""


class UnsupportedError(Error, ValueError):
    """A valid model holds something that the target cannot express or run."""


class ArchitectureError(Error, RuntimeError):
    """An architecture cannot be used here."""


class DivergenceError(Error, ArithmeticError):
    """Training produced NaN or infinity."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


def nearest(name: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " (did you mean ...?)" for a misspelt name, or nothing if no known name is close."""
    spellings = {word.lower(): word for word in known}
    close = difflib.get_close_matches(str(name).lower(), spellings, n=3, cutoff=cutoff)
    return f" (did you mean {' or '.join(repr(spellings[word]) for word in close)}?)" if close else ""


def one_of(what: str, name: object, known: Collection[str]) -> str:
    """Return `name` in its known spelling, whatever its letter case."""
    if type(name) is str and name in known:
        return name
    for word in known:
        if isinstance(name, str) and word.lower() == name.lower():
            return word
    raise OptionError(f"unknown {what} {name!r}{nearest(name, known)}; choose from {', '.join(known)}")


def whole(what: str, value: object, least: int = 1) -> int:
    """Return `value` as an int of at least `least`."""
    if type(value) is int and value >= least:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def within(what: str, value: object, low: float = 0.0, high: float = float("inf"), *, above: bool = False) -> float:
    """Return `value` as a float in [low, high), or in (low, high) if it must be `above` the lower end."""
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not low <= float(value) < high
        or (above and float(value) == low)
    ):
        raise OptionError(f"{what} must be a number in {'(' if above else '['}{low:g}, {high:g}), not {value!r}")
    return float(value)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module} ({error}); install tmva_dnn with its '{extra}' extra: pip install '.[{extra}]'"
        ) from error
