"""A table: named columns of which any range of entries can be read. This file has those that lie in memory."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from ..errors import DataError, Error, FormatError, nearest
from ..inputs import column_names
from .columns import Column, as_column, values_of

CHUNK_BYTES = 1 << 22
"""About how much of the needed columns is read at once. A file's own blocks are not divided."""


class Table:
    """`name` is for messages."""

    name: str
    columns: Collection[str]
    entries: int
    noun = "column"

    def read(self, name: str, entries: range) -> Column:
        raise NotImplementedError

    def ranges(self, names: Sequence[str]) -> Iterator[range]:
        """All entries, in the pieces in which these columns are best read."""
        raise NotImplementedError

    def find(self, name: str) -> str | None:
        """The column that this name stands for."""
        return name if name in self.columns else None

    def missing(self, name: str) -> DataError:
        hint = nearest(name, self.columns) or f"; it has {listed(self.columns)}"
        return DataError(f"{self.name} has no {self.noun} {name!r}{hint}")

    def _merged(self, edges: Iterable[int], size: float) -> Iterator[range]:
        """Join the blocks between the edges into chunks, given the size in bytes of all entries."""
        least, start = CHUNK_BYTES * self.entries / max(size, 8 * self.entries, 1), 0
        for edge in edges:
            if start + max(least, 1) <= edge < self.entries:
                yield range(start, edge)
                start = edge
        if start < self.entries:
            yield range(start, self.entries)


class MemoryTable(Table):
    """A data frame, an Arrow table, an awkward or structured array, or a dict of columns."""

    name = "the table"

    def __init__(self, content: Any) -> None:
        self._content, self._converted = content, dict[str, Column]()
        self._records = type(content).__module__.startswith("awkward")
        names = content.layout.form.columns() if self._records else column_names(content) or list(content)
        self._keys = {str(key): key for key in names}
        self._repeated = {str(key) for key in names if names.count(key) > 1} if len(self._keys) < len(names) else ()
        self.columns = self._keys.keys()
        if not names:
            raise DataError("the table has no columns")
        self.entries = len(content if self._records else content[names[0]])

    def read(self, name: str, entries: range) -> Column:
        return self._column(name)[entries.start : entries.stop]

    def ranges(self, names: Sequence[str]) -> Iterator[range]:
        size = sum(values_of(self._column(name)).nbytes for name in names)
        return self._merged(range(0, self.entries, 256), size)

    def _column(self, name: str) -> Column:
        if name in self._repeated:
            raise DataError(f"{self.name} has several columns named {name!r}")
        if name not in self._converted:
            nested = self._records and name not in self._content.fields
            column = as_column(name, self._content[tuple(name.split(".")) if nested else self._keys[name]])
            if len(column) != self.entries:
                raise DataError(f"the column {name!r} has {len(column):,} rows, and the first has {self.entries:,}")
            self._converted[name] = column
        return self._converted[name]


def listed(names: Collection[str], most: int = 12) -> str:
    shown = ", ".join(map(repr, itertools.islice(names, most))) or "none"
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


@contextlib.contextmanager
def readable(name: str, kind: str) -> Iterator[None]:
    """Readers of binary formats meet damage with exceptions of any type; make one clear error of them."""
    try:
        yield
    except FormatError as error:
        raise (error if name in str(error) else FormatError(f"cannot read {name}: {error}")) from None
    except (Error, FileNotFoundError, PermissionError, ImportError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:120]
        raise FormatError(
            f"cannot read {name}: it is damaged or no {kind} file ({type(error).__name__}: {reason})"
        ) from error
