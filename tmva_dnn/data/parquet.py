"""Parquet files, through pyarrow."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import require
from .columns import Column, as_column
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
        self._awkward = require("awkward", "tables")
        form = self._awkward.from_arrow_schema(file.schema_arrow)
        self.columns = dict.fromkeys(form.columns())
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
        self._groups = {range(start, stop): group for group, (start, stop) in enumerate(edges) if stop > start}

    def ranges(self, names: Sequence[str]) -> Iterator[range]:
        return iter(self._groups)

    def read(self, name: str, entries: range) -> Column:
        top, *members = [name] if name in self._file.schema_arrow.names else name.split(".")
        with readable(self.name, "Parquet"):
            array = self._awkward.from_arrow(self._file.read_row_group(self._groups[entries], [top]))[top]
            return as_column(name, array[tuple(members)] if members else array)
