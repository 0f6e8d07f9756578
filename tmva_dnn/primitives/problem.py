"""What every problem description provides."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..backends.options import Options
from ..backends.registry import Placement
from ..errors import OptionError, ShapeError, one_of, whole
from ..graph import FLOATS, Graph
from .form import Form
from .primitive import Primitive


@dataclass(frozen=True)
class Problem:
    """A computation without its data; hashable, and checked when it is made.

    `shape` is that of the first input with the most events that a call will bring.
    """

    shape: tuple[int, ...]
    dtype: Any = field(default="float32", kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.shape, Sequence) or not self.shape:
            raise OptionError(f"shape must be a tuple of sizes, not {self.shape!r}")
        tidy = {option.name: _frozen(getattr(self, option.name)) for option in dataclasses.fields(self)}
        tidy["shape"] = tuple(whole("each size in shape", size) for size in self.shape)
        tidy["dtype"] = one_of(
            "dtype", self.dtype if isinstance(self.dtype, str) else np.dtype(self.dtype).name, FLOATS
        )
        vars(self).update(tidy)
        self._form.finish(self._build(self._form))

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the arguments of `forward`, in order."""
        return self._form.shapes({name: name for name in self._form.operands})

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the results of `forward`, in order."""
        return self._form.shapes(self._form.outputs)

    def on(
        self,
        architecture: str = "auto",
        *,
        training: bool = False,
        weights: Mapping[str, Any] | None = None,
        gradients: Collection[str] | None = None,
        **options: Any,
    ) -> Primitive:
        """Choose implementations and book memory. `options` are those of a model, such as `threads`.

        `weights` are packed now and are then no arguments of `forward`. With `training`, `backward` gives the gradients
        of the inputs named in `gradients`, by default of all.
        """
        graph = self._packed({} if weights is None else weights, training=training)
        placement = Placement(architecture, Options().changed(**options))
        work = graph.work(self._form.events)
        return placement.build(work, lambda backend: Primitive(self._form, graph, backend, training, gradients))[0]

    @functools.cached_property
    def _form(self) -> Form:
        return Form(self.dtype, self.shape[0])

    def _packed(self, weights: Mapping[str, Any], *, training: bool) -> Graph:
        return self._form.packed(weights, training=training)

    def _build(self, form: Form) -> str | dict[str, str]:
        """Add the inputs and ops, and return the value y, or all outputs by name."""
        raise NotImplementedError

    def _need_axes(self, axes: str, *ranks: int) -> None:
        """The shape must have one of the `ranks` or, without them, at least two axes."""
        if len(self.shape) not in ranks if ranks else len(self.shape) < 2:
            raise ShapeError(f"shape must be ({axes}), not {self.shape}")

    def _axis(self, axis: object) -> int:
        rank = len(self.shape)
        if whole("axis", axis, -rank) >= rank:
            raise ShapeError(f"axis={axis} is no axis of the shape {self.shape}")
        return whole("axis", axis, -rank) % rank


def _frozen(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(_frozen, value)) if isinstance(value, tuple | list) else value
