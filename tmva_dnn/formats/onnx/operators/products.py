"""Matrix products and Einstein sums."""

import re
from collections.abc import Sequence

from ....errors import FormatError, ShapeError
from ....graph import Dim
from ....graph.sizes import product
from ..builder import Builder, fixed
from ..nodes import Node, operator
from ..views import View
from .shapes import without

_Term = tuple[View, list[str]]
"""An operand and the label of each of its axes."""


@operator("MatMul")
def matmul(b: Builder, node: Node, left: View, right: View) -> View:
    if not left.rank or not right.rank:
        raise ShapeError("each operand needs at least one axis")
    y = b.matmul(b.ranked(left, 2), right if right.rank > 1 else b.reshape(right, *right.shape, 1))
    return without(b, y, [axis for axis, x in ((y.rank - 2, left), (y.rank - 1, right)) if x.rank == 1])


@operator("Gemm")
def gemm(b: Builder, node: Node, left: View, right: View, bias: View | None = None) -> View:
    if right.rank != 2 or (left.rank != 2 and node.opset < 29):
        raise ShapeError(f"it takes matrices, not the shapes {left.shape} and {right.shape}")
    left, right = (_swapped(b, x) if node.flag(name) else x for x, name in ((left, "transA"), (right, "transB")))
    alpha, beta = node.number("alpha", 1), node.number("beta", 1)
    if alpha == beta == 1 and bias and bias.shape == right.shape[1:] and b.data(bias.name) is not None:
        return b.matmul(left, right, bias)
    y = _scaled(b, matmul(b, node, left, right), alpha)
    if bias is None or beta == 0:
        return y
    return b.reshape(b.binary("add", y, _scaled(b, bias, beta)), *y.shape)


def _swapped(b: Builder, x: View) -> View:
    order = list(range(x.rank))
    return b.transpose(x, *order[:-2], *order[-2:][::-1])


def _scaled(b: Builder, x: View, factor: float) -> View:
    if factor != 1 and not x.dtype.startswith("float") and factor != int(factor):
        raise ShapeError(f"cannot scale {x.dtype} by {factor}")
    return x if factor == 1 else b.binary("mul", x, factor)


@operator("Einsum")
def einsum(b: Builder, node: Node, *operands: View) -> View:
    """Contracts the operands from left to right, each pair as one batched product."""
    labels, wanted = _parse(node.text("equation"), [x.rank for x in operands])
    terms = [_diagonal(b, term) for term in zip(operands, labels, strict=True)]
    last_use = {label: index for index, (_, own) in enumerate(terms) for label in own}
    result = terms[0]
    for index, term in enumerate(terms[1:], 1):
        result = _contract(b, result, term, {*wanted, *(label for label, last in last_use.items() if last > index)})
    return _ordered(b, _summed(b, result, set(wanted)), wanted)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. The axes of an ellipsis get numbers, counted from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    well_formed = all(re.fullmatch(r"[A-Za-z]*(\.\.\.[A-Za-z]*)?", term) for term in (*terms, right))
    if not well_formed or len(terms) != len(ranks):
        raise FormatError(f"{equation!r} is no equation for {len(ranks)} operands")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in set(left) - {",", "."} if left.count(letter) == 1))

    def spelled(term: str, count: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(str(number) for number in range(count if dots else 0, 0, -1)), *after]

    labels, wanted = list(map(spelled, terms, hidden)), spelled(right, max(hidden))
    if list(map(len, labels)) != list(ranks) or len(set().union(*labels).intersection(wanted)) != len(wanted):
        raise ShapeError(f"{equation!r} does not fit operands with {list(ranks)} axes")
    return labels, wanted


def _ordered(b: Builder, term: _Term, labels: Sequence[str]) -> View:
    return b.transpose(term[0], *map(term[1].index, labels))


def _diagonal(b: Builder, term: _Term) -> _Term:
    """Keep one axis of each label."""
    x, labels = term
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second, size = labels.index(label, first + 1), x.shape[first]
            others = [axis for axis in range(x.rank) if axis not in (first, second)]
            flat = b.reshape(b.transpose(x, *others, first, second), *(x.shape[axis] for axis in others), size * size)
            diagonal = b.slice(flat, len(others), 0, size, fixed(size) + 1)
            return _diagonal(b, (diagonal, [*(labels[axis] for axis in others), label]))
    return term


def _summed(b: Builder, term: _Term, kept: set[str]) -> _Term:
    x, labels = term
    over = [axis for axis, label in enumerate(labels) if label not in kept]
    return without(b, b.reduce("sum", x, over), over), [label for label in labels if label in kept]


def _contract(b: Builder, left: _Term, right: _Term, kept: set[str]) -> _Term:
    spread = [{label for label, size in zip(own, x.shape, strict=True) if size != 1} for x, own in (left, right)]
    met = kept | (spread[0] & spread[1])
    left, right = _summed(b, left, met), _summed(b, right, met)
    both = [label for label in left[1] if label in right[1]]
    batch, inner = [label for label in both if label in kept], [label for label in both if label not in kept]
    rows, columns = ([label for label in own if label not in both] for _, own in (left, right))

    def sizes(term: _Term, labels: Sequence[str]) -> list[Dim]:
        return [term[0].shape[term[1].index(label)] for label in labels]

    def matrices(term: _Term, first: list[str], second: list[str]) -> View:
        x = _ordered(b, term, batch + first + second)
        return b.reshape(x, *sizes(term, batch), product(sizes(term, first)), product(sizes(term, second)))

    y = b.matmul(matrices(left, rows, inner), matrices(right, inner, columns))
    return b.reshape(y, *y.shape[:-2], *sizes(left, rows), *sizes(right, columns)), batch + rows + columns
