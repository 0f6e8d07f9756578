"""Array operations on views, in which the operators are written."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...graph import EVENTS, FLOATS, Dim, Shape, Size, Tensor, ops
from ...graph.settling import is_open
from ...graph.sizes import forced, has_events, product, quotient
from ...graph.tensor import broadcast
from . import limits
from .folding import Folder, NotYetKnown
from .views import Factor, Layout, View

Operand = View | float


class Builder(Folder):
    single_event = False

    def view(self, name: str) -> View:
        return View.of(name, self.graph.types[name])

    def literal(self, values: Any, dtype: str) -> View:
        return self.view(self.constant(np.asarray(values), dtype))

    def sizes(self, values: Dim | Sequence[Dim]) -> View:
        return self.literal(np.array(values, object), "int64")

    def add(self, op: ops.Op, *inputs: View | None) -> View:
        """An op that needs its operands stored exactly as the file sees them."""
        return self.view(self.emit(op, *(self.plain(x) if x else None for x in inputs))[0])

    def known(self, x: View) -> Any:
        """The data of a constant or of an array of sizes, else None."""
        return None if self.data(x.name) is None else self.data(self.plain(x))

    def plain(self, x: View) -> str:
        """A tensor of the graph that holds the view's elements under its shape."""
        if x.as_stored:
            return self._reshaped(x.name, x.shape)
        if x.name in self.graph.arrays and 0 not in x.shape:
            return self.rearranged(x)
        name, factors = x.name, x.merged()
        stored = sorted(factors)
        if factors != stored and 0 not in x.shape:
            groups = x.grouped()
            finer = [factor for group in groups for factor in group] if groups else factors
            stored = sorted(finer)
            name = self._reshaped(name, tuple(factor.size for factor in stored))
            name = self.emit(ops.Transpose(tuple(map(stored.index, finer))), name)[0]
        return self._reshaped(name, x.shape)

    def reshape(self, x: View, *shape: Dim) -> View:
        if shape == x.shape:
            return x
        if product(shape) != product(x.shape):
            problem = f"cannot reshape {x.shape} to {shape}"
            if is_open((shape, x.shape)):
                raise NotYetKnown(problem, same=forced(product(shape), product(x.shape)))
            raise ShapeError(problem)
        limits.check_tensor(Tensor(shape, x.dtype))
        return View(x.name, x.dtype, shape, x.factors)

    def ranked(self, x: View, rank: int) -> View:
        """x with leading axes of size 1."""
        return self.reshape(x, *(1,) * (rank - x.rank), *x.shape)

    def transpose(self, x: View, *order: int) -> View:
        if sorted(order) != list(range(x.rank)):
            raise ShapeError(f"{order} is no order of {x.rank} axes")
        if list(order) == sorted(order):
            return x
        x, groups = self._grouped(x)
        factors = tuple(factor for axis in order for factor in groups[axis])
        return View(x.name, x.dtype, tuple(x.shape[axis] for axis in order), factors)

    def layout(self, operands: Sequence[View], whole: Collection[int] = (), last: int = 0) -> Layout:
        """The layout of the operand that would cost most to copy.

        In a model for one event, an axis of size 1 comes first, as it most likely stands for the batch.
        """
        leader = max(operands, key=lambda x: (has_events(x.shape), x.rank - x.shape.count(1)))
        if leader.as_stored and not has_events(leader.shape[leader.shape[:1] == (EVENTS,) :]):
            layout = Layout.as_shaped(leader.shape)
        else:
            layout = Layout.of(self._grouped(leader)[1], whole, last)
        ones = [axis for axis in range(leader.rank - last) if leader.shape[axis] == 1 and axis not in whole]
        return layout.leading(ones[0]) if ones and self.single_event else layout

    def enter(self, layout: Layout, x: View) -> str:
        if layout.plain:
            return self.plain(x)
        shape, order = layout.cut(x.shape)
        return self.plain(self.transpose(self.reshape(x, *shape), *order))

    def apply(self, layout: Layout, op: ops.Op, *inputs: View | str | None) -> View:
        """An op on views, which are brought into the layout, and on tensors that are given by name."""
        name = self.emit(op, *(self.enter(layout, x) if isinstance(x, View) else x for x in inputs))[0]
        return layout.view(name, self.graph.types[name])

    def along(self, axis: int, op: Any, *inputs: View, **attributes: Any) -> View:
        """An op whose first attribute is the axis that it works along."""
        layout = self.layout(inputs, whole=(axis,))
        return self.apply(layout, op(layout.axes(axis)[0], **attributes), *inputs)

    def each(self, op: ops.Op, *operands: Operand) -> View:
        """An element-wise op with broadcasting. Numbers take the element type of the last view."""
        views = [x for x in operands if isinstance(x, View)]
        rank = max(x.rank for x in views)
        views = [self.ranked(x if isinstance(x, View) else self.literal(x, views[-1].dtype), rank) for x in operands]
        return self.apply(self.layout(views), op, *views)

    def binary(self, kind: str, *operands: Operand) -> View:
        result = functools.reduce(lambda a, b: self.each(ops.Binary(kind), a, b), operands)
        assert isinstance(result, View)
        return result

    def compare(self, kind: str, a: Operand, b: Operand) -> View:
        return self.each(ops.Compare(kind), a, b)

    def where(self, condition: View, a: Operand, b: Operand) -> View:
        return self.each(ops.Where(), condition, a, b)

    def function(self, kind: str, x: View, *constants: float) -> View:
        return self.apply(self.layout([x]), ops.Activation(kind, *constants), x)

    def cast(self, x: View, dtype: str) -> View:
        return x if x.dtype == dtype else self.each(ops.Cast(dtype), x)

    def reduce(self, kind: str, x: View, axes: Collection[int]) -> View:
        """The axes stay, with a size of 1."""
        layout = self.layout([x])
        stored = tuple(part for axis in axes for part in layout.axes(axis))
        return self.apply(layout, ops.Reduce(kind, stored), x) if stored else x

    def expand(self, x: View, shape: Shape) -> View:
        rank = max(x.rank, len(shape))
        x = self.ranked(x, rank)
        try:
            shape = broadcast(x.shape, shape)
        except ShapeError as error:
            raise (NotYetKnown if is_open((x.shape, shape)) else ShapeError)(str(error)) from None
        if shape == x.shape:
            return x
        layout = self.layout([x])
        if has_events(shape) and not has_events(x.shape):
            layout = layout.leading([has_events((size,)) for size in shape].index(True))
        sizes, order = layout.cut(shape)
        return self.apply(layout, ops.Expand(tuple(sizes[axis] for axis in order)), x)

    def filled(self, value: float, shape: Shape, dtype: str) -> View:
        return self.expand(self.literal(value, dtype), shape)

    def slice(self, x: View, axis: int, start: Dim, count: Dim, step: int = 1) -> View:
        if (start, count, step) == (0, x.shape[axis], 1):
            return x
        return self.along(axis, ops.Slice, x, start=start, count=count, step=step)

    def concat(self, parts: Sequence[View], axis: int) -> View:
        if len({part.rank for part in parts}) > 1:
            raise ShapeError(f"cannot join the shapes {', '.join(str(part.shape) for part in parts)}")
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        return parts[0] if len(parts) == 1 else self.along(axis, ops.Concat, *parts)

    def pad(self, x: View, axis: int, before: Dim, after: Dim, value: View) -> View:
        """Add elements at the ends of an axis or, for negative numbers, remove them."""
        cuts = [0 if isinstance(size, Size) else max(-size, 0) for size in (before, after)]
        if isinstance(left := x.shape[axis] - sum(cuts), int) and left < 0:
            return self.expand(value, (*x.shape[:axis], x.shape[axis] + before + after, *x.shape[axis + 1 :]))
        ends = [
            self.expand(value, (*x.shape[:axis], size + cut, *x.shape[axis + 1 :])) if size + cut != 0 else None
            for size, cut in zip((before, after), cuts, strict=True)
        ]
        kept = self.slice(x, axis, cuts[0], left)
        return self.concat([part for part in (ends[0], kept, ends[1]) if part], axis)

    def take(self, x: View, axis: int, indices: View) -> View:
        """The axis is replaced by the axes of the indices."""
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        result = (*before, *indices.shape, *after)
        indices = self.cast(indices, "int64")
        if has_events(indices.shape) and not has_events(x.shape):
            x = self.reshape(x, *before, *(1,) * indices.rank, x.shape[axis], *after)
            spread, axis = (*indices.shape, 1), axis + indices.rank
        else:
            spread = (product(indices.shape),)
        indices = self.reshape(indices, *(1,) * len(before), *spread, *(1,) * len(after))
        layout = self.layout([x] if len(spread) == 1 else [indices], whole=(axis,))
        return self.reshape(self.apply(layout, ops.Gather(layout.axes(axis)[0]), x, indices), *result)

    def matmul(self, a: View, b: View, bias: View | None = None) -> View:
        """NumPy's rule, for operands of at least two axes. A `bias` has one element for each column."""
        if b.rank == 2 and b.dtype in FLOATS and not is_open(b.shape) and 0 not in b.shape:
            return self.apply(self.layout([a], last=1), ops.Dense(), a, self.plain(b), bias and self.plain(bias))
        a, b = (self.ranked(x, max(a.rank, b.rank)) for x in (a, b))
        y = self.apply(self.layout([a, b], last=2), ops.MatMul(), a, b)
        return self.binary("add", y, bias) if bias else y

    def divided(self, size: Dim, divisor: Dim) -> Dim:
        """An exact quotient."""
        if (result := quotient(size, divisor)) is None:
            raise (NotYetKnown if is_open((size, divisor)) else ShapeError)(f"{size} is not a multiple of {divisor}")
        return result

    def _grouped(self, x: View) -> tuple[View, list[list[Factor]]]:
        if (groups := x.grouped()) is None:
            x = self.view(self.plain(x))
            groups = [[factor] if factor.size != 1 else [] for factor in x.factors]
        return x, groups

    def _reshaped(self, name: str, shape: Shape) -> str:
        return name if self.graph.types[name].shape == shape else self.emit(ops.Reshape(shape), name)[0]


def fixed(size: Dim) -> int:
    """A size that has to be a number."""
    if isinstance(size, Size):
        raise NotYetKnown(f"it needs the value of the open size {size}")
    return size
