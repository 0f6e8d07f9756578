"""An expression whose names are bound to the columns of one table. Nothing here uses eval."""

import re
import warnings
from collections.abc import Mapping

import numpy as np

from ..errors import DataError, Error, OptionError
from .columns import Column, elementwise, values_of
from .functions import CONSTANTS, Function
from .grammar import Step, parse
from .table import Table

ENTRY = "Entry$"
"""The name of an event's number within its file."""

_MOST_CHARACTERS = 10_000
_MOST_PENDING = 100
_WORD = re.compile(r"[^\W\d][\w.]*")


class Formula:
    def __init__(self, text: str, table: Table) -> None:
        self.text = text
        if len(text) > _MOST_CHARACTERS:
            raise OptionError(f"the expression {text[:30]!r}... is longer than {_MOST_CHARACTERS:,} characters")
        try:
            steps = [text] if table.find(text) is not None else parse(_quote_odd_names(text, table))
            self._steps = [_bound(step, table) if isinstance(step, str) else step for step in steps]
            _check_nesting(self._steps)
        except OptionError as error:
            raise OptionError(f"cannot read the expression {text!r}: {error}") from None
        self.names = [step for step in self._steps if isinstance(step, str)]

    def stored(self, columns: Mapping[str, Column]) -> Column:
        """Like `evaluate`, but a bare column may hold text."""
        return columns[self.names[0]] if self._steps == self.names else self.evaluate(columns)

    def evaluate(self, columns: Mapping[str, Column]) -> Column:
        """The value for each event. `columns` holds `names` and ENTRY."""
        for name in self.names:
            if (values := values_of(columns[name])).dtype.kind not in "biuf":
                raise DataError(f"the column {name!r} must hold numbers, but holds {values[:3].tolist()}")
        try:
            with np.errstate(all="ignore"):
                result, guarded = self._run(columns, guards=True)
                if guarded:
                    self._compare(result, self._run(columns, guards=False)[0])
        except Error as error:
            raise DataError(f"cannot evaluate {self.text!r}: {error}") from None
        return result

    def _run(self, columns: Mapping[str, Column], *, guards: bool) -> tuple[Column, bool]:
        """The result, and whether one of ROOT's guards took part."""
        stack: list[Column] = []
        guarded = False
        for step in self._steps:
            if isinstance(step, str):
                stack.append(columns[step])
            elif not isinstance(step, Function):
                stack.append(np.broadcast_to(step, len(columns[ENTRY])))
            else:
                arguments = stack[-step.arguments :]
                result = elementwise(step.plain, arguments) if step.on_elements else step.plain(*arguments)
                if guards and step.guarded and not np.isfinite(values_of(result)).all():
                    result, guarded = elementwise(step.guarded, arguments), True
                stack[-step.arguments :] = [result]
        return stack[0], guarded

    def _compare(self, guarded: Column, plain: Column) -> None:
        if not np.array_equal(values_of(guarded), values_of(plain), equal_nan=True):
            warnings.warn(
                f"{self.text!r} is undefined for some events; as in ROOT, x/0 and the logarithm of x <= 0 count as 0, "
                "and sqrt(x) as sqrt(abs(x))",
                stacklevel=2,
            )


def _bound(name: str, table: Table) -> Step:
    found = table.find(name)
    if found is not None:
        return found
    if name == ENTRY:
        return name
    if name in CONSTANTS:
        return CONSTANTS[name]
    raise table.missing(name)


def _quote_odd_names(text: str, table: Table) -> str:
    """Put backticks around names such as jet1_b-tag, unless they also make sense as arithmetic on other columns."""
    odd = [
        name
        for name in table.columns
        if name in text
        and not _WORD.fullmatch(name)
        and any(table.find(word) is None for word in _WORD.findall(name))
        and "`" not in name
    ]
    if not odd:
        return text
    names = "|".join(map(re.escape, sorted(odd, key=len, reverse=True)))
    return re.sub(rf"`[^`]*`|(?<![\w.])({names})(?![\w.])", lambda hit: f"`{hit[1]}`" if hit[1] else hit[0], text)


def _check_nesting(steps: list[Step]) -> None:
    pending = 0
    for step in steps:
        pending += 1 - (step.arguments if isinstance(step, Function) else 0)
        if pending > _MOST_PENDING:
            raise OptionError(f"it is nested more than {_MOST_PENDING} deep")
