"""Standalone C++17 headers. docs/cpp.md describes them."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from ...errors import OptionError, nearest, one_of
from ...graph import Graph
from ...labels import Labels
from ..atomic import replacing
from . import namespaces
from .header import Header
from .interface import with_sizes

__all__ = ["write"]

_OPTIONS = ("namespace", "weights", "sizes")
_EMBEDDED_BYTES = 4 << 20


def write(
    graph: Graph,
    path: str | os.PathLike[str],
    labels: Labels | None = None,
    *,
    namespace: str | None = None,
    weights: str = "auto",
    sizes: Mapping[str, int] | None = None,
    **unknown: object,
) -> None:
    """Write the header and, if the weights are large or `weights` is "file", the side file `<path>.weights`."""
    for name in unknown:
        raise OptionError(f"to_cpp has no option {name!r}{nearest(name, _OPTIONS)}; it has {', '.join(_OPTIONS)}")
    path, weights = Path(path), one_of("place for the weights", weights, ("auto", "header", "file"))
    space = namespaces.chosen(namespace, path.stem)
    header = Header(with_sizes(graph, {} if sizes is None else sizes), space, labels or Labels())
    nbytes = header.weights.nbytes
    apart = nbytes > {"auto": _EMBEDDED_BYTES, "header": nbytes, "file": 0}[weights]
    side_file = f"{path.name}.weights" if apart else None
    with contextlib.ExitStack() as files:
        files.enter_context(replacing(path)).write_text(header.text(side_file), "ascii")
        if side_file:
            with files.enter_context(replacing(path.with_name(side_file))).open("wb") as file:
                file.writelines(header.weights.chunks())
