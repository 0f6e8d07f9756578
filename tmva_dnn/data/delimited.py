"""CSV files as programs and spreadsheets write them. A file is read whole."""

import contextlib
import csv
import functools
import gzip
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, FormatError
from ..records import Array
from .table import Table, readable

_SEPARATORS = ("\t", ";", ",", "|", " ")
_SAMPLED_ROWS = 200
_NUMBER = re.compile(r"[+-]?[\d.,]*\d[.,]?(e[+-]?\d+)?", re.IGNORECASE)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WORDS = {"true": "1", "false": "0", **dict.fromkeys(("", "na", "n/a", "null", "none"), "nan")}
_THOUSANDS = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other} '\u00a0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


class DelimitedTable(Table):
    """Titles above the header and empty rows are passed over, and names match in any letter case."""

    def __init__(self, path: str, decimal: str | None) -> None:
        self.name, self._stated_decimal = path, decimal
        with readable(path, "CSV"):
            text = _text(path)
            self._separator = max(_SEPARATORS, key=lambda separator: _fit(text, separator))
            header, self._lines, self._cells = _split(path, text, self._separator)
        self.entries = len(self._lines)
        self._places = {name: place for place, name in enumerate(header) if name}
        self._repeated = {name for name, count in Counter(header).items() if count > 1}
        self._converted: dict[str, Array] = {}
        self.columns = self._places.keys()

    def find(self, name: str) -> str | None:
        if name in self.columns:
            return name
        alike = [column for column in self.columns if column.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None

    def ranges(self, names: Sequence[str]) -> Iterator[range]:
        return self._merged(range(self.entries), 8 * self.entries * len(names))

    def read(self, name: str, entries: range) -> Array:
        if name in self._repeated:
            raise DataError(f"{self.name} has several columns named {name!r}")
        if name not in self._converted:
            self._converted[name] = self._column(name)
        return self._converted[name][entries.start : entries.stop]

    def _column(self, name: str) -> Array:
        """Numbers, or text if no cell is a number."""
        cells = [row[self._places[name]] for row in self._cells]
        if self._decimal == "." and "_" not in "".join(cells):
            with contextlib.suppress(ValueError):
                return np.fromiter(map(float, cells), np.float64, len(cells))
        values = [_number(cell, self._decimal) for cell in cells]
        if None not in values:
            return np.array(values, np.float64)
        if not any(map(_NUMBER.fullmatch, cells)):
            return np.array(cells)
        row = values.index(None)
        raise DataError(
            f"{self.name}, line {self._lines[row]}: {cells[row]!r} in the column {name!r} is no number "
            f"with a decimal {self._decimal!r}"
        )

    @functools.cached_property
    def _decimal(self) -> str:
        """The decimal mark, from the first number that can be read in one way only."""
        if self._stated_decimal:
            return self._stated_decimal
        doubtful = None
        for line, row in zip(self._lines, self._cells, strict=True):
            for cell in row:
                marks = [mark for mark in ".," if _number(cell, mark) is not None] if _NUMBER.fullmatch(cell) else []
                if len(marks) == 1:
                    return marks[0]
                if _EITHER_WAY.fullmatch(cell) and ("," in cell or self._separator == ";"):
                    doubtful = doubtful or (line, cell)
        if doubtful:
            raise DataError(
                f"{self.name}, line {doubtful[0]}: {doubtful[1]!r} may have a decimal mark or a thousands separator; "
                "say which the file's decimal mark is with decimal='.' or decimal=','"
            )
        return "."


def _number(cell: str, decimal: str) -> float | None:
    other = "," if decimal == "." else "."
    if _THOUSANDS[decimal].fullmatch(cell):
        cell = re.sub(rf"[^\d+{decimal}-]", "", cell)
    elif other in cell or "_" in cell:
        return None
    try:
        return float(_WORDS.get(cell.lower(), cell).replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None


def _text(path: str) -> str:
    try:
        with (gzip.open if path.lower().endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read()
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    if "\0" in text:
        raise FormatError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'")
    return text


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its line."""
    lines: Any = io.StringIO(text)
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _fit(text: str, separator: str) -> tuple[bool, int]:
    """Whether a separator finds a header, and how many numbers it finds under that."""
    rows = [row for _, row in itertools.islice(_rows(text[: 1 << 22], separator), _SAMPLED_ROWS)]
    header = _header_index(rows)
    body = rows if header is None else [row for row in rows[header:] if len(row) == len(rows[header])]
    return header is not None, sum(bool(_NUMBER.fullmatch(cell)) for row in body for cell in row)


def _header_index(rows: Sequence[Sequence[str]]) -> int | None:
    """The fullest row of words above the numbers. One name may be lacking, as that of a frame's index is."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = max(Counter(filled).items(), key=lambda item: item[::-1], default=(0, 0))[0]
    header = None
    for index, row in enumerate(rows):
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in row)
        if numbers and header is not None:
            break
        if not numbers and filled[index] >= usual - 1 and (header is None or filled[index] > filled[header]):
            header = index
        elif numbers and filled[index] >= usual:
            break
    return header


def _split(path: str, text: str, separator: str) -> tuple[list[str], list[int], list[list[str]]]:
    """The names, and the line and cells of each event."""
    rows = list(_rows(text, separator))
    index = _header_index([row for _, row in rows[:_SAMPLED_ROWS]])
    if index is None:
        raise FormatError(f"{path} has no header: a row with the columns' names must come before the numbers")
    header = rows[index][1]
    body = [(line, row) for line, row in rows[index + 1 :] if row != header]
    named = max(place for place, name in enumerate(header) if name) + 1
    for line, row in body:
        if len(row) < named or any(row[len(header) :]):
            raise FormatError(f"{path}, line {line}: there are {len(row)} cells, and the header has {named}")
    return header, [line for line, _ in body], [row for _, row in body]
