"""Frozen dataclasses that can be written as JSON plus arrays, and rebuilt without running code from the file.

Class and field names of records are part of the model file format.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from .errors import FormatError, UnsupportedError

Array = np.ndarray[Any, np.dtype[Any]]

_MOST_NESTING = 100
_STORED_AS: dict[type, Any] = {float: int | float, bool: int | float | None, list: tuple}
_CLASSES: dict[str, type["Record"]] = {}


@dataclasses.dataclass(frozen=True)
class Record:
    """Base of ops, layers and transforms. Fields hold numbers, text, tuples, dicts, arrays and other records."""

    family: ClassVar[str] = "value"

    def __init_subclass__(cls) -> None:
        _CLASSES[_stored_name(cls)] = cls

    def _set(self, **fields: object) -> None:
        """Store checked and normalised fields; for `__post_init__` only."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)


def _stored_name(kind: type[Record]) -> str:
    """Users' classes go by their full names, so that they cannot take the place of one of ours."""
    ours = kind.__module__.startswith(f"{__package__}.")
    return f"{kind.family}.{kind.__name__}" if ours else f"{kind.__module__}.{kind.__qualname__}"


def describe(value: Any, arrays: dict[str, Array]) -> Any:
    """Return `value` as JSON data. Its arrays go into `arrays` and are referred to by key."""
    if isinstance(value, Record):
        fields = {field.name: describe(getattr(value, field.name), arrays) for field in dataclasses.fields(value)}
        return {"class": _stored_name(type(value)), "fields": fields}
    if isinstance(value, np.ndarray):
        key = f"array_{len(arrays)}"
        arrays[key] = value
        return {"array": key}
    if isinstance(value, Mapping):
        return {"items": {key: describe(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [describe(item, arrays) for item in value]
    if not isinstance(value, str | int | float | np.generic | None):
        raise UnsupportedError(f"{value!r} cannot be stored, as a file holds no code")
    return value.item() if isinstance(value, np.generic) else value


def restore(data: Any, arrays: Mapping[str, Array], depth: int = 0) -> Any:
    """Undo `describe`. Lists come back as tuples."""
    if depth > _MOST_NESTING:
        raise FormatError(f"its description is nested more deeply than the limit of {_MOST_NESTING}")
    if isinstance(data, list):
        return tuple([restore(item, arrays, depth + 1) for item in data])
    if not isinstance(data, dict):
        return data
    if "array" in data:
        return arrays[data["array"]]
    if "items" in data:
        return {key: restore(item, arrays, depth + 1) for key, item in data["items"].items()}
    if data["class"] not in _CLASSES:
        raise FormatError(f"it holds a {data['class']!r}, which neither this version of tmva_dnn nor the program knows")
    kind, fields = _CLASSES[data["class"]], restore({"items": data["fields"]}, arrays, depth)
    if kind.__module__.startswith(f"{__package__}."):
        check_fields(data["class"], fields, {name: hint for name, hint in _hints(kind).items() if name in fields})
    return kind(**fields)


def check_fields(what: str, fields: Mapping[str, Any], hints: Mapping[str, Any]) -> None:
    """Hold what a file gave against type annotations."""
    for name, hint in hints.items():
        if name not in fields or not _conforms(fields[name], hint):
            raise FormatError(f"{what} has no valid {name}")


_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


@functools.cache
def _taken_apart(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """The class that a hint names, and its arguments."""
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is typing.Union:
        return types.UnionType, parts
    return (kind, parts) if kind is not Any and isinstance(kind, type) else (object, ())


def _conforms(value: Any, hint: Any) -> bool:
    """Arguments are stored as users gave them, so any number or None passes for a bool. Unknown hints pass all."""
    if type(value) is hint:
        return True
    kind, parts = _taken_apart(hint)
    if kind is types.UnionType:
        return type(value) in parts or any(_conforms(value, part) for part in parts)
    if not isinstance(value, _STORED_AS.get(kind, kind)):
        return False
    if parts and isinstance(value, Mapping):
        return all(_conforms(item, parts[1]) for item in value.values())
    if parts and isinstance(value, tuple):
        each = parts[:1] * len(value) if kind is not tuple or parts[-1] is ... else parts
        return len(each) == len(value) and all(map(_conforms, value, each))
    return True
