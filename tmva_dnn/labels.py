"""What a model's columns mean."""

from dataclasses import dataclass

from .records import Record


@dataclass(frozen=True)
class Variable(Record):
    """A column: its label, and the expression that computes it from a tree's branches."""

    name: str
    expression: str


@dataclass(frozen=True)
class Labels(Record):
    """What a model's columns mean, where that is known. `variables` has one entry for each input column."""

    variables: tuple[Variable, ...] = ()
    targets: tuple[Variable, ...] = ()
    spectators: tuple[Variable, ...] = ()
    classes: tuple[str, ...] = ()
