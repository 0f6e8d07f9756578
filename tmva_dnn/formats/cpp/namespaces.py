"""The namespace that holds a model's Session."""

import re

from ...errors import OptionError
from .text import word

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace
new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires return
short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef
typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
# The global names of the C library that a model might plausibly be called.
_GLOBALS = """
abort abs access acos alarm asin assert atan ceil clock clone close cos cosh div erf erfc errno exit exp exp2 expm1
floor fma free gamma index j0 j1 jn labs link linux log log10 log1p log2 main malloc nan nice open pause pipe posix pow
printf rand random read remainder remove rename rewind round select signal significand sin sinh size_t sleep sqrt stat
std stderr stdin stdout sync system tan tanh time timer_t tm trunc uint unix wait write y0 y1 yn
BUFSIZ EOF FILE INFINITY NAN NULL
"""
_TAKEN = frozenset((_KEYWORDS + _GLOBALS).split())


def _usable(name: str) -> bool:
    return re.fullmatch("[A-Za-z](_?[A-Za-z0-9])*_?", name) is not None and name not in _TAKEN


def chosen(namespace: str | None, stem: str) -> str:
    """The user's namespace, or one made from the file's name."""
    if namespace is None:
        return word(stem) if _usable(word(stem)) else f"model_{word(stem)}".rstrip("_")
    if not isinstance(namespace, str) or not all(map(_usable, namespace.split("::"))):
        raise OptionError(
            f"namespace must be C++ identifiers joined by '::' that neither C++ nor its library uses, not {namespace!r}"
        )
    return namespace
