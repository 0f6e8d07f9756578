"""Checks what callers pass as events, and brings it into the form that engines take."""

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .errors import DataError, OptionError, ShapeError, nearest
from .graph import Size, Tensor
from .records import Array


def lengths_name(name: str) -> str:
    """The name of the graph input that holds the lengths of a sequence input."""
    return "lengths" if name == "x" else f"{name}_lengths"


def on_device(array: object) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def is_dataset(given: object) -> bool:
    """Asks without importing anything: a Dataset cannot exist before its module does."""
    return isinstance(given, getattr(sys.modules.get(f"{__package__}.data.dataset"), "Dataset", ()))


def column_names(given: Any) -> list[Any] | None:
    """The names in a data frame, an Arrow table, an awkward or structured array or a dict of arrays; else None."""
    if isinstance(given, np.ndarray):
        return list(given.dtype.names) if given.dtype.names else None
    if isinstance(given, Mapping):
        plain = all(hasattr(column, "ndim") and column_names(column) is None for column in given.values())
        return list(given) if plain and given else None
    for attribute in ("column_names", "columns", "fields"):
        if hasattr(type(given), attribute):
            return list(getattr(given, attribute)) or None
    return None


def has_names(given: Any, inputs: Collection[str], knows_names: bool) -> bool:
    """Whether these events are a dataset or a table, whose columns are then matched by name."""
    if isinstance(given, Mapping):
        columns = knows_names or len(given) > 1
        return len(inputs) == 1 and columns and given.keys().isdisjoint(inputs) and column_names(given) is not None
    return is_dataset(given) or any(isinstance(name, str) for name in column_names(given) or ())


def numbers(name: str, given: Any) -> Any:
    """A NumPy array of real numbers, copied only if need be. Device arrays pass as they are."""
    if on_device(given):
        return given
    # A plain array is told apart first, as naming np.ma imports it, which takes longer than a first prediction.
    if type(given) is not np.ndarray and isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        raise DataError(f"{name} has masked entries; fill or drop them first")
    try:
        array = np.asarray(given)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def converted(array: Any, dtype: str) -> Any:
    """Contiguous, aligned and of the given type."""
    if on_device(array):
        return array
    with np.errstate(over="ignore"):
        return np.require(array, dtype, ("C", "A", "E"))


def by_name(what: str, given: Any, names: list[str]) -> list[Any]:
    """One array for each name, from a dict or, if there is only one name, from the array itself."""
    if not isinstance(given, Mapping):
        if len(names) != 1:
            raise DataError(f"{what} must be a dict with the keys {names}")
        return [numbers(names[0], given)]
    for name in given:
        if name not in names:
            raise DataError(f"{what}: there is no input {name!r}{nearest(name, names)}; the inputs are {names}")
    for name in names:
        if name not in given:
            raise DataError(f"{what}: the input {name!r} is missing")
        if has_names(given[name], (), knows_names=False):
            raise DataError(
                f"{what}: the columns of {name!r} would not be matched by name; pass an array, or one Dataset for all"
            )
    return [numbers(name, given[name]) for name in names]


def match(name: str, array: Any, tensor: Tensor, sizes: dict[str, int]) -> Any:
    """Check an array's shape, note the open sizes that it settles in `sizes`, and return it."""
    shape = tuple(array.__cuda_array_interface__["shape"] if on_device(array) else array.shape)
    if len(shape) == 1 and tensor.per_event and not on_device(array) and (tensor.shape[1:] == (1,) or not shape[0]):
        shape = (shape[0], *(size if isinstance(size, int) else 1 for size in tensor.shape[1:]))
        array = array.reshape(shape)
    wanted = [
        sizes.setdefault(str(size), given) if isinstance(size, Size) else size
        for size, given in zip(tensor.shape, shape if len(shape) == tensor.rank else (), strict=False)
    ]
    if len(shape) != tensor.rank or tuple(wanted) != shape:
        expected = ", ".join(f"{size}={sizes[str(size)]}" if str(size) in sizes else str(size) for size in tensor.shape)
        hint = f"; for a single event pass {name}[None]" if shape == tensor.shape[1:] else ""
        if (
            shape
            and len(shape) == tensor.rank
            and shape[1:] == tensor.shape[1:]
            and isinstance(first := tensor.shape[0], int)
        ):
            hint = f"; the model fixes the first axis at {first}, so export it with that axis open"
        raise ShapeError(f"{name} must have the shape ({expected}), not {shape}{hint}")
    return array


def check_lengths(name: str, lengths: Array, steps: int) -> None:
    if not on_device(lengths):
        bad = ~((lengths >= 0) & (lengths <= steps) & (lengths == np.floor(lengths)))
        if bad.any():
            row = int(bad.argmax())
            raise DataError(f"{name} must be whole numbers from 0 to {steps}, but row {row} has {lengths.flat[row]}")


def padded_inputs(lengths: Any, sequences: Sequence[str], usual: Sequence[str]) -> list[str]:
    """The inputs that get lengths in an export: all sequences for True, the `usual` ones for None, or those named."""
    if lengths is None:
        return list(usual)
    if isinstance(lengths, bool):
        return list(sequences) if lengths else []
    names = [lengths] if isinstance(lengths, str) else lengths
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise OptionError(f"lengths must be True, False or names from {list(sequences)}; an export takes no data")
    return list(named_lengths(dict.fromkeys(names), sequences))


def named_lengths(lengths: Any, sequences: Sequence[str]) -> dict[str, Any]:
    """`lengths` as a dict by input name, given the inputs that are sequences."""
    if lengths is None:
        return {}
    if not isinstance(lengths, dict):
        if len(sequences) != 1:
            what = (
                f"a dict with keys from {list(sequences)}"
                if sequences
                else "left out, as no input is (steps, features)"
            )
            raise DataError(f"lengths must be {what}")
        return {sequences[0]: lengths}
    for name in lengths.keys() - set(sequences):
        raise DataError(f"lengths: {name!r} is no sequence input; those are {list(sequences)}")
    return {name: lengths[name] for name in sequences if name in lengths}
