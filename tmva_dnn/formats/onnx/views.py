"""ONNX values as views of the graph's tensors.

Reshapes and transposes only change a view, and other operators run in whatever order their operands are stored in. So
the events stay the first axis of every tensor, even where a file moves them elsewhere or merges them with another axis.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...graph import Dim, Shape, Tensor
from ...graph.sizes import has_events, product, quotient


class Factor(NamedTuple):
    """A run of elements that is one axis, or part of one. In memory, factors are nested by rising `place`."""

    place: tuple[int, ...]
    size: Dim


@dataclass(frozen=True)
class View:
    """The graph's tensor `name`, read with its `factors` nested in the order given, under `shape`."""

    name: str
    dtype: str
    shape: Shape
    factors: tuple[Factor, ...]

    @staticmethod
    def of(name: str, tensor: Tensor) -> "View":
        return View(name, tensor.dtype, tensor.shape, tuple([Factor((i,), n) for i, n in enumerate(tensor.shape)]))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def as_stored(self) -> bool:
        """Whether the elements are read in the order that they have in memory."""
        return list(self.factors) == sorted(self.factors)

    def merged(self) -> list[Factor]:
        """As few factors as possible, with their places numbered from 0. The events stay apart."""
        kept = [factor for factor in self.factors if factor.size != 1]
        numbers = {factor.place: number for number, factor in enumerate(sorted(kept))}
        result: list[Factor] = []
        for before, factor in zip([None, *kept], kept, strict=False):
            follows = before is not None and numbers[before.place] + 1 == numbers[factor.place]
            if follows and not has_events((result[-1].size, factor.size)):
                result[-1] = Factor(result[-1].place, result[-1].size * factor.size)
            else:
                result.append(Factor((numbers[factor.place],), factor.size))
        return result

    def grouped(self) -> list[list[Factor]] | None:
        """The factors of each axis, or None if the axes cut across them."""
        if 0 in self.shape:
            return [[Factor((axis,), size)] for axis, size in enumerate(self.shape)]
        waiting, groups = self.merged()[::-1], []
        for size in self.shape:
            group = []
            while size != 1:
                factor = waiting.pop()
                if (rest := quotient(size, factor.size)) is None:
                    if (inner := quotient(factor.size, size)) is None:
                        return None
                    waiting.append(Factor((*factor.place, 1), inner))
                    factor, rest = Factor((*factor.place, 0), size), 1
                group.append(factor)
                size = rest
            groups.append(group)
        return groups


@dataclass(frozen=True)
class Layout:
    """A way to store values: each axis is cut into `parts`, and `order` lists the stored axes as (axis, part).

    One that is known to be `plain` neither cuts nor moves an axis.
    """

    parts: tuple[Shape, ...]
    order: tuple[tuple[int, int], ...]
    plain: bool = False

    @staticmethod
    def as_shaped(shape: Shape) -> "Layout":
        return Layout(tuple(zip(shape, strict=True)), tuple([(axis, 0) for axis in range(len(shape))]), True)

    @staticmethod
    def of(groups: Sequence[Sequence[Factor]], whole: Collection[int] = (), last: int = 0) -> "Layout":
        """The layout that needs no copy, except that the axes in `whole` stay uncut and the `last` ones come last."""
        free = len(groups) - last
        parts: list[Shape] = []
        for axis, group in enumerate(groups):
            sizes = tuple(factor.size for factor in group)
            parts.append(sizes if sizes and axis < free and axis not in whole else (product(sizes),))
        placed = [(axis, part) for axis in range(free) if groups[axis] for part in range(len(parts[axis]))]
        order = sorted(placed, key=lambda key: groups[key[0]][key[1]].place)
        for axis in reversed(range(free)):
            if not groups[axis]:
                position = order.index((axis + 1, 0)) if axis + 1 < free else len(order)
                events_first = bool(order) and has_events((parts[order[0][0]][order[0][1]],))
                order.insert(max(position, events_first), (axis, 0))
        return Layout(tuple(parts), (*order, *((axis, 0) for axis in range(free, len(groups)))))

    def leading(self, axis: int) -> "Layout":
        """The layout with an axis moved to the front."""
        order = tuple(sorted(self.order, key=lambda key: key[0] != axis))
        return self if order == self.order else Layout(self.parts, order)

    def axes(self, axis: int) -> tuple[int, ...]:
        """The stored axes that make up an axis."""
        return tuple(self.order.index((axis, part)) for part in range(len(self.parts[axis])))

    def cut(self, shape: Shape) -> tuple[Shape, tuple[int, ...]]:
        """The shape and then the transposition that bring a value, which may broadcast, into this layout."""
        sizes: list[Dim] = []
        for size, parts in zip(shape, self.parts, strict=True):
            sizes += (size,) * len(parts) if size == 1 or len(parts) == 1 else parts
        keys = sorted(self.order)
        return tuple(sizes), tuple(keys.index(key) for key in self.order)

    def view(self, name: str, tensor: Tensor) -> View:
        """The value that a tensor in this layout stands for."""
        if self.plain:
            return View.of(name, tensor)
        groups = [[Factor((i,), tensor.shape[i]) for i in self.axes(axis)] for axis in range(len(self.parts))]
        shape = tuple(product(factor.size for factor in group) for group in groups)
        return View(name, tensor.dtype, shape, tuple(factor for group in groups for factor in group))
