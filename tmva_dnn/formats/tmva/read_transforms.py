"""The variable transforms of a weight file."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from ...errors import Error, FormatError, UnsupportedError
from ...transforms import PCA, Decorrelate, Gaussianize, Normalize, Scale, Transform, Uniformize
from ...transforms.linear import reciprocal
from ...transforms.quantiles import stacked
from . import var_transform
from .cumulative import Histogram
from .document import attribute, child, choice, count, number, values

MOST_CONSTANTS = 1 << 27
_TABLE_CONSTANTS = 1 << 14
_DIAGONAL_CONSTANTS = 1 << 6


class _Part(NamedTuple):
    """A transform's share of the variables or of the targets: positions in its selection, and the columns there."""

    kind: str
    positions: list[int]
    columns: tuple[int, ...] | None


class TransformReader:
    """Collects the `chains` of transforms on the variables and on the targets."""

    def __init__(self, root: Element, inputs: int, outputs: int, differences: list[str]) -> None:
        self.elements, self.differences = root.findall("Transformations/Transform"), differences
        self.widths = {"Variable": inputs, "Target": outputs}
        self.chains: dict[str, list[Transform]] = {kind: [] for kind in self.widths}
        self._columns = {kind: _columns_by_name(root.findall(f"{kind}s/{kind}")) for kind in self.widths}
        self._constants = 0

    def read(self, option: str, classes: list[str]) -> None:
        """Only the VarTransform `option` tells on which class a transform was fitted."""
        steps = var_transform.parse(option) if "_" in option else []
        fit_classes = [step.fit_class for step in steps] if len(steps) == len(self.elements) else []
        readers = {"Normalize": self._ranges, "Decorrelation": self._matrix, "PCA": self._matrix, "Gauss": self._tables}
        for position, element in enumerate(self.elements):
            chosen_set = -1
            if fit_classes and fit_classes[position] in classes and len(classes) > 1:
                chosen_set = classes.index(str(fit_classes[position]))
                self.differences.append("it uses the transform of all classes, not that of the class in VarTransform")
            try:
                choice(element, "Name", readers)(element, chosen_set)
            except Error as error:
                raise type(error)(f"transform {position + 1}: {error}") from None
        if len(self.chains["Target"]) > 1:
            self.differences.append("it undoes only the first of several transforms of the targets")

    def _parts(self, element: Element, constants: int | None) -> tuple[int, list[_Part]]:
        """The length of a transform's selection, and its parts. It needs `constants` a column, or else a matrix."""
        entries = child(element, "Selection/Input")
        if list(map(_key, entries)) != list(map(_key, child(element, "Selection/Output"))):
            raise UnsupportedError("it writes to other columns than it reads")
        parts = []
        for kind, width in self.widths.items():
            positions = [position for position, entry in enumerate(entries) if attribute(entry, "Type") == kind]
            if positions:
                self._constants += width * (constants or width)
                if self._constants > MOST_CONSTANTS:
                    raise FormatError(f"the transforms need more than the limit of {MOST_CONSTANTS} constants")
                parts.append(_Part(kind, positions, self._resolve(kind, [entries[index] for index in positions])))
        return len(entries), parts

    def _resolve(self, kind: str, entries: list[Element]) -> tuple[int, ...] | None:
        """The columns that the entries name, or None for all in order. A repeated name stands for the next element."""
        known, columns = self._columns[kind], []
        if not known and len(entries) == self.widths[kind]:
            return None
        seen: Counter[tuple[str, str]] = Counter()
        for entry in entries:
            _, label, expression = _key(entry)
            key = ("Label", label) if label and ("Label", label) in known else ("Expression", expression)
            if seen[key] >= len(known.get(key, ())):
                raise FormatError(f"it selects {label[:40]!r}, which is not among the {kind.lower()}s")
            columns.append(known[key][seen[key]])
            seen[key] += 1
        if max(seen.values()) > 1:
            self.differences.append("it transforms only the first element of an array variable")
        return None if columns == list(range(self.widths[kind])) else tuple(columns)

    def _ranges(self, element: Element, chosen_set: int) -> None:
        size, parts = self._parts(element, _DIAGONAL_CONSTANTS)
        ranges = _pick(element.findall("Class/Ranges"), chosen_set)
        if len(ranges) != size:
            raise FormatError(f"it has {len(ranges)} ranges for {size} columns")
        limits = np.array([[number(entry, "Min"), number(entry, "Max")] for entry in ranges], np.float32)
        for kind, positions, columns in parts:
            low, high = limits[positions].astype(np.float64).T
            if element.get("UseOffsetOrNot") == "NoOffset":
                step: Transform = Scale(columns, offset=0 * low, factor=reciprocal(np.maximum(abs(low), abs(high))))
            else:
                step = Normalize(columns, offset=(low + high) / 2, factor=reciprocal((high - low) / 2))
            self.chains[kind].append(step)

    def _matrix(self, element: Element, chosen_set: int) -> None:
        size, parts = self._parts(element, None)
        if len(parts) != 1 or len(parts[0].positions) != size:
            raise UnsupportedError("it mixes variables with targets or spectators")
        kind, _, columns = parts[0]
        if element.get("Name") == "PCA":
            mean = values(_pick(element.findall("Statistics"), chosen_set), size)
            factor = values(_pick(element.findall("Eigenvectors"), chosen_set), size, size)
            self.chains[kind].append(PCA(columns, offset=mean, factor=factor))
        else:
            factor = values(_pick(element.findall("Matrix"), chosen_set), size, size).T
            self.chains[kind].append(Decorrelate(columns, offset=np.zeros(size), factor=factor))
        if kind == "Target" and np.linalg.matrix_rank(factor) < size:
            raise FormatError("its matrix cannot be undone on the targets")

    def _tables(self, element: Element, chosen_set: int) -> None:
        size, parts = self._parts(element, _TABLE_CONSTANTS)
        gauss, variables = choice(element, "FlatOrGauss", {"Flat": False, "Gauss": True}), element.findall("Variable")
        if len(variables) != size:
            raise FormatError(f"it has {len(variables)} distributions for {size} columns")
        for kind, positions, columns in parts:
            histograms = tuple(_histogram(_pick(variables[index].findall("*/PDF"), chosen_set)) for index in positions)
            tabulate = Histogram.target_table if kind == "Target" else Histogram.table
            fields: dict[str, Any] = stacked([tabulate(histogram, gauss=gauss) for histogram in histograms])
            self.chains[kind].append((Gaussianize if gauss else Uniformize)(columns, histograms=histograms, **fields))


def _key(entry: Element) -> tuple[str, str, str]:
    return attribute(entry, "Type"), attribute(entry, "Label"), attribute(entry, "Expression")


def _columns_by_name(entries: list[Element]) -> dict[tuple[str, str], list[int]]:
    found = defaultdict(list)
    for column, entry in enumerate(entries):
        for name in ("Label", "Expression"):
            found[name, entry.get(name, "")].append(column)
    return dict(found)


def _pick(sets: Sequence[Element], index: int) -> Element:
    """One class's parameters or, with -1, those of all classes together."""
    if len(sets) <= max(index, 0):
        raise FormatError("its parameters are missing")
    return sets[index]


def _histogram(pdf: Element) -> Histogram:
    element, binning = child(pdf, "Histogram"), pdf.find("HistogramBinning")
    if pdf.get("InterpolMethod", "1") != "1":
        raise UnsupportedError("a cumulative distribution is not interpolated linearly")
    contents = values(element, count(element, "NBins", 1))
    if binning is None:
        edges = np.linspace(number(element, "XMin"), number(element, "XMax"), len(contents) + 1)
    else:
        edges = values(binning, len(contents) + 1)
    if (np.diff(edges) < 0).any() or not (np.diff(edges[1:] + edges[:-1]) > 0).all():
        raise FormatError("the bin edges of a cumulative distribution do not rise")
    return Histogram(edges, contents)
