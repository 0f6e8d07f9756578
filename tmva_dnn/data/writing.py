"""Writes columns of numbers chunk by chunk: as a TTree, a Parquet file or a CSV file."""

import csv
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from ..errors import OptionError, require
from ..formats.atomic import check_writable, replacing
from ..records import Array
from .source import PARQUET

Chunk = dict[str, Array]


def check_outputs(outputs: Iterable[str | os.PathLike[str]], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Before any work is done: each output can be written, and takes the place of no input or other output."""
    taken = set(map(os.path.realpath, inputs))
    for output in outputs:
        path = Path(os.path.realpath(output))
        if str(path) in taken:
            raise OptionError(f"writing {output} would destroy another file of this job; choose another name")
        check_writable(f"cannot write {output}", path)
        taken.add(str(path))


def write(path: str, chunks: Iterator[Chunk], tree: str | None = None) -> None:
    """There must be at least one chunk, which may be empty."""
    suffix = PurePath(path).suffix.lower()
    if suffix not in (".root", ".csv", *PARQUET):
        raise OptionError(f"{path} must end in .root, .parquet or .csv")
    if tree is not None and suffix != ".root":
        raise OptionError(f"{path} is no ROOT file, so it cannot hold the tree {tree!r}")
    first = next(chunks)
    everything = itertools.chain([first], chunks)
    with replacing(path) as temporary:
        if suffix == ".root":
            _write_tree(temporary, first, everything, tree or "scores")
        elif suffix == ".csv":
            _write_csv(temporary, first, everything)
        else:
            _write_parquet(temporary, first, everything)


def _write_tree(path: Path, first: Chunk, chunks: Iterable[Chunk], name: str) -> None:
    with path.open("w+b") as stream, require("uproot", "root").recreate(stream) as file:
        tree = file.mktree(name, {branch: values.dtype for branch, values in first.items()})
        for chunk in chunks:
            if len(next(iter(chunk.values()))):
                tree.extend(chunk)


def _write_csv(path: Path, first: Chunk, chunks: Iterable[Chunk]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(first)
        for chunk in chunks:
            writer.writerows(zip(*(values.astype(str) for values in chunk.values()), strict=True))


def _write_parquet(path: Path, first: Chunk, chunks: Iterable[Chunk]) -> None:
    arrow, parquet = require("pyarrow", "tables"), require("pyarrow.parquet", "tables")
    with parquet.ParquetWriter(path, arrow.table(first).schema) as writer:
        for chunk in chunks:
            writer.write_table(arrow.table(chunk))
