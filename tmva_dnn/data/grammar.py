"""Parses an expression into steps in postfix order, so that nothing that handles it needs recursion."""

import functools
from typing import Any

from ..errors import OptionError, nearest, require
from .functions import CONSTANTS, FUNCTIONS, OPERATORS, Function

Step = float | str | Function
"""A number, the name of a column, or a function of the results before it."""

# ROOT and C++ group a<b<c, a^b^c, a%b*c and a&b==c differently, so these do not parse without parentheses.
_GRAMMAR = r"""
?start: either | either "?" start ":" start -> choice
!?either: both | either "||" both -> binary
!?both: test | both "&&" test -> binary
!?test: bits | all_bits | any_bits | bits ("<" | "<=" | ">" | ">=" | "==" | "!=") bits -> binary
!?all_bits: (all_bits | bits) "&" bits -> binary
!?any_bits: (any_bits | bits) "|" bits -> binary
!?bits: sum | signed ("<<" | ">>") signed -> binary
!?sum: term | sum ("+" | "-") term -> binary
!?term: product | product "%" signed -> binary
!?product: signed | product ("*" | "/") signed -> binary
!?signed: power | ("+" | "-" | "!") signed -> unary
!?power: item | item ("^" | "**") exponent -> binary
!?exponent: item | ("+" | "-") item -> unary
?item: NUMBER -> number
    | (NAME | QUOTED) -> name
    | NAME "(" (start ("," start)*)? ")" -> call
    | item "[" start "]" -> index
    | "(" start ")"
NUMBER: /0[xX][0-9a-fA-F]{1,16}|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: /[^\W\d]\w*((\.|::)\w+)*\$?/
QUOTED: /`[^`]+`/
%ignore /\s+/
"""


class _Postfix:
    """Lark calls the method that a rule names with the results of its parts."""

    def number(self, parts: list[Any]) -> list[Step]:
        return [float(int(parts[0], 16)) if "x" in parts[0].lower() else float(parts[0])]

    def name(self, parts: list[Any]) -> list[Step]:
        return [str(parts[0]).strip("`")]

    def unary(self, parts: list[Any]) -> list[Step]:
        return [*parts[1], OPERATORS[f"unary{parts[0]}"]]

    def binary(self, parts: list[Any]) -> list[Step]:
        return [*parts[0], *parts[2], OPERATORS[str(parts[1])]]

    def choice(self, parts: list[Any]) -> list[Step]:
        return [*parts[0], *parts[1], *parts[2], OPERATORS["?"]]

    def index(self, parts: list[Any]) -> list[Step]:
        return [*parts[0], *parts[1], OPERATORS["["]]

    def call(self, parts: list[Any]) -> list[Step]:
        name, arguments = parts[0].removeprefix("std::"), parts[1:]
        if name in CONSTANTS and not arguments:
            return [CONSTANTS[name]]
        if name not in FUNCTIONS:
            raise OptionError(f"there is no function {name!r}{nearest(name, FUNCTIONS)}")
        if len(arguments) != FUNCTIONS[name].arguments:
            raise OptionError(f"{name} takes {FUNCTIONS[name].arguments} argument(s), not {len(arguments)}")
        return [*(step for argument in arguments for step in argument), FUNCTIONS[name]]


@functools.cache
def _parser() -> Any:
    return require("lark", "root").Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Postfix())


@functools.lru_cache(1024)
def parse(text: str) -> tuple[Step, ...]:
    try:
        return tuple(_parser().parse(text))
    except require("lark", "root").UnexpectedInput as error:
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            raise OptionError("it ends too early") from None
        hint = "; if it is meant, add parentheses to say what comes first" if token in OPERATORS else ""
        raise OptionError(f"{text[error.pos_in_stream :][:30]!r} is unexpected{hint}") from None
