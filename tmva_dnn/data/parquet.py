"""Parquet files, through pyarrow."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import require
from .columns import Column, as_column, from_arrow
from .table import Table, readable


@contextlib.contextmanager
def open_parquet(path: str) -> Iterator[Table]:
    parquet = require("pyarrow.parquet", "tables")
    with open(path, "rb") as file:
        with readable(path, "Parquet"):
            table = _Parquet(path, parquet.ParquetFile(file, page_checksum_verification=True))
        yield table


class _Parquet(Table):
    """Each row group is a chunk."""

    def __init__(self, name: str, file: Any) -> None:
        self.name, self._file, self.entries = name, file, file.metadata.num_rows
        self._paths = {".".join(path): path for field in file.schema_arrow for path in _leaves(field.type, field.name)}
        self.columns = self._paths.keys()
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
        self._groups = {range(start, stop): group for group, (start, stop) in enumerate(edges) if stop > start}

    def ranges(self, names: Sequence[str]) -> Iterator[range]:
        return iter(self._groups)

    def read(self, name: str, entries: range) -> Column:
        top, *members = self._paths[name]
        with readable(self.name, "Parquet"):
            array = from_arrow(self._file.read_row_group(self._groups[entries], [top])[top])
            return as_column(name, array[tuple(members)] if members else array)


def _leaves(kind: Any, *path: str) -> Iterator[tuple[str, ...]]:
    """The names that lead to each member of a field's records, through any lists."""
    kind = getattr(kind, "storage_type", kind)
    if require("pyarrow", "tables").types.is_struct(kind):
        for member in kind:
            yield from _leaves(member.type, *path, member.name)
    elif hasattr(kind, "value_field"):
        yield from _leaves(kind.value_type, *path)
    else:
        yield path
