"""What a transform of inputs or regression targets provides."""

from dataclasses import dataclass
from typing import ClassVar, Self

from ..graph import Graph
from ..records import Array, Record


@dataclass(frozen=True)
class Transform(Record):
    """A description, and once fitted also its parameters. Fitting returns a new object."""

    family: ClassVar[str] = "transform"

    @property
    def fitted(self) -> bool:
        raise NotImplementedError

    def fit(self, x: Array, weights: Array | None = None, lengths: Array | None = None) -> Self:
        """Fit to events x [events, ...]. Steps past `lengths` are padding, and weights may be negative."""
        raise NotImplementedError

    def build(self, graph: Graph, name: str, value: str) -> str:
        """Add the ops that transform `value`, keeping its shape."""
        raise NotImplementedError

    def build_inverse(self, graph: Graph, name: str, value: str) -> str:
        """Add the ops that undo the transform, for regression targets."""
        raise NotImplementedError
