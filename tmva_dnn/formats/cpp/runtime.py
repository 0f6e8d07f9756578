"""Embeds the headers of `include` and the vector header, as far as a model needs them.

Every piece has a guard and a namespace that depend on the runtime's text. Models from one version of the package thus
share a runtime within a program, and those from different versions do not meet.
"""

import functools
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

REAL_NAMESPACES = {"float32": "f32", "float64": "f64"}

_FOLDER = Path(__file__).parent / "include"
_SIMD = Path(__file__).parents[2] / "backends" / "cpu" / "native" / "simd.h"
_OWN = re.compile(r'^#include "(\w+)\.h"\n', re.MULTILINE)
_SYSTEM = re.compile(r"^#include <.*>\n", re.MULTILINE)

_PREAMBLE = """\
#if __cplusplus < 201703L
#error "This model needs -std=c++17 or newer."
#endif
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__)
#error "This model needs IEEE arithmetic: compile the file that includes it with -fno-fast-math."
#endif

#ifdef __CLING__
#pragma cling optimize(2)
#endif

// Files that are compiled for different vector widths get separate copies of the code.
#undef TMVA_DNN_VECTORS
#if defined(__AVX512F__)
#define TMVA_DNN_VECTORS vectors_512
#elif defined(__AVX2__) && defined(__FMA__)
#define TMVA_DNN_VECTORS vectors_256
#else
#define TMVA_DNN_VECTORS vectors_128
#endif
"""

_QUIET = """\
#pragma GCC diagnostic push
#if __GNUC__ == 12  // It warns of its own AVX-512 intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
{}#pragma GCC diagnostic pop
"""


class _Piece(NamedTuple):
    includes: str
    body: str
    needs: list[str]


@functools.cache
def _pieces() -> dict[str, _Piece]:
    pieces = {}
    for path in sorted(_FOLDER.glob("*.h")):
        text = path.read_text()
        body = re.sub("\n{3,}", "\n\n", _OWN.sub("", _SYSTEM.sub("", text)))
        pieces[path.stem] = _Piece("".join(_SYSTEM.findall(text)), body, _OWN.findall(text))
    text = _SIMD.read_text()
    start = text.index("#define")
    return pieces | {"simd": _Piece(text[:start], text[start:], [])}


@functools.cache
def _version() -> str:
    return hashlib.sha256(repr(_pieces()).encode()).hexdigest()[:8]


def namespace() -> str:
    return f"tmva_dnn_{_version()}::TMVA_DNN_VECTORS"


@functools.cache
def uses_vectors(name: str) -> bool:
    """Such a piece exists once for each floating-point type."""
    return name == "simd" or any(map(uses_vectors, _pieces()[name].needs))


def text(wanted: Iterable[tuple[str, str]]) -> str:
    """The pieces with these names, each for an element type, behind all that they need."""
    done: dict[tuple[str, str], str] = {}

    def add(name: str, dtype: str) -> None:
        key = name, dtype if uses_vectors(name) else ""
        if key not in done:
            for need in _pieces()[name].needs:
                add(need, dtype)
            done[key] = _wrapped(*key)

    for name, dtype in sorted(wanted):
        add(name, dtype)
    return "\n".join([_PREAMBLE, *done.values()])


def _wrapped(name: str, dtype: str) -> str:
    includes, body, _ = _pieces()[name]
    inner = [REAL_NAMESPACES[dtype]] if dtype else []
    guard = "_".join(["tmva_dnn", _version(), name, *inner]).upper()
    if name == "simd":
        macros = sorted({"TMVA_DNN_DOUBLE", *re.findall(r"^#define (\w+)", body, re.MULTILINE)})
        hide = "".join(f'#pragma push_macro("{macro}")\n#undef {macro}\n' for macro in macros)
        restore = "".join(f'#pragma pop_macro("{macro}")\n' for macro in macros)
        body = hide + "#define TMVA_DNN_DOUBLE\n" * (dtype == "float64") + _QUIET.format(body) + restore
    space = "::".join([namespace(), *inner])
    return f"#ifndef {guard}\n#define {guard}\n{includes}namespace {space} {{\n{body}}}\n#endif\n"
