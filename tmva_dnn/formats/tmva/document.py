"""XML elements, read without trusting them and written with numbers that survive the trip."""

import codecs
import math
import os
import re
from collections.abc import Mapping
from typing import Any, TypeVar
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from ...errors import FormatError, UnsupportedError
from ...records import Array

MOST_BYTES = 1 << 30
MOST_DEPTH = 64
MOST_ELEMENTS = 1 << 24
"""The most values that one event may have, at the input or after any layer."""

_Choice = TypeVar("_Choice")
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class _GuardedBuilder(ElementTree.TreeBuilder):
    """Stops at a document type, where entities would be declared, and at deep nesting."""

    depth = 0

    def doctype(self, name: str, public: str, system: str) -> None:
        raise FormatError("it declares a document type, which no TMVA weight file does")

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise FormatError(f"its elements nest deeper than the limit of {MOST_DEPTH}")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag)


def parse(path: str | os.PathLike[str]) -> Element:
    if os.path.getsize(path) > MOST_BYTES:
        raise FormatError(f"it is larger than the limit of {MOST_BYTES >> 30} GiB")
    with open(path, "rb") as file:
        data = file.read()
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and b"encoding" not in data.partition(b"?>")[0]:
        data = data.decode(errors="replace").encode()  # ROOT copies a user's or folder's name in any encoding
    try:
        return ElementTree.fromstring(data, ElementTree.XMLParser(target=_GuardedBuilder()))
    except FormatError:
        raise
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FormatError(f"it is cut short, damaged or no XML ({error})") from None


def child(element: Element, path: str) -> Element:
    found = element.find(path)
    if found is None:
        raise FormatError(f"<{element.tag}> lacks <{path}>")
    return found


def attribute(element: Element, name: str) -> str:
    if name not in element.attrib:
        raise FormatError(f"<{element.tag}> lacks the attribute {name}")
    return element.attrib[name]


def number(element: Element, name: str) -> float:
    text = attribute(element, name)
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= float(np.finfo(np.float32).max):
        raise FormatError(f"{name} of <{element.tag}> must be a finite number, not {text[:40]!r}")
    return value


def count(element: Element, name: str, least: int = 1, most: int = MOST_ELEMENTS) -> int:
    value = number(element, name)
    if not value.is_integer() or not least <= value <= most:
        raise FormatError(f"{name} of <{element.tag}> must be a whole number from {least} to {most}, not {value:g}")
    return int(value)


def choice(element: Element, name: str, meanings: Mapping[str, _Choice]) -> _Choice:
    text = attribute(element, name)
    if text not in meanings:
        raise FormatError(f"{name} of <{element.tag}> must be one of {', '.join(meanings)}, not {text[:40]!r}")
    return meanings[text]


def values(element: Element, *shape: int) -> Array:
    """An element's text as a float64 array. Its size follows from the text, never from a declared size."""
    line = (element.text or "").replace("\n", " ").replace("\r", " ").strip()
    try:
        array = np.loadtxt([line], comments=None, ndmin=1) if line else np.empty(0)
    except ValueError:
        raise FormatError(f"<{element.tag}> holds something that is no number") from None
    if array.size != math.prod(shape):
        raise FormatError(f"<{element.tag}> must hold {' x '.join(map(str, shape))} numbers, not {array.size}")
    if not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise FormatError(f"<{element.tag}> holds NaN or infinity")
    return array.reshape(shape)


def add(parent: Element, tag: str, content: Array | None = None, **attributes: Any) -> Element:
    """Append an element. Floats get all the digits of their type."""
    element = ElementTree.SubElement(parent, tag, {name: _text(value) for name, value in attributes.items()})
    if content is not None:
        digits = "{:.9g}" if content.dtype == np.float32 else "{:.17g}"
        element.text = " ".join(map(digits.format, content.ravel().tolist()))
    return element


def add_matrix(parent: Element, tag: str, matrix: Array) -> None:
    add(parent, tag, matrix, Rows=matrix.shape[0], Columns=matrix.shape[1])


def _text(value: Any) -> str:
    if not isinstance(value, str):
        return repr(float(value)) if isinstance(value, float | np.floating) else str(int(value))
    if _NOT_XML.search(value):
        raise UnsupportedError(f"a weight file cannot hold the control character in {value!r}")
    return value
