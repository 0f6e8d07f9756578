"""Fitted transforms as TMVA's variable transforms."""

import math
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from ...errors import DataError, UnsupportedError
from ...labels import Variable
from ...records import Array
from ...transforms import Gaussianize, Transform
from ...transforms.linear import Linear
from ...transforms.quantiles import Table
from .cumulative import Histogram
from .document import add, add_matrix
from .regridding import regridded

_MOST_RANGE_ERROR = 3e-7


class TransformWriter:
    """Adds <Transform> elements to `parent`, each with only the set of parameters that the Reader uses."""

    def __init__(self, parent: Element, columns: Mapping[str, Sequence[Variable]], classes: int) -> None:
        self.parent, self.listed, self.all_classes = parent, columns, classes if classes > 1 else 0
        self._expressions = {column.expression for listed in columns.values() for column in listed}

    def add_inputs(self, transform: Transform, shape: tuple[int, ...]) -> None:
        """TMVA transforms single variables, so the parameters of a feature or channel go to each of its elements."""
        _require_fitted(transform)
        elements = np.arange(math.prod(shape)).reshape(shape)
        if transform.kind(shape) == "channel":
            elements = np.moveaxis(elements, 0, -1)
        groups = elements.reshape(-1, transform.width(shape))[:, transform.chosen(shape)]
        if isinstance(transform, Linear):
            self._linear(groups, transform.offset, transform.factor)
        elif isinstance(transform, Table):
            self._table(groups, transform)
        else:
            raise UnsupportedError(f"TMVA has no transform like {transform!r}")

    def add_targets(self, chain: Sequence[Transform]) -> list[Transform]:
        """The Reader undoes only one transform. Returns the others, which layers must undo, in the order to do so."""
        for transform in chain:
            _require_fitted(transform)
        first, shape = chain[0] if chain else None, (len(self.listed["Target"]),)
        if isinstance(first, Linear) and first.factor.ndim == 1:
            self._ranges("Target", first.chosen(shape), first.offset, first.factor)
        elif isinstance(first, Table) and first.histograms:
            self._histograms("Target", first.chosen(shape), first.histograms, gauss=isinstance(first, Gaussianize))
        else:
            return list(reversed(chain))
        return list(reversed(chain[1:]))

    def _linear(self, groups: Array, offset: Array, factor: Array) -> None:
        """`groups` has a row of columns for each place where the same parameters apply."""
        if factor.ndim == 1:
            limits = _limits(offset, factor)
            exact = np.abs((limits.astype(np.float32) - limits) * factor).max(0) <= _MOST_RANGE_ERROR
            if exact.any():
                repeated = (np.tile(array[exact], len(groups)) for array in (offset, factor))
                self._ranges("Variable", groups[:, exact].ravel().tolist(), *repeated)
            groups, offset, factor = groups[:, ~exact], offset[~exact], np.diag(factor[~exact])
        for columns in groups.tolist() if len(offset) else ():
            self._matrix(columns, offset, factor)

    def _table(self, groups: Array, table: Table) -> None:
        columns = groups.ravel().tolist()
        if table.histograms:
            self._histograms("Variable", columns, table.histograms * len(groups), gauss=isinstance(table, Gaussianize))
            return
        span = 2.0 ** math.ceil(math.log2(2.02 * max(np.abs(table.values).max(), 0.5)))
        chains = []
        for column, knots, values in zip(groups[0], table.knots, table.values, strict=True):
            try:
                chains.append(regridded(knots, 0.5 + values / span))
            except UnsupportedError as error:
                raise UnsupportedError(f"{table!r} on {self.listed['Variable'][column].name}: {error}") from None
        for stage in range(max(map(len, chains))):
            unfinished = [stage < len(chain) for chain in chains]
            histograms = [chain[stage] for chain in chains if stage < len(chain)] * len(groups)
            self._histograms("Variable", groups[:, unfinished].ravel().tolist(), histograms, gauss=False)
        self._ranges("Variable", columns, np.full(len(columns), 0.5), np.full(len(columns), span))

    def _start(self, kind: str, columns: Sequence[int], **attributes: str) -> Element:
        element = add(self.parent, "Transform", None, **attributes)
        selection = add(element, "Selection")
        for side in ("Input", "Output"):
            entries = add(selection, side, None, **{f"N{side}s": len(columns)})
            for column in map(self.listed[kind].__getitem__, columns):
                # The Reader takes the first column whose label or expression fits, and labels default to expressions.
                mistakable = column.name != column.expression and column.name in self._expressions
                add(entries, side, Type=kind, Label="" if mistakable else column.name, Expression=column.expression)
        return element

    def _ranges(self, kind: str, columns: Sequence[int], offset: Array, factor: Array) -> None:
        element = self._start(kind, columns, Name="Normalize", UseOffsetOrNot="UseOffset")
        ranges = add(add(element, "Class", ClassIndex=self.all_classes), "Ranges")
        for index, (low, high) in enumerate(_limits(offset, factor).T):
            add(ranges, "Range", Index=index, Min=low, Max=high)

    def _matrix(self, columns: Sequence[int], offset: Array, factor: Array) -> None:
        """TMVA's D and P work in float64, and take any matrix."""
        if not offset.any():
            add_matrix(self._start("Variable", columns, Name="Decorrelation"), "Matrix", factor.T)
            return
        element, size = self._start("Variable", columns, Name="PCA"), len(columns)
        add(element, "Statistics", offset, Class="Combined", ClassIndex=0, NRows=size)
        add(element, "Eigenvectors", factor, Class="Combined", ClassIndex=0, NRows=size, NCols=size)

    def _histograms(
        self, kind: str, columns: Sequence[int], histograms: Sequence[tuple[Array, Array]], *, gauss: bool
    ) -> None:
        element = self._start(kind, columns, Name="Gauss", FlatOrGauss="Gauss" if gauss else "Flat")
        for index, histogram in enumerate(histograms):
            holder = add(add(element, "Variable", VarIndex=index), "CumulativePDF_cls0")
            _add_pdf(holder, f"cumulative_{len(self.parent)}_{index}", Histogram(*histogram))


def _add_pdf(parent: Element, name: str, histogram: Histogram) -> None:
    smoothing = dict.fromkeys(("MinNSmooth", "MaxNSmooth", "KDE_type", "KDE_finefactor"), 0)
    pdf = add(parent, "PDF", None, Name=name, InterpolMethod=1, KDE_iter=1, KDE_border=1, **smoothing)
    edges, bins = histogram.edges, len(histogram.contents)
    contents = histogram.contents.astype(np.float32)
    add(pdf, "Histogram", contents, Name=name, NBins=bins, XMin=edges[0], XMax=edges[-1], HasEquidistantBins=0)
    add(pdf, "HistogramBinning", edges, NBins=bins)


def _limits(offset: Array, factor: Array) -> Array:
    """The values that go to -1 and to 1."""
    return np.array([offset - 1 / factor, offset + 1 / factor])


def _require_fitted(transform: Transform) -> None:
    if not transform.fitted:
        raise DataError(f"{type(transform).__name__} has not seen any events yet; call fit first")
