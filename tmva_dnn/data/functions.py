"""The operators and functions of expressions. Their meaning is that of ROOT's TTreeFormula."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from ..records import Array
from .columns import Column, as_jagged, truth


class Function(NamedTuple):
    """`guarded` is what ROOT computes in place of `plain`, so as not to return NaN or infinity."""

    arguments: int
    plain: Callable[..., Any]
    guarded: Callable[..., Any] | None = None
    on_elements: bool = True


def _zero_where(outside: Callable[..., Any], plain: np.ufunc) -> Function:
    return Function(plain.nin, plain, lambda *x: np.where(outside(*x), 0.0, plain(*x)))


def _on_integers(function: np.ufunc) -> Function:
    def apply(a: Array, b: Array) -> Array:
        return np.where(np.isfinite(a + b), function(a.astype(np.int64), b.astype(np.int64)), np.nan)

    return Function(2, apply)


def _element(column: Column, index: Column) -> Column:
    """Each event's element at its index, or NaN if it has none there."""
    if not isinstance(index, np.ndarray) or index.ndim != 1:
        raise DataError("an index must be one number for each event")
    lists = as_jagged(column)
    present = (index >= 0) & (index < lists.counts)
    chosen = np.full((len(lists), *lists.values.shape[1:]), np.nan)
    chosen[present] = lists.values[lists.starts[present] + index[present].astype(np.int64)]
    return chosen


def _reduction(function: np.ufunc) -> Function:
    """Reduces all elements of each event, to 0 if there are none."""

    def apply(column: Column) -> Array:
        lists = as_jagged(column)
        values = function.reduce(lists.values.astype(np.float64), axis=tuple(range(1, lists.values.ndim)))
        result, filled = np.zeros(len(lists)), lists.counts > 0
        result[filled] = function.reduceat(values, lists.starts[filled])
        return result

    return Function(1, apply, on_elements=False)


def _length(column: Column) -> Array:
    lists = as_jagged(column)
    return lists.counts * math.prod(lists.values.shape[1:])


def _by_name(names: dict[str, Any]) -> dict[str, Function]:
    return {
        name: Function(function.nin, function) if isinstance(function, np.ufunc) else function
        for spellings, function in names.items()
        for name in spellings.split()
    }


OPERATORS = _by_name(
    {
        "+": np.add,
        "-": np.subtract,
        "*": np.multiply,
        "/": _zero_where(lambda a, b: b == 0, np.divide),
        "%": Function(2, lambda a, b: np.fmod(np.trunc(a), np.trunc(b))),
        "^ **": np.power,
        "<": np.less,
        "<=": np.less_equal,
        ">": np.greater,
        ">=": np.greater_equal,
        "==": np.equal,
        "!=": Function(2, lambda a, b: (a < b) | (a > b)),
        "&&": Function(2, lambda a, b: truth(a) & truth(b)),
        "||": Function(2, lambda a, b: truth(a) | truth(b)),
        "&": _on_integers(np.bitwise_and),
        "|": _on_integers(np.bitwise_or),
        "<<": _on_integers(np.left_shift),
        ">>": _on_integers(np.right_shift),
        "unary-": np.negative,
        "unary+": np.positive,
        "unary!": Function(1, lambda a: a == 0),
        "?": Function(3, lambda condition, a, b: np.where(truth(condition), a, b)),
        "[": Function(2, _element, on_elements=False),
    }
)

FUNCTIONS = _by_name(
    {
        "abs fabs TMath::Abs": np.abs,
        "sq TMath::Sq": np.square,
        "sqrt": Function(1, np.sqrt, lambda x: np.sqrt(np.abs(x))),
        "TMath::Sqrt": np.sqrt,
        "pow TMath::Power": np.power,
        "hypot TMath::Hypot": np.hypot,
        "exp": Function(1, np.exp, lambda x: np.exp(np.minimum(x, 700))),
        "TMath::Exp": np.exp,
        "log": _zero_where(lambda x: x <= 0, np.log),
        "TMath::Log": np.log,
        "log10": _zero_where(lambda x: x <= 0, np.log10),
        "TMath::Log10": np.log10,
        "log2 TMath::Log2": np.log2,
        "log1p": np.log1p,
        "sin TMath::Sin": np.sin,
        "cos TMath::Cos": np.cos,
        "tan TMath::Tan": np.tan,
        "asin": _zero_where(lambda x: np.abs(x) > 1, np.arcsin),
        "TMath::ASin": np.arcsin,
        "acos": _zero_where(lambda x: np.abs(x) > 1, np.arccos),
        "TMath::ACos": np.arccos,
        "atan TMath::ATan": np.arctan,
        "atan2 TMath::ATan2": np.arctan2,
        "sinh TMath::SinH": np.sinh,
        "cosh TMath::CosH": np.cosh,
        "tanh TMath::TanH": np.tanh,
        "asinh TMath::ASinH": np.arcsinh,
        "acosh": _zero_where(lambda x: x < 1, np.arccosh),
        "TMath::ACosH": np.arccosh,
        "atanh": _zero_where(lambda x: np.abs(x) > 1, np.arctanh),
        "TMath::ATanH": np.arctanh,
        "min TMath::Min": np.minimum,
        "max TMath::Max": np.maximum,
        "floor TMath::Floor": np.floor,
        "ceil TMath::Ceil": np.ceil,
        "int": np.trunc,
        "TMath::Nint": np.rint,
        "fmod": np.fmod,
        "sign": Function(1, lambda x: np.sign(x) + (x == 0)),
        "TMath::Sign": np.copysign,
        "isnan TMath::IsNaN": np.isnan,
        "isfinite TMath::Finite": np.isfinite,
        "TVector2::Phi_mpi_pi": Function(1, lambda phi: (phi + np.pi) % (2 * np.pi) - np.pi),
        "Alt$": Function(2, lambda a, b: np.where(np.isnan(a), b, a)),
        "Sum$": _reduction(np.add),
        "Min$": _reduction(np.minimum),
        "Max$": _reduction(np.maximum),
        "Length$": Function(1, _length, on_elements=False),
    }
)

CONSTANTS = {
    **dict.fromkeys(("pi", "TMath::Pi"), math.pi),
    "TMath::TwoPi": 2 * math.pi,
    "TMath::PiOver2": math.pi / 2,
    "TMath::E": math.e,
    **dict.fromkeys(("true", "kTRUE"), 1.0),
    **dict.fromkeys(("false", "kFALSE"), 0.0),
}
