"""Where some of a dataset's events lie."""

import contextlib
import glob
import numbers
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import PurePath
from typing import Any

from ..errors import DataError, OptionError, nearest
from ..inputs import column_names
from . import root
from .delimited import DelimitedTable
from .parquet import open_parquet
from .table import MemoryTable, Table

_WITH_TREE = re.compile(r"(.*\.root(?:\.\d+)?):(.+)", re.IGNORECASE)
_DELIMITED = (".csv", ".tsv", ".txt", ".dat")
PARQUET = (".parquet", ".parq", ".pq")


@dataclass(frozen=True, eq=False)
class Source:
    """A path, a glob, a table in memory, or a list of them. A ROOT path may end in ":tree".

    `cut` and `weight` are expressions that hold for these events on top of the dataset's own. `decimal` settles
    whether a CSV file has a decimal "." or ",".
    """

    files: Any
    tree: str | None = None
    _: KW_ONLY
    cut: str | None = None
    weight: str | float | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.tree is not None and not isinstance(self.tree, str):
            raise OptionError(f"tree must be a name, not {self.tree!r}")
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"decimal must be '.' or ',', not {self.decimal!r}")

    def within(self, outer: "Origin") -> "Origin":
        """What applies to these files, on top of what applies to all."""
        return replace(
            outer,
            tree=self.tree or outer.tree,
            decimal=self.decimal or outer.decimal,
            cuts=(*outer.cuts, *expression("cut", self.cut)),
            weights=(*outer.weights, *expression("weight", self.weight)),
        )

    def check_options(self, found: Sequence["Origin"]) -> None:
        """An option of one format may pass over the files of another, but not over all files."""
        if self.tree and not any(origin.is_root for origin in found):
            raise OptionError(f"tree={self.tree!r} is for ROOT files, and there is none among the sources")
        if self.decimal and not any(origin.suffix in _DELIMITED for origin in found):
            raise OptionError(f"decimal={self.decimal!r} is for CSV files, and there is none among the sources")


@dataclass(frozen=True, eq=False)
class Origin:
    """One file or table, with all that applies to its events. `number` is their class, if they are of one.

    Once they are counted, `places` numbers the events that pass the cuts among the `total` of their class's source.
    """

    content: Any = None
    tree: str | None = None
    decimal: str | None = None
    cuts: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    number: int | None = None
    places: range | None = None
    total: int = 0

    @property
    def path(self) -> str | None:
        return self.content if isinstance(self.content, str) else None

    @property
    def suffix(self) -> str:
        return PurePath((self.path or "").lower().removesuffix(".gz")).suffix

    @property
    def is_root(self) -> bool:
        return self.path is not None and self.suffix not in (*_DELIMITED, *PARQUET)

    def open(self) -> contextlib.AbstractContextManager[Table]:
        """The ending picks the format; a file with an unknown one is taken for ROOT's."""
        if self.path is None:
            return contextlib.nullcontext(MemoryTable(self.content))
        if self.suffix in _DELIMITED:
            return contextlib.nullcontext(DelimitedTable(self.path, self.decimal))
        return open_parquet(self.path) if self.suffix in PARQUET else root.open_tree(self.path, self.tree)

    def by_tree(self) -> list["Origin"]:
        """One origin for each tree, if this is a ROOT file and names none."""
        if self.tree or not self.is_root:
            return [self]
        return [replace(self, tree=tree) for tree in root.trees(self.content)] or [self]


def origins(given: Any, outer: Origin) -> list[Origin]:
    """Expand sources, lists and globs. `outer` holds what applies to all of them."""
    if isinstance(given, Source):
        found = origins(given.files, given.within(outer))
        given.check_options(found)
        return found
    if isinstance(given, list | tuple):
        if not given:
            raise OptionError("a list of files is empty")
        return [origin for item in given for origin in origins(item, outer)]
    return [replace(outer, content=content, tree=tree or outer.tree) for content, tree in _expanded(given)]


def warn_of_repeats(all_origins: Iterable[Origin]) -> None:
    """Overlapping globs would put an event on both sides of a split. Other cuts or weights make other events."""
    counts = Counter((os.path.realpath(o.path), o.tree, o.cuts, o.weights) for o in all_origins if o.path)
    for (path, tree, *_), count in counts.most_common(1):
        if count > 1:
            name = f"{path}:{tree}" if tree else path
            warnings.warn(f"{name} is among the sources {count} times, and so are its events", stacklevel=3)


def expression(what: str, given: object) -> tuple[str, ...]:
    """The expression as text in a tuple, which is empty if there is none."""
    if isinstance(given, numbers.Real) and not isinstance(given, bool):
        return (repr(float(given)),)
    if given is not None and not isinstance(given, str):
        raise OptionError(f"{what} must be an expression in a string, not {type(given).__name__}")
    return (given.strip(),) if given and given.strip() else ()


def _expanded(item: Any) -> list[tuple[Any, str | None]]:
    if not isinstance(item, str | os.PathLike):
        of_lists = isinstance(item, dict) and not any(isinstance(column, str) for column in item.values())
        if not of_lists and column_names(item) is None:
            raise OptionError(f"events must come from paths or from tables with named columns, not {item!r:.60}")
        return [(item, None)]
    path, tree = os.path.expanduser(item), None
    if not os.path.exists(path) and (named := _WITH_TREE.fullmatch(path)):
        path, tree = named.groups()
    if os.path.isdir(path):
        pattern = os.path.join(path, "**/*.parquet" if path.rstrip(os.sep).endswith(PARQUET) else "*.root")
        raise DataError(f"{path} is a folder; name the files in it, as in {pattern}")
    paths = [path] if "://" in path or os.path.exists(path) else sorted(glob.glob(path, recursive=True))
    if not paths:
        beside = glob.glob(os.path.join(glob.escape(os.path.dirname(path)), "*"))
        raise FileNotFoundError(f"no file matches {path}{nearest(path, beside[:1000], cutoff=0.9)}")
    return [(path, tree) for path in paths]
