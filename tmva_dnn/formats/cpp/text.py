"""Names, numbers and sizes as C++ text. Whatever comes from a file passes through here, and so stays text."""

import os
import re
from collections.abc import Iterable, Iterator

import numpy as np

from ...graph import Dim, Size
from ...records import Array

_LONGEST_NAME = 40
_LONGEST_COMMENT = 400
_SPECIAL = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN", str(-(2**63)): "INT64_MIN"}


def ctype(dtype: str) -> str:
    return {"float32": "float", "float64": "double", "bool": "bool"}.get(dtype) or f"std::{dtype}_t"


def word(name: str) -> str:
    """The ASCII letters and digits of a name, joined by single underscores."""
    return "_".join(re.findall("[A-Za-z0-9]+", name))


def comment(text: str) -> str:
    """A line comment, without anything that could end it, continue it or hide what it says."""
    return ("// " + re.sub(r"[^ -~]|\\|\?(?=\?)", "_", text[:_LONGEST_COMMENT])).rstrip()


def string(text: str) -> str:
    plain = re.sub(rb'[^ -~]|["\\?]', lambda found: b"\\%03o" % found[0][0], text.encode(errors="backslashreplace"))
    return f'"{plain.decode()}"'


def file_name(name: str) -> str:
    """A string that holds a name's bytes as the file system has them."""
    return string(name) if name.isascii() else '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(name)) + '"'


def literals(values: Array) -> list[str]:
    """The shortest literals that give these values back."""
    suffix = "f" if values.dtype == np.float32 else "u" if values.dtype.kind == "u" else ""
    return [_SPECIAL.get(text) or text.lower() + suffix for text in values.ravel().astype(str).tolist()]


def literal(value: float, dtype: str) -> str:
    with np.errstate(over="ignore"):
        text = literals(np.array(value, dtype))[0]
    return text if dtype in ("float32", "bool") else f"{ctype(dtype)}{{{text}}}"


def call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))})"


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (line and f"    {line}" for line in lines)


def block(head: str, body: Iterable[str], end: str = "") -> list[str]:
    return [f"{head} {{".lstrip(), *indented(body), f"}}{end}"]


class Names:
    """Hands out distinct identifiers. Their prefixes keep them apart from keywords, macros and the runtime's names."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}
        self._sizes = {"events": "events"}

    def fresh(self, prefix: str, name: str) -> str:
        base = unique = f"{prefix}_{word(name)[-_LONGEST_NAME:].strip('_') or 'value'}"
        while unique in self._uses:
            self._uses[base] += 1
            unique = f"{base}_{self._uses[base]}"
        self._uses[unique] = 1
        return unique

    def size(self, size: Dim, *, bare: bool = False) -> str:
        """An expression. A sum is in brackets unless it is `bare`."""
        if not isinstance(size, Size):
            return str(size)
        terms = []
        for names, factor in sorted(size.terms, key=lambda term: not term[0]):
            for name in names:
                if name not in self._sizes:
                    self._sizes[name] = self.fresh("n", name)
            terms.append(
                " * ".join([*[str(factor)] * (factor != 1 or not names), *map(self._sizes.__getitem__, names)])
            )
        text = " + ".join(terms).replace("+ -", "- ")
        return f"({text})" if len(terms) > 1 and not bare else text
