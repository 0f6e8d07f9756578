"""Loop nests over strided views, which carry every op that needs no kernel of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from ...graph import FLOATS, Dim, Shape
from ...graph.sizes import product
from .program import Program
from .text import block, ctype, indented


class View(NamedTuple):
    """The element with the indices i is pointer[offset + sum of i * strides]."""

    pointer: str
    strides: Shape
    offset: Dim = 0

    def moved(self, axis: int, count: Dim) -> "View":
        return self._replace(offset=self.offset + count * self.strides[axis])

    def strided(self, axis: int, stride: Dim) -> "View":
        return self._replace(strides=(*self.strides[:axis], stride, *self.strides[axis + 1 :]))


class Formula(NamedTuple):
    """Format strings of the operands, for single elements and for vectors. One of the two may be missing."""

    scalar: str | None
    vector: str | None = None


class Fold(NamedTuple):
    """How a reduction combines its `total` with a term, and what it starts from. A sum may be split among lanes."""

    combine: Formula
    start: str
    is_sum: bool = False


SAME = Formula("{0}", "{0}")


def strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def whole(pointer: str, shape: Shape, rank: int = 0) -> View:
    """A contiguous array, which repeats along its axes of size 1 and along new leading ones up to `rank`."""
    own = (0 if size == 1 else stride for size, stride in zip(shape, strides(shape), strict=True))
    return View(pointer, (*[0] * (rank - len(shape)), *own))


def value(p: Program, name: str | None, rank: int = 0) -> View:
    return whole(p.pointer(name), p.shape(name), rank)


class _Axis(NamedTuple):
    counter: str
    size: Dim
    strides: Shape


class Nest:
    """Loops over a shape, and then over the axes `inner`. Neighbours that all views cross evenly become one loop."""

    def __init__(self, p: Program, shape: Shape, views: Sequence[View], inner: Shape = ()) -> None:
        self._p, self.views = p, views
        self.outer = _merged("i", shape, [view.strides[: len(shape)] for view in views])
        self.inner = _merged("k", inner, [view.strides[len(shape) :] for view in views])

    def index(self, view: int, skip: _Axis | None = None) -> str:
        size, offset = self._p.size, self.views[view].offset
        terms = [
            axis.counter if stride == 1 else f"{axis.counter} * {size(stride)}"
            for axis in self.outer + self.inner
            if axis is not skip and (stride := axis.strides[view]) != 0
        ]
        return " + ".join([*terms, size(offset)] if offset != 0 or not terms else terms)

    def element(self, view: int) -> str:
        return f"{self.views[view].pointer}[{self.index(view)}]"

    def address(self, view: int, skip: _Axis | None = None) -> str:
        index = self.index(view, skip)
        return self.views[view].pointer + ("" if index == "0" else f" + ({index})" if "-" in index else f" + {index}")

    def load(self, view: int, along: _Axis | None) -> str:
        """An element, or a vector `along` an axis."""
        if along is None:
            return self.element(view)
        return f"v_get({self._place(view, along)})" if along.strides[view] else f"v_splat({self.element(view)})"

    def store(self, result: str, along: _Axis | None) -> str:
        """The first view is the one that is written."""
        return f"v_put({self._place(0, along)}, {result});" if along else f"{self.element(0)} = {result};"

    def around(self, body: list[str], axes: Sequence[_Axis] | None = None, along: _Axis | None = None) -> list[str]:
        for position, axis in enumerate(reversed(self.outer if axes is None else axes)):
            count = self._p.size(axis.size, bare=True)
            end = f"v_count({count})" if axis is along else count
            head = f"for (size {axis.counter} = 0; {axis.counter} < {end}; {axis.counter}++)"
            body = block(head, body) if len(body) > 1 and not position else [head, *indented(body)]
        return body

    def _place(self, view: int, along: _Axis) -> str:
        return f"{self.address(view, along)}, {along.counter}, {self._p.size(along.size, bare=True)}"


def _merged(letter: str, shape: Shape, all_strides: list[Shape]) -> list[_Axis]:
    axes: list[_Axis] = []
    for size, steps in zip(shape, zip(*all_strides, strict=False), strict=False):
        if size != 1:
            if axes and axes[-1].strides == tuple(size * step for step in steps):
                size = size * axes.pop().size
            axes.append(_Axis(f"{letter}{len(axes)}", size, steps))
    return axes


def _in_lanes(nest: Nest, dtype: str, *formulas: Formula) -> _Axis | None:
    """The last axis, if vectors can run along it."""
    if dtype not in FLOATS or not all(formula.vector for formula in formulas):
        return None
    if not nest.outer and not all(formula.scalar for formula in formulas):
        nest.outer.append(_Axis("i0", 1, (1,) * len(nest.views)))
    last = nest.outer[-1] if nest.outer else None
    return last if last and last.strides[0] == 1 and {*last.strides} <= {0, 1} else None


def _applied(formula: Formula, along: _Axis | None, *operands: str) -> str:
    return str(formula.vector if along else formula.scalar).format(*operands)


def compute(p: Program, shape: Shape, dtype: str, formula: Formula, y: View, *operands: View) -> None:
    """y = formula(operands), element by element."""
    nest = Nest(p, shape, (y, *operands))
    along = _in_lanes(nest, dtype, formula)
    p.use(*(("vectors", dtype) if along else ("elements",)))
    result = _applied(formula, along, *(nest.load(i + 1, along) for i in range(len(operands))))
    p.emit(*nest.around([nest.store(result, along)], along=along))


def copy(p: Program, shape: Shape, dtype: str, y: View, x: View) -> None:
    compute(p, shape, dtype, SAME, y, x)


def reduce(
    p: Program, shape: Shape, inner: Shape, dtype: str, fold: Fold, y: View, *operands: View, term: Formula = SAME
) -> None:
    """y = the fold of term(operands) over the axes `inner`, which follow those of `shape` in the operands' strides."""
    nest = Nest(p, shape, (y._replace(strides=(*y.strides, *[0] * len(inner))), *operands), inner)
    along = lanes = _in_lanes(nest, dtype, fold.combine, term)
    if not along and fold.is_sum and dtype in FLOATS and nest.inner and {*nest.inner[-1].strides[1:]} == {1}:
        lanes = nest.inner[-1]
    p.use(*(("vectors", dtype) if lanes else ("elements",)))
    terms = _applied(term, lanes, *(nest.load(i + 1, lanes) for i in range(len(operands))))
    body = [
        f"vec total = v_splat({fold.start});" if lanes else f"{ctype(dtype)} total = {fold.start};",
        *nest.around([f"total = {_applied(fold.combine, lanes, 'total', terms)};"], nest.inner, lanes),
        nest.store("total" if lanes is along else "v_sum(total)", along),
    ]
    p.emit(*(nest.around(body, along=along) if nest.outer else block("", body)))
