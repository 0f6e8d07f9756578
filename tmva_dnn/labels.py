"""What a model's columns mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .records import Record


@dataclass(frozen=True)
class Variable(Record):
    """A column: its label, the expression that computes it from a tree's branches, and the input that it belongs to."""

    name: str
    expression: str
    input: str = "x"

    @staticmethod
    def parse(text: str, input: str = "x") -> "Variable":
        """From "expression" or "name := expression"."""
        name, separator, expression = str(text).partition(":=")
        return Variable(name.strip(), (expression if separator else name).strip(), input)


@dataclass(frozen=True)
class Steps(Record):
    """Which objects of a collection become a sequence: those that pass `cut`, by rising `order`, at most `length`."""

    length: int
    order: str | None = None
    cut: str | None = None


@dataclass(frozen=True)
class Labels(Record):
    """What a model's columns mean, where that is known.

    `variables` has one entry for each input column, and so an equal one for each element of an array. The inputs in
    `collections` are jagged and have one for each feature. `classes` is indexed by y, so a binary model has the
    background's name first.
    """

    variables: tuple[Variable, ...] = ()
    targets: tuple[Variable, ...] = ()
    spectators: tuple[Variable, ...] = ()
    classes: tuple[str, ...] = ()
    collections: Mapping[str, Steps] = field(default_factory=dict)
