"""Sizes that are not known until a model is called, such as the number of events or steps."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..errors import ShapeError
from ..records import Record

_Term = tuple[tuple[str, ...], int]


@dataclass(frozen=True)
class Size(Record):
    """A polynomial in named sizes with integer coefficients. Arithmetic gives a plain int once no name is left."""

    terms: tuple[_Term, ...]

    @staticmethod
    def named(name: str) -> "Size":
        return Size((((name,), 1),))

    @property
    def names(self) -> frozenset[str]:
        return frozenset(name for names, _ in self.terms for name in names)

    def __add__(self, other: "Dim") -> "Dim":
        return _collect((*self.terms, *_terms(other)))

    def __mul__(self, other: "Dim") -> "Dim":
        if type(other) is int and other:
            return self if other == 1 else Size(tuple([(names, n * other) for names, n in self.terms]))
        return _collect((a + b, m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        """Divide exactly."""
        if (result := quotient(self, other)) is None:
            raise ShapeError(f"{self} is not a multiple of {other}")
        return result

    def __rfloordiv__(self, other: int) -> "Dim":
        raise ShapeError(f"{other} is not a multiple of {self}")

    def __str__(self) -> str:
        return " + ".join("*".join(names if n == 1 and names else (str(n), *names)) for names, n in self.terms)

    __repr__ = __str__


Dim = int | Size
Shape = tuple[Dim, ...]

EVENTS = Size.named("events")


def bind(size: Dim, values: Mapping[str, Dim]) -> Dim:
    """Put values in place of the names that `values` knows."""
    if not isinstance(size, Size):
        return size
    terms = (n * product(values.get(name, Size.named(name)) for name in names) for names, n in size.terms)
    return sum(terms, start=0)


def has_events(shape: Shape) -> bool:
    for size in shape:  # noqa: SIM110 (a generator takes thrice as long, and planning asks this of every value)
        if size is EVENTS or (isinstance(size, Size) and "events" in size.names):
            return True
    return False


def product(sizes: Iterable[Dim]) -> Dim:
    """Numbers go first, as each step with an open size is slow."""
    factor, rest = 1, []
    for size in sizes:
        if isinstance(size, Size):
            rest.append(size)
        else:
            factor *= size
    return math.prod(rest, start=factor)


def quotient(size: Dim, divisor: Dim) -> Dim | None:
    """size / divisor, if that leaves no remainder whatever the open sizes are."""
    if divisor == 0:
        return None
    if not isinstance(size, Size) and not isinstance(divisor, Size):
        return None if size % divisor else size // divisor
    if size == divisor:
        return 1
    result: Dim = 0
    names, factor = _highest(divisor)
    while size != 0:
        own, n = _highest(size)
        if n % factor or Counter(names) - Counter(own):
            return None
        term = _collect([(tuple((Counter(own) - Counter(names)).elements()), n // factor)])
        result, size = result + term, size - term * divisor
    return result


def forced(a: Dim, b: Dim) -> tuple[Size, int] | None:
    """A named size and its value, if a and b can be equal for that value alone, sizes of 0 apart."""
    terms = _terms(a - b)
    if len(terms) != 2:
        return None
    (few, m), (many, n) = sorted(terms, key=lambda term: len(term[0]))
    extra = list((Counter(many) - Counter(few)).elements())
    solved = len(extra) == 1 and len(many) == len(few) + 1 and m % n == 0 and -m // n > 0
    return (Size.named(extra[0]), -m // n) if solved else None


def sign(size: Dim) -> int | None:
    """-1, 0 or 1 if that is the sign for all values of the open sizes, which may be 0; else None."""
    signs = {(n > 0) - (n < 0) for _, n in _terms(size)}
    return signs.pop() if len(signs) == 1 and not _terms(size)[0][0] else None


def known(size: Dim) -> int:
    """Return a size that must be a number by now."""
    if isinstance(size, Size):
        raise ShapeError(f"the size {size} must be fixed here")
    return size


def _terms(size: Dim) -> tuple[_Term, ...]:
    return size.terms if isinstance(size, Size) else (((), int(size)),)


def _highest(size: Dim) -> _Term:
    return max(_terms(size), key=lambda term: (len(term[0]), term[0]))


def _collect(terms: Iterable[_Term]) -> Dim:
    totals: defaultdict[tuple[str, ...], int] = defaultdict(int)
    for names, n in terms:
        totals[tuple(sorted(names))] += n
    kept = tuple(sorted((names, n) for names, n in totals.items() if n))
    return Size(kept) if any(names for names, _ in kept) else totals[()]
