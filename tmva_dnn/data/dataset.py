"""`Dataset`: says which events make a sample and how, and reads them in chunks when asked."""

import contextlib
import copy
import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..errors import DataError, OptionError, one_of, whole, within
from ..inputs import column_names
from ..labels import Labels, Variable
from . import classes as class_names
from . import splitting
from .events import BALANCES, Events
from .formula import Formula
from .scan import Rows, count, scan
from .source import Origin, Source, expression, origins
from .variables import Input, parse_inputs, parse_variables


class Dataset:
    """Events in files or tables, with the expressions that make inputs of them. docs/data.md has the arguments.

    `sources` is a path, a glob, a table, a `Source` or a list of those; or a dict of them by class name.
    """

    def __init__(
        self,
        sources: Any,
        variables: Any = None,
        *,
        tree: str | None = None,
        cut: str | None = None,
        weight: str | float | None = None,
        label: str | None = None,
        classes: Sequence[Any] | None = None,
        targets: str | Sequence[str] | None = None,
        balance: str | None = "EqualNumEvents",
        decimal: str | None = None,
    ) -> None:
        by_class = isinstance(sources, Mapping) and column_names(sources) is None
        if by_class + (label is not None) + (targets is not None) > 1:
            raise OptionError("give only one of: sources by class, label, targets")
        if classes is not None and (label is None or isinstance(classes, str) or len(set(classes)) != len(classes)):
            raise OptionError("classes goes with label, and lists each of its values once")
        self._classes = None if classes is None else tuple(classes)
        groups: list[tuple[Any, int | None]] = [(sources, None)]
        if by_class:
            if len(sources) < 2:
                raise OptionError("sources by class need at least two classes")
            self._classes = class_names.ordered(list(sources), first_is_signal=True)
            groups = [(sources[name], self._classes.index(name)) for name in sources]
        self._origins = [
            origin
            for files, number in groups
            for origin in origins(Source(files, tree, cut=cut, weight=weight, decimal=decimal), Origin(number=number))
        ]
        self._inputs = None if variables is None else parse_inputs(variables)
        self._label = expression("label", label)
        self._targets = () if targets is None else parse_variables("targets", targets)
        self.balance = one_of("balance", str(balance), BALANCES)
        self._sides: tuple[splitting.Side, ...] = ()
        self._counted: dict[Origin, int] = {}

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each value of y. Of two classes, the signal comes second."""
        return tuple(map(str, self._class_values()))

    @property
    def paths(self) -> list[str]:
        """The files, with globs expanded."""
        return list(dict.fromkeys(origin.path for origin in self._origins if origin.path))

    def __len__(self) -> int:
        return sum(splitting.remaining(self._sides, total) for total in self._totals().values())

    def __repr__(self) -> str:
        names = [variable.name for part in (self._inputs or {}).values() for variable in part.variables]
        return f"Dataset({self.paths or 'in memory'}, variables={names or None})"

    def split(self, test: float = 0.3, seed: int = 0) -> tuple[Self, Self]:
        """The training and the test events. `test` is a share of each class's source, or a number of its events."""
        amount = whole("test", test) if isinstance(test, numbers.Integral) else within("test", test, 0, 1, above=True)
        if isinstance(amount, int):
            least = min(splitting.remaining(self._sides, total) for total in self._totals().values())
            if amount >= least:
                raise DataError(f"test={amount} leaves no training events of a class or sample that has {least}")
        self._class_values()
        train, held = copy.copy(self), copy.copy(self)
        train._sides = (*self._sides, splitting.Side(amount, whole("seed", seed, 0), is_test=False))
        held._sides = (*self._sides, splitting.Side(amount, int(seed), is_test=True))
        return train, held

    def chunks(self) -> Iterator[Events]:
        """All events in the order of their sources, a few megabytes or one block of a file at a time."""
        inputs = self._inputs or self._all_columns()
        totals = self._totals() if self._sides else {}
        seen = dict.fromkeys(totals, 0)
        needed = [text for part in (*inputs.values(), Input(self._targets)) for text in part.expressions]
        labels = None
        for origin in self._origins:
            for rows in scan(origin, (*needed, *origin.weights, *self._label)):
                if self._sides:
                    group = origin.number or 0
                    numbers = range(seen[group], seen[group] + len(rows))
                    seen[group] = numbers.stop
                    if numbers.stop > totals[group]:
                        raise DataError(f"{rows.table} has changed since the dataset was split")
                    rows = rows.where(splitting.members(self._sides, group, numbers, totals[group]))
                if len(rows):
                    with rows.named_in_errors():
                        events = self._events(origin, rows, inputs)
                        labels = labels or events.labels
                        if events.labels != labels:
                            raise DataError("the length of an array varies; make a sequence of it with Collection")
                    yield events

    def read(self) -> Events:
        """All events at once, with their weights as the expressions give them."""
        chunks = list(self.chunks())
        if not chunks:
            cuts = list(dict.fromkeys(cut for origin in self._origins for cut in origin.cuts))
            raise DataError(f"there are no events{f' that pass {cuts}' if cuts else ''} in {self.paths or 'the table'}")
        return Events.joined(chunks)

    def _with(self, inputs: dict[str, Input], *, only_inputs: bool = False) -> Self:
        """The same events with other variables and, with `only_inputs`, without truth or weights to read."""
        other = copy.copy(self)
        other._inputs = inputs
        if only_inputs:
            other._counted = {}
            other._origins = [dataclasses.replace(origin, weights=()) for origin in self._origins]
            other._label, other._targets = (), ()
        return other

    def _class_values(self) -> tuple[Any, ...]:
        if self._classes is None:
            self._classes = class_names.discover(self._origins, *self._label) if self._label else ()
        return self._classes

    def _totals(self) -> dict[int, int]:
        """How many events of each class's source pass the cuts, before any split."""
        totals: dict[int, int] = {}
        for origin in self._origins:
            if origin not in self._counted:
                self._counted[origin] = count(origin)
            totals[origin.number or 0] = totals.get(origin.number or 0, 0) + self._counted[origin]
        return totals

    def _all_columns(self) -> dict[str, Input]:
        """The first table's columns, but for those that the label, targets and weights are made of."""
        first = self._origins[0]
        texts = {*self._label, *Input(self._targets).expressions}
        texts.update(text for origin in self._origins for text in origin.weights)
        used = set()
        with first.open() as table:
            for text in texts:
                with contextlib.suppress(DataError):
                    used.update(Formula(text, table).names)
            variables = tuple(Variable(name, name) for name in table.columns if name not in used)
        if not variables:
            raise DataError(f"{table.name} has no columns left for inputs")
        return {"x": Input(variables)}

    def _events(self, origin: Origin, rows: Rows, inputs: Mapping[str, Input]) -> Events:
        x, lengths, variables = {}, {}, list[Variable]()
        for name, part in inputs.items():
            x[name], own_lengths, columns = part.build(rows.evaluate)
            variables += columns
            if own_lengths is not None:
                lengths[name] = own_lengths
        y, targets = None, tuple[Variable, ...]()
        if origin.number is not None:
            y = np.full(len(rows), origin.number)
        elif self._label:
            y = class_names.numbered(rows, self._label[0], self._class_values())
        elif self._targets:
            y, _, targets = Input(self._targets).build(rows.evaluate)
            y = y.reshape(len(rows), -1)
        weights = np.ones(len(rows))
        for text in origin.weights:
            weights *= rows.scalar("weight", text)
            rows.refuse(~np.isfinite(weights), weights, f"the weight {text!r} must be finite")
        collections = {name: part.steps for name, part in inputs.items() if part.steps}
        labels = Labels(tuple(variables), targets, classes=self.classes, collections=collections)
        if list(inputs) == ["x"]:
            return Events(x["x"], y, weights, lengths.get("x"), labels)
        return Events(x, y, weights, lengths or None, labels)
