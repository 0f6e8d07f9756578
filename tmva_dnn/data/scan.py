"""One pass over one file or table: reads the columns that some expressions need, and applies the cuts."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ..errors import DataError
from ..records import Array
from .columns import Column, Jagged, truth
from .formula import ENTRY, Formula
from .source import Origin


@dataclass(frozen=True)
class Rows:
    """Some events' columns, on which the expressions of a scan can be evaluated."""

    table: str
    columns: Mapping[str, Column]
    formulas: Mapping[str, Formula]

    def __len__(self) -> int:
        return len(self.columns[ENTRY])

    def evaluate(self, text: str) -> Column:
        return self.formulas[text].evaluate(self.columns)

    def scalar(self, what: str, text: str, *, stored: bool = False) -> Array:
        """An expression that must give one value for each event. With `stored` that may be text."""
        values = self.formulas[text].stored(self.columns) if stored else self.evaluate(text)
        if isinstance(values, Jagged) or values.ndim != 1:
            raise DataError(
                f"the {what} {text!r} has several values for an event; take one with [0], or use Sum$, Min$ or Max$"
            )
        return values

    def refuse(self, bad: Array, values: Array, rule: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise DataError(f"{rule}, but entry {np.asarray(self.columns[ENTRY])[row]} has {values[row].item()!r}")

    def where(self, mask: Array) -> "Rows":
        if mask.all():
            return self
        return Rows(self.table, {name: column[mask] for name, column in self.columns.items()}, self.formulas)

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"{self.table}: {error}") from None


def scan(origin: Origin, expressions: Iterable[str]) -> Iterator[Rows]:
    """The events that pass the cuts, in order, chunk by chunk."""
    with origin.open() as table:
        formulas = {text: Formula(text, table) for text in (*origin.cuts, *expressions)}
        names = list(dict.fromkeys(name for formula in formulas.values() for name in formula.names if name != ENTRY))
        for entries in table.ranges(names):
            columns = {name: table.read(name, entries) for name in names}
            rows = Rows(table.name, {**columns, ENTRY: np.arange(entries.start, entries.stop)}, formulas)
            with rows.named_in_errors():
                for cut in origin.cuts:
                    rows = rows.where(truth(rows.scalar("cut", cut)))
            if len(rows):
                yield rows


def count(origin: Origin) -> int:
    """How many events pass the cuts."""
    if origin.cuts:
        return sum(map(len, scan(origin, ())))
    with origin.open() as table:
        table.ranges(())
        return table.entries
