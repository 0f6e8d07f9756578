"""The argument `memory`: how much the events of a Dataset may take."""

import math
import re
from collections.abc import Iterable

import numpy as np

from ..errors import OptionError, whole

_DEFAULT = "2GB"
_LEAST = 100_000
_SIZE = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*([kmgt])(i?)b?\s*", re.IGNORECASE)
_COPIES = 4
"""Whole samples are joined, converted and transformed, so they need a multiple of their size."""
_BOOKKEEPING = 24
"""Bytes for an event's weight, class and place in the order."""


def in_bytes(memory: object) -> int:
    """From a number of bytes, or text such as "500MB" or "1.5 GiB"."""
    memory = _DEFAULT if memory is None else memory
    if isinstance(memory, str):
        size = _SIZE.fullmatch(memory)
        if not size:
            raise OptionError(f"memory must be a size with a unit, such as '500MB' or '4GB', not {memory!r}")
        memory = int(float(size[1]) * (1024 if size[3] else 1000) ** ("kmgt".index(size[2].lower()) + 1))
    return whole("memory, in bytes,", memory, _LEAST)


def most_events(memory: object, shapes: Iterable[tuple[int, ...]], dtype: str) -> int:
    """How many events, with arrays of these shapes, can be worked on as one sample."""
    size = sum(map(math.prod, shapes)) * np.dtype(dtype).itemsize + _BOOKKEEPING
    return in_bytes(memory) // (_COPIES * size)
