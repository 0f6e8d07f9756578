"""The pieces of a booking string: lists, keys with values, numbers and width formulas."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Any

from ...errors import OptionError, one_of

_FORMULA = re.compile(r"(?:[\d.]+(?:e[-+]?\d+)?(?![\w.])|[-+*/^(), ]|\b(?:n|sqrt|log|floor|ceil|min|max)\b){1,100}")
_OPERATIONS: dict[object, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    "sqrt": math.sqrt,
    "log": math.log,
    "floor": math.floor,
    "ceil": math.ceil,
    "min": min,
    "max": max,
}


def split(text: str, separators: str) -> list[str]:
    """The parts between those separators that are outside parentheses, without the empty ones."""
    parts, start, depth = [], 0, 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth < 0:
            break
        if character in separators and not depth:
            parts.append(text[start:position])
            start = position + 1
    if depth:
        raise OptionError(f"the parentheses in {text[:200]!r} do not match")
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]


def settings(what: str, entries: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """The values of "key=value" entries by the keys' known spellings. As in TMVA, the last of a key counts."""
    found: dict[str, str] = {}
    for entry in entries:
        name, _, value = map(str.strip, entry.partition("="))
        key = one_of(what, name, known)
        if not value:
            raise OptionError(f"{key} needs a value")
        if found.get(key, value) != value:
            note(f"{key} is given twice, and {value!r} counts")
        found[key] = value
    return found


def note(message: str) -> None:
    """Warn of something in a booking string that TMVA passes over in silence."""
    warnings.warn(f"in the TMVA options, {message}", stacklevel=2)


def real(what: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise OptionError(f"{what} must be a number, not {text!r}")
    return value


def integer(what: str, text: str, least: int = 1, most: int = 1 << 32) -> int:
    value = real(what, text)
    if not value.is_integer() or not least <= value <= most:
        raise OptionError(f"{what} must be a whole number from {least} to {most}, not {text!r}")
    return int(value)


def width(formula: str, variables: int) -> int:
    """The value of a formula in N, the number of variables, rounded down."""

    def value(node: Any) -> float:
        match node:
            case ast.Constant(int(number) | float(number)):
                return float(number)
            case ast.Name("n"):
                return float(variables)
            case ast.UnaryOp(sign, operand):
                return _OPERATIONS[type(sign)](value(operand))
            case ast.BinOp(left, sign, right):
                return _OPERATIONS[type(sign)](value(left), value(right))
            case ast.Call(ast.Name(name), arguments, []):
                return float(_OPERATIONS[name](*map(value, arguments)))
        raise ValueError

    try:
        if not _FORMULA.fullmatch(formula.lower()):
            raise ValueError
        result = value(ast.parse(formula.lower().replace("^", "**"), mode="eval").body)
        if result != 0 and not 1 <= result < math.inf:
            raise ValueError
    except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
        raise OptionError(f"{formula!r} is no width: write a positive number, or a formula such as (N+10)*2") from None
    return int(result)
