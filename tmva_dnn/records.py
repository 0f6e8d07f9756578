"""Frozen dataclasses that can be written as JSON plus arrays, and rebuilt without running code from the file.

Class and field names of records are part of the model file format.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from .errors import FormatError

Array = np.ndarray[Any, np.dtype[Any]]

_CLASSES: dict[str, type["Record"]] = {}


@dataclasses.dataclass(frozen=True)
class Record:
    """Base of ops, layers and transforms. Fields hold numbers, text, tuples, dicts, arrays and other records."""

    family: ClassVar[str] = "value"

    def __init_subclass__(cls) -> None:
        _CLASSES[f"{cls.family}.{cls.__name__}"] = cls

    def _set(self, **fields: object) -> None:
        """Store checked and normalised fields; for `__post_init__` only."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)


def describe(value: Any, arrays: dict[str, Array]) -> Any:
    """Return `value` as JSON data. Its arrays go into `arrays` and are referred to by key."""
    if isinstance(value, Record):
        fields = {field.name: describe(getattr(value, field.name), arrays) for field in dataclasses.fields(value)}
        return {"class": f"{value.family}.{type(value).__name__}", "fields": fields}
    if isinstance(value, np.ndarray):
        key = f"array_{len(arrays)}"
        arrays[key] = value
        return {"array": key}
    if isinstance(value, Mapping):
        return {"items": {key: describe(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [describe(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def restore(data: Any, arrays: Mapping[str, Array]) -> Any:
    """Undo `describe`. Lists come back as tuples."""
    if isinstance(data, list):
        return tuple(restore(item, arrays) for item in data)
    if not isinstance(data, dict):
        return data
    if "array" in data:
        return arrays[data["array"]]
    if "items" in data:
        return {key: restore(item, arrays) for key, item in data["items"].items()}
    if data["class"] not in _CLASSES:
        raise FormatError(f"it holds a {data['class']!r}, which this version of tmva_dnn does not know")
    return _CLASSES[data["class"]](**{name: restore(item, arrays) for name, item in data["fields"].items()})
