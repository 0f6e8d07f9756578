"""The files of cuda_src as the host sees them: their text, their enums and how their kernels take arguments."""

import functools
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = Path(__file__).parents[2]
FOLDER = _PACKAGE / "cuda_src" if (_PACKAGE / "cuda_src").is_dir() else _PACKAGE.parent / "cuda_src"
"""Inside the package when it is installed, and beside it in a checkout."""
C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
}
_CODES = {"int": "i", "unsigned": "I", "double": "d"}
_DECLARATION = re.compile(r"(const )?(?:GRID_CONSTANT )?([\w ]+?)(\*?) (\w+)(?:\[(\d+)\])?")


class Field(NamedTuple):
    """A scalar or an array among a kernel's arguments. The `code` is that of `struct`; "Q" is a pointer."""

    offset: int
    code: str
    length: int | None
    written: bool


class Signature(NamedTuple):
    """`starts` has the offset of each parameter, and `fields` looks through structs.

    The fields of a struct that repeats earlier names get the struct's own name in front.
    """

    nbytes: int
    starts: list[int]
    fields: dict[str, Field]


@functools.cache
def text(family: str) -> str:
    """A family's file with each header put in once, so that nothing else decides what it compiles to."""
    seen = set()

    def expanded(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        own = (FOLDER / name).read_text().replace("#pragma once\n", "")
        return re.sub(r'#include "(.+)"\n', lambda match: expanded(match[1]), own)

    return expanded(f"{family}.cu")


def source(family: str, settings: Mapping[str, Any]) -> str:
    definitions = (
        f"#define {name} {int(value) if isinstance(value, bool) else value}\n" for name, value in settings.items()
    )
    return "".join(definitions) + text(family)


@functools.cache
def member(family: str, enum: str, name: str) -> int:
    """The value of an enum's member, named in any letter case."""
    (members,) = re.findall(rf"enum {enum} \{{([^}}]*)\}}", text(family))
    return int(re.findall(r"\w+", members).index(name.upper()))


@functools.cache
def signature(family: str, kernel: str) -> Signature:
    code = re.sub(r"//.*", "", text(family))
    (parameters,) = re.findall(rf"KERNEL {kernel}\(([^)]*)\)", code)
    return _laid_out(code, parameters.split(","))[0]


def _laid_out(code: str, declarations: list[str]) -> tuple[Signature, int]:
    """C's layout of parameters or of a struct's members, and its alignment."""
    fields: dict[str, Field] = {}
    starts, end, widest = [], 0, 1
    for declaration in filter(None, (" ".join(words.split()) for words in declarations)):
        match = _DECLARATION.fullmatch(declaration)
        assert match, declaration
        constant, kind, pointer, name, length = match.groups()
        if pointer or kind in _CODES:
            field = Field(
                0, "Q" if pointer else _CODES[kind], int(length) if length else None, bool(pointer and not constant)
            )
            alignment = struct.calcsize(field.code)
            inner = Signature(alignment * (field.length or 1), [], {name: field})
        else:
            (members,) = re.findall(rf"struct {kind} \{{([^}}]*)\}}", code)
            inner, alignment = _laid_out(code, members.split(";"))
        starts.append(start := end + -end % alignment)
        prefix = f"{name}_" * any(key in fields for key in inner.fields)
        fields |= {prefix + key: field._replace(offset=start + field.offset) for key, field in inner.fields.items()}
        end, widest = start + inner.nbytes, max(widest, alignment)
    return Signature(end + -end % widest, starts, fields), widest
