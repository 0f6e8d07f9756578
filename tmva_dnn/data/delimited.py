"""CSV files as programs and spreadsheets write them."""

import contextlib
import csv
import functools
import gzip
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

import numpy as np

from ..errors import DataError, FormatError
from ..records import Array
from .table import Table, readable

Row = tuple[int, list[str]]
"""A line's number and its cells."""

_CHUNK_CELLS = 1 << 17
_SAMPLED_CHARACTERS = 1 << 22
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
    """Titles above the header and empty rows are passed over, and names match in any letter case.

    Only the chunk that `ranges` gave last can be read.
    """

    def __init__(self, path: str, decimal: str | None) -> None:
        self.name, self._stated_decimal = path, decimal
        with _opened(path) as file:
            head = list(itertools.islice(file.readlines(_SAMPLED_CHARACTERS), 10 * _SAMPLED_ROWS))
            samples = {separator: _sample(head, separator) for separator in _SEPARATORS}
        self._separator = max(samples, key=lambda separator: _fit([row for _, row in samples[separator]]))
        index = _header_index([row for _, row in samples[self._separator]])
        if index is None:
            raise FormatError(f"{path} has no header: a row with the columns' names must come before the numbers")
        self._header_line, self._header = samples[self._separator][index]
        self._places = {name: place for place, name in enumerate(self._header) if name}
        self._repeated = {name for name, count in Counter(self._header).items() if count > 1}
        self.columns = self._places.keys()
        self._chunk: list[Row] = []

    @functools.cached_property
    def entries(self) -> int:  # type: ignore[override]
        return sum(1 for _ in self._body())

    def find(self, name: str) -> str | None:
        if name in self.columns:
            return name
        alike = [column for column in self.columns if column.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None

    def ranges(self, names: Sequence[str]) -> Iterator[range]:
        body, start = self._body(), 0
        while chunk := list(itertools.islice(body, max(_CHUNK_CELLS // len(self._header), 64))):
            self._chunk, start = chunk, start + len(chunk)
            yield range(start - len(chunk), start)

    def _body(self) -> Iterator[Row]:
        """The rows of events. Files that were joined repeat their header."""
        header, named = self._header, max(self._places.values()) + 1
        gap = warned = 0
        with _opened(self.name) as file:
            for line, row in _rows(file, self._separator):
                if not any(map(str.strip, row)):
                    gap = gap or line * (line > self._header_line)
                    continue
                if line <= self._header_line or (row[0].strip() == header[0] and list(map(str.strip, row)) == header):
                    continue
                if len(row) < named or "".join(row[len(header) :]).strip():
                    raise FormatError(
                        f"{self.name}, line {line}: there are {len(row)} cells, and the header has {named}"
                    )
                if gap > warned:  # a spacer in a spreadsheet, but from pandas an event that lacks all values
                    warnings.warn(f"{self.name}, line {gap}: a row of empty cells counts as no event", stacklevel=2)
                    warned = gap
                yield line, row

    def read(self, name: str, entries: range) -> Array:
        """Numbers, or text if no cell is a number."""
        if name in self._repeated:
            raise DataError(f"{self.name} has several columns named {name!r}")
        place = self._places[name]
        cells = [row[place].strip() for _, row in self._chunk]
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
            f"{self.name}, line {self._chunk[row][0]}: {cells[row]!r} in the column {name!r} is no number "
            f"with a decimal {self._decimal!r}"
        )

    @functools.cached_property
    def _decimal(self) -> str:
        """The decimal mark, from the first number that can be read in one way only."""
        if self._stated_decimal:
            return self._stated_decimal
        doubtful = None
        for line, row in self._body():
            for cell in (cell.strip() for cell in row if "." in cell or "," in cell):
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


@contextlib.contextmanager
def _opened(path: str) -> Iterator[TextIO]:
    with readable(path, "CSV"):
        try:
            with (gzip.open if path.lower().endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError:
            raise FormatError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that have a cell."""
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    return ((reader.line_num, row) for row in reader if row)


def _sample(lines: Iterable[str], separator: str) -> list[Row]:
    """The first rows, up to one that is too long for a cell, as a wide row is with the wrong separator."""
    rows, lines = [], (line.removeprefix("# ") for line in lines)  # as numpy.savetxt marks a header
    with contextlib.suppress(csv.Error):
        filled = ((line, row) for line, row in _rows(lines, separator) if any(map(str.strip, row)))
        for line, row in itertools.islice(filled, _SAMPLED_ROWS):
            rows.append((line, [cell.strip() for cell in row]))
    return rows


def _fit(rows: Sequence[Sequence[str]]) -> tuple[bool, int, int]:
    """Whether a separator has found a header, how many numbers under that, and if none how many names."""
    header = _header_index(rows)
    body = rows if header is None else [row for row in rows[header:] if len(row) == len(rows[header])]
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for row in body for cell in row)
    return header is not None, numbers, 0 if header is None or numbers else len(rows[header])


def _header_index(rows: Sequence[Sequence[str]]) -> int | None:
    """The fullest row of words above the numbers. One name may be lacking, as that of a frame's index is."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = max(Counter(filled).items(), key=lambda item: item[::-1], default=(0, 0))[0]
    widest = max((len(row) for row in rows if any(map(_NUMBER.fullmatch, row))), default=max(filled, default=0))
    header = None
    for index, row in enumerate(rows):
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in row)
        if numbers and header is not None:
            break
        if not numbers and filled[index] >= usual - 1:
            if header is None or filled[header] > widest or filled[header] < filled[index] <= widest:
                header = index
        elif numbers and filled[index] >= usual:
            break
    return header
