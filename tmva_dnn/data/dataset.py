"""`Dataset`: says which events make a sample and how, and reads them in chunks when asked."""

import contextlib
import copy
import dataclasses
import numbers
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..errors import DataError, OptionError, one_of, whole, within
from ..inputs import column_names
from ..labels import Labels, Variable
from ..records import Array
from . import classes as class_names
from . import splitting
from .events import BALANCES, Events
from .formula import Formula
from .scan import Rows, count, scan
from .source import Origin, Source, expression, origins, warn_of_repeats
from .table import listed
from .variables import Input, parse_inputs, parse_variables

_ROW_NUMBERS = re.compile(r"__index_level_\d+__|Unnamed: \d+")
"""What becomes of a frame's index in Parquet, and after a CSV file. As an input it would give away sorted classes."""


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
        by_class = isinstance(sources, dict) and column_names(sources) is None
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
        common = Source(sources, tree, cut=cut, weight=weight, decimal=decimal)
        self._origins = [
            origin for files, number in groups for origin in origins(files, common.within(Origin(number=number)))
        ]
        common.check_options(self._origins)
        warn_of_repeats(self._origins)
        self._inputs = None if variables is None else parse_inputs(variables)
        self._label = expression("label", label)
        self._targets = () if targets is None else parse_variables("targets", targets)
        self.balance = one_of("balance", str(balance), BALANCES)
        self._sides: tuple[splitting.Side | splitting.Share, ...] = ()
        self._whole_tally: Array | None = None
        self._use = "reading"

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each value of y. Of two classes, the signal comes second."""
        return tuple(map(str, self._class_values()))

    @property
    def paths(self) -> list[str]:
        """The files, with globs expanded."""
        return list(dict.fromkeys(origin.path for origin in self._origins if origin.path))

    def __len__(self) -> int:
        return sum(splitting.remaining(self._sides, total) for total in self._totals())

    def __repr__(self) -> str:
        names = [variable.name for part in (self._inputs or {}).values() for variable in part.variables]
        return f"Dataset({self.paths or 'in memory'}, variables={names or None})"

    def split(self, test: float = 0.3, seed: int = 0) -> tuple[Self, Self]:
        """The training and the test events. `test` is a share of each class's source, or a number of its events."""
        amount = whole("test", test) if isinstance(test, numbers.Integral) else within("test", test, 0, 1, above=True)
        least = min(splitting.remaining(self._sides, total) for total in self._totals())
        if isinstance(amount, int) and amount >= least:
            raise DataError(f"test={amount} leaves no training events of a class or sample that has {least}")
        train, held = (splitting.Side(amount, whole("seed", seed, 0), is_test) for is_test in (False, True))
        return self._narrowed(train), self._narrowed(held)

    def share(self, part: int, parts: int) -> Self:
        """One of so many random parts, such as an MPI rank's. Its classes are balanced as those of the whole."""
        if whole("part", part, 0) >= whole("parts", parts):
            raise OptionError(f"part counts from 0, so it must be below parts={parts}, not {part}")
        share = self._narrowed(splitting.Share(int(part), int(parts)))
        if self.classes and self._whole_tally is None:
            share._whole_tally = sum(
                (events.tally() for events in self._with({}).chunks()), np.zeros((2, len(self.classes)))
            )
        return share

    def chunks(self) -> Iterator[Events]:
        """All events in the order of their sources, a few megabytes or one block of a file at a time."""
        inputs = self._all_columns() if self._inputs is None else self._inputs
        needed = [text for part in inputs.values() for text in part.expressions]
        labels, classes = None, None if self._use == "prediction" else self.classes
        for origin in self._origins:
            truth = () if classes is None else (*origin.weights, *self._truth())
            for rows in self._selected(origin, (*needed, *truth)):
                with rows.named_in_errors():
                    events = self._events(origin, rows, inputs, classes)
                    labels = labels or events.labels
                    if events.labels != labels:
                        raise DataError("the length of an array varies; make a sequence of it with Collection")
                yield events

    def read(self) -> Events:
        """All events at once, with their weights as the expressions give them."""
        return Events.joined(list(self._some_chunks()))

    def _some_chunks(self) -> Iterator[Events]:
        """Like `chunks`, but it is an error if there are none."""
        events = None
        for events in self.chunks():
            yield events
        if events is None:
            cuts = list(dict.fromkeys(cut for origin in self._origins for cut in origin.cuts))
            which = " in this part of a split" if self._sides and any(self._totals()) else ""
            which = which or (f" that pass {cuts}" if cuts else "")
            raise DataError(f"there are no events{which} in {listed(self.paths) if self.paths else 'the table'}")

    def _with(self, inputs: dict[str, Input], use: str = "reading") -> Self:
        """The same events with other variables. "prediction" reads no truth, and "training" refuses NaN."""
        other = copy.copy(self)
        other._inputs, other._use = inputs, use
        return other

    def _by_file(self) -> list[Self]:
        """A dataset for each file or table, whose chunks can be read from any working folder."""
        parts = []
        for origin in self._origins:
            local = origin.path and "://" not in origin.path
            parts.append(copy.copy(self))
            parts[-1]._origins = [
                dataclasses.replace(origin, content=os.path.abspath(origin.content)) if local else origin
            ]
        return parts

    def _narrowed(self, side: splitting.Side | splitting.Share) -> Self:
        self._class_values()
        self._totals()
        other = copy.copy(self)
        other._sides = (*self._sides, side)
        return other

    def _selected(self, origin: Origin, expressions: Sequence[str]) -> Iterator[Rows]:
        """The events that pass the cuts and lie on this side of every split."""
        if not self._sides or origin.places is None:
            yield from scan(origin, expressions)
            return
        first = origin.places.start
        for rows in scan(origin, expressions):
            places, first = range(first, first + len(rows)), first + len(rows)
            if first > origin.places.stop:
                break
            if len(rows := rows.where(splitting.members(self._sides, origin.number or 0, places, origin.total))):
                yield rows
        if first != origin.places.stop:
            raise DataError(f"{origin.path or 'the table'} has changed since the dataset was split")

    def _truth(self) -> list[str]:
        return [*self._label, *Input(self._targets).expressions]

    def _class_values(self) -> tuple[Any, ...]:
        if self._classes is None:
            self._classes = class_names.discover(self._origins, *self._label) if self._label else ()
        return self._classes

    def _totals(self) -> list[int]:
        """How many events of each class's source pass the cuts, before any split. They are counted once."""
        if self._origins[0].places is None:
            totals, places = Counter[int | None](), []
            for origin in self._origins:
                places.append(range(totals[origin.number], totals[origin.number] + count(origin)))
                totals[origin.number] = places[-1].stop
            self._origins = [
                dataclasses.replace(origin, places=own, total=totals[origin.number])
                for origin, own in zip(self._origins, places, strict=True)
            ]
        return list({origin.number: origin.total for origin in self._origins}.values())

    def _all_columns(self) -> dict[str, Input]:
        """The first table's columns, but for an index and those that the label, targets and weights are made of."""
        first = self._origins[0]
        texts = {*self._truth(), *(text for origin in self._origins for text in origin.weights)}
        used = set()
        with first.open() as table:
            for text in texts:
                with contextlib.suppress(DataError):
                    used.update(Formula(text, table).names)
            names = [name for name in table.columns if name not in used and not _ROW_NUMBERS.fullmatch(name)]
        if not names:
            raise DataError(f"{table.name} has no columns left for inputs")
        return {"x": Input(tuple(Variable(name, name) for name in names))}

    def _events(
        self, origin: Origin, rows: Rows, inputs: Mapping[str, Input], classes: tuple[str, ...] | None
    ) -> Events:
        """Without `classes`, the truth and the weights are left out."""
        x, lengths, variables = {}, {}, list[Variable]()
        for name, part in inputs.items():
            x[name], own_lengths, columns = self._built(part, rows)
            variables += columns
            if own_lengths is not None:
                lengths[name] = own_lengths
        collections = {name: part.steps for name, part in inputs.items() if part.steps}
        labels = Labels(tuple(variables), collections=collections)
        y = weights = None
        if classes is not None:
            y, targets = self._y(origin, rows)
            labels = dataclasses.replace(labels, targets=targets, classes=classes)
            weights = np.ones(len(rows))
            for text in origin.weights:
                weights *= rows.scalar("weight", text)
                rows.refuse(~np.isfinite(weights), weights, f"the weight {text!r} must be finite")
        if list(inputs) == ["x"]:
            return Events(x["x"], y, weights, lengths.get("x"), labels)
        return Events(x, y, weights, lengths or None, labels)

    def _y(self, origin: Origin, rows: Rows) -> tuple[Array | None, tuple[Variable, ...]]:
        if origin.number is not None:
            return np.full(len(rows), origin.number), ()
        if self._targets:
            y, _, targets = self._built(Input(self._targets), rows)
            return y.reshape(len(rows), -1), targets
        return class_names.numbered(rows, self._label[0], self._class_values()) if self._label else None, ()

    def _built(self, part: Input, rows: Rows) -> tuple[Array, Array | None, tuple[Variable, ...]]:
        x, lengths, columns = part.build(rows.evaluate)
        if self._use == "training" and not np.isfinite(x).all():
            flat = x.reshape(len(x), -1)
            place = int(np.isfinite(flat).argmin()) % flat.shape[1]
            rule = (
                f"{columns[place % len(columns)].name!r} must be finite in training events (a cut can drop the others)"
            )
            rows.refuse(~np.isfinite(flat[:, place]), flat[:, place], rule)
        return x, lengths, columns
