"""ROOT's TTree and RNTuple, through uproot. Branches are read one by one, since its expressions go through eval."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, FormatError, nearest, require
from .columns import Column, as_column
from .table import Table, listed, readable

_TREES = ("TTree", "TNtuple", "TNtupleD")
_NTUPLE = "ROOT::RNTuple"
_MOST_FOLDERS = 10_000


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[Any, dict[str, str]]]:
    """The file, and the class of each tree in it by path."""
    uproot = require("uproot", "root")
    require("awkward", "root")
    with contextlib.ExitStack() as stack:
        with readable(path, "ROOT"):
            file = stack.enter_context(uproot.open({path: None}, array_cache=None))
            classes = _classes(file)
        yield file, classes


def _classes(file: Any) -> dict[str, str]:
    classes, folders = {}, [("", file)]
    for prefix, folder in folders:
        for name, kind in folder.classnames(recursive=False, cycle=False).items():
            if kind in (*_TREES, _NTUPLE):
                classes[prefix + name] = kind
            elif kind in ("TDirectory", "TDirectoryFile") and len(folders) < _MOST_FOLDERS:
                folders.append((f"{prefix}{name}/", folder[name]))
    return classes


def trees(path: str) -> list[str]:
    with _opened(path) as (_, classes):
        return list(classes)


@contextlib.contextmanager
def open_tree(path: str, tree: str | None) -> Iterator[Table]:
    """Open the named tree, or the only one."""
    with _opened(path) as (file, classes):
        if not classes:
            raise FormatError(f"{path} holds no tree: it is damaged or no file of events, or was never closed")
        if tree is None:
            if len(classes) != 1:
                raise DataError(f"{path} has the trees {listed(classes)}; name one, as in {path}:TREE")
            (tree,) = classes
        kind = classes.get(tree.partition(";")[0].strip("/"))
        if kind is None:
            raise DataError(f"{path} has no tree {tree!r}{nearest(tree, classes) or f'; it has {listed(classes)}'}")
        with readable(path, "ROOT"):
            table = (_NTuple if kind == _NTUPLE else _Tree)(f"{path}:{tree}", file[tree])
        yield table


class _RootTable(Table):
    def __init__(self, name: str, tree: Any) -> None:
        self.name, self._tree, self.entries = name, tree, int(tree.num_entries)
        if self.entries < 0:
            raise FormatError(f"cannot read {name}: it is damaged, with {self.entries} entries")

    def read(self, name: str, entries: range) -> Column:
        with readable(self.name, "ROOT"):
            column = as_column(name, self._array(name, entries))
        if len(column) != len(entries):
            raise FormatError(f"cannot read {self.name}: it is damaged, for {name!r} lacks entries")
        return column

    def _array(self, name: str, entries: range) -> Any:
        raise NotImplementedError


class _Tree(_RootTable):
    noun = "branch"

    def __init__(self, name: str, tree: Any) -> None:
        super().__init__(name, tree)
        self._branches: dict[str, tuple[Any, str | None]] = {}
        for branch in tree.itervalues(recursive=True):
            leaves = [leaf.member("fName") for leaf in branch.member("fLeaves")]
            if len(leaves) > 1:
                self._branches |= {f"{branch.name}.{leaf}": (branch, leaf) for leaf in leaves}
            elif not branch.branches:
                self._branches[_qualified(branch)] = branch, None
        self.columns = self._branches.keys()

    def find(self, name: str) -> str | None:
        """A member of a split object may go by its own name, if no other has that."""
        if name in self.columns:
            return name
        members = [column for column in self.columns if column.endswith(f".{name}")]
        return members[0] if len(members) == 1 else None

    def ranges(self, names: Sequence[str]) -> Iterator[range]:
        """Chunks end where the largest baskets do, so that little is decompressed twice."""
        branches = [self._branches[name][0] for name in names or list(self.columns)[:1]]
        with readable(self.name, "ROOT"):
            edges = [branch.entry_offsets for branch in branches]
            if any(own[-1] != self.entries for own in edges):
                raise FormatError(f"cannot read {self.name}: it is damaged, for its branches differ in their entries")
            return self._merged(min(edges, key=len), sum(branch.uncompressed_bytes for branch in branches))

    def _array(self, name: str, entries: range) -> Any:
        uproot, (branch, leaf) = require("uproot", "root"), self._branches[name]
        kind = branch.interpretation
        if isinstance(kind, uproot.interpretation.identify.UnknownInterpretation) or (
            isinstance(kind, uproot.AsObjects) and not isinstance(kind.model, uproot.containers.AsContainer)
        ):
            raise DataError(f"the branch {name!r} of {self.name} holds {branch.typename}, not numbers")
        if isinstance(kind, uproot.AsJagged):
            kind.hook_after_basket_array = _check_basket
        library = "np" if isinstance(kind, uproot.AsDtype) else "ak"
        array = branch.array(entry_start=entries.start, entry_stop=entries.stop, library=library)
        return array if leaf is None else array[leaf]


def _check_basket(*, output: Any, branch: Any, **_: Any) -> None:
    """uproot would allocate whatever a basket's offsets ask for, and leave unfilled what the basket lacks."""
    if (np.diff(output.offsets.astype(np.int64), prepend=0, append=len(output.content)) < 0).any():
        raise FormatError(f"the lists of {branch.name!r} are damaged: their bounds lie outside their basket")


def _qualified(branch: Any) -> str:
    """The name with those of the objects that it is a member of, which ROOT sometimes includes and sometimes not."""
    name: str = branch.name
    while not branch.top_level:
        branch = branch.parent
        owner = f"{branch.name.rstrip('.')}."
        name = name if name.startswith(owner) else owner + name
    return name


class _NTuple(_RootTable):
    noun = "field"

    def __init__(self, name: str, tree: Any) -> None:
        super().__init__(name, tree)
        keys = tree.keys()
        records = {key.rpartition(".")[0] for key in keys}
        self.columns = dict.fromkeys(key for key in keys if key not in records)

    def ranges(self, names: Sequence[str]) -> Iterator[range]:
        """One chunk for each cluster."""
        with readable(self.name, "ROOT"):
            clusters = self._tree.cluster_summaries
            return iter([range(c.num_first_entry, c.num_first_entry + c.num_entries) for c in clusters])

    def _array(self, name: str, entries: range) -> Any:
        return self._tree[name].array(entry_start=entries.start, entry_stop=entries.stop)
