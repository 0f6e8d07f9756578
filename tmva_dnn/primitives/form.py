"""A problem as a small graph, with what a primitive must know of each argument."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from ..errors import OptionError, ShapeError, nearest, within
from ..graph import EVENTS, Graph, Shape, ops
from ..inputs import converted, numbers, on_device


class Operand(NamedTuple):
    """An input. "data" and "weight" take gradients; "weight" and "statistic" can be packed; "given" is neither.

    An input with a `default` may be left out and is then filled with it. One with `most` holds lengths.
    """

    kind: Literal["data", "weight", "statistic", "given"]
    default: float | None = None
    most: int | None = None


class Form:
    """`outputs` maps the names that callers know to values of the graph.

    `blended` is an input that holds what the first output held before the call. If `in_place`, the first output may
    be the memory of an input. With a `seed`, random numbers are drawn, and calls say at which step they are.
    """

    def __init__(self, dtype: str, events: int) -> None:
        self.dtype, self.events = dtype, events
        self.graph = Graph()
        self.operands: dict[str, Operand] = {}
        self.outputs: dict[str, str] = {}
        self.seed: int | None = None
        self.blended: str | None = None
        self.in_place: Literal["never", "inference", "always"] = "never"

    def input(self, name: str, shape: Shape, operand: Operand, dtype: str | None = None) -> str:
        self.operands[name] = operand
        return self.graph.input(name, shape, dtype or self.dtype)

    def data(self, name: str, shape: Shape) -> str:
        """An input whose first axis counts events."""
        return self.input(name, (EVENTS, *shape[1:]), Operand("data"))

    def weight(self, name: str, shape: Shape) -> str:
        return self.input(name, shape, Operand("weight"))

    def lengths(self, steps: int) -> str:
        return self.input("lengths", (EVENTS,), Operand("given", most=steps), "int32")

    def add(self, op: ops.Op, *inputs: str | None) -> str:
        return self.graph.add(getattr(op, "kind", type(op).__name__.lower()), op, *inputs)

    def activated(self, value: str, function: ops.Activation) -> str:
        return value if function == ops.IDENTITY else self.add(function, value)

    def scaled(self, value: str, factor: float) -> str:
        return value if factor == 1 else self.add(ops.Activation("affine", factor), value)

    def finish(self, outputs: str | dict[str, str]) -> None:
        """Unless each event is computed alone and comes first, the event count is fixed."""
        self.outputs = {"y": outputs} if isinstance(outputs, str) else outputs
        self.graph.outputs = list(self.outputs.values())
        self.eventwise = self.graph.eventwise
        if not self.eventwise:
            self.graph = self.graph.bound({"events": self.events})

    def shapes(self, values: Mapping[str, str]) -> dict[str, tuple[int, ...]]:
        return {name: self.graph.types[value].sized(self.events) for name, value in values.items()}

    def packed(self, weights: Mapping[str, Any], *, training: bool) -> Graph:
        """The graph with copies of some weights as constants."""
        kinds = ("weight",) if training else ("weight", "statistic")
        known = [name for name, operand in self.operands.items() if operand.kind in kinds]
        if not isinstance(weights, Mapping):
            raise OptionError(f"weights must be a dict with keys from {known}")
        arrays = dict(self.graph.arrays)
        for name, given in weights.items():
            if name not in known:
                raise OptionError(f"weights: {name!r} cannot be packed{nearest(name, known)}; {known} can")
            if on_device(given):
                raise OptionError(f"weights: {name} must be a host array; the primitive makes its own copy")
            tensor = self.graph.types[name]
            arrays[name] = np.array(converted(numbers(name, given), tensor.dtype))
            if arrays[name].shape != tensor.shape:
                raise ShapeError(f"{name} must have the shape {tensor.shape}, not {arrays[name].shape}")
        inputs = [name for name in self.graph.inputs if name not in arrays]
        return replace(self.graph, inputs=inputs, arrays=arrays).bound({})


def factor(name: str, value: Any) -> float:
    """A finite number."""
    return within(name, value, -math.inf, above=True)
