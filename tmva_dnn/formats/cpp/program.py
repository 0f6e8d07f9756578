"""The body of a function that runs a graph: its steps, and where their values lie."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...graph import Dim, Graph, Node, Shape, Size, Tensor, ops
from ...graph.sizes import product
from ...records import Array
from ...schedule import Arena, Booking, Schedule
from . import runtime
from .text import Names, block, call, comment, ctype, string
from .weights import Weights

Writer = Callable[["Program", Node, Any], None]
WRITERS: dict[type[ops.Op], Writer] = {}


def writes(*kinds: type[ops.Op]) -> Callable[[Writer], Writer]:
    """Register the function that writes the step of these ops. It gets the program, the node and its op."""

    def register(writer: Writer) -> Writer:
        WRITERS.update(dict.fromkeys(kinds, writer))
        return writer

    return register


@dataclass
class Parts:
    """What the functions of one header share. `pieces` are runtime headers, each with an element type."""

    names: Names
    weights: Weights
    pieces: set[tuple[str, str]] = field(default_factory=lambda: {("base", "")})
    members: list[str] = field(default_factory=list)


@dataclass
class _Buffer:
    tensor: Tensor
    first: int
    last: int


class Program:
    """`bound` gives the pointers to the graph's inputs and outputs. `lines` and `scratch_bytes` are the result."""

    def __init__(self, graph: Graph, parts: Parts, bound: dict[str, str]) -> None:
        self.graph, self.parts, self.size = graph, parts, parts.names.size
        self.producers = {name: node for node in graph.nodes for name in node.outputs}
        self._schedule, self._pointers = Schedule(graph), dict(bound)
        self._buffers: dict[str, _Buffer] = {}
        self._conditions: dict[Dim, str] = {}
        self._steps: list[tuple[Node, list[str], set[str]]] = []
        for tensor in graph.types.values():
            self.demand(*tensor.shape)
        for step in self._schedule.steps:
            self._write(step.node)
        pointers, self.scratch_bytes = self._place()
        self.lines = [*self._conditions.values(), *pointers, *self._body()]

    def emit(self, *lines: str) -> None:
        self._steps[-1][1].extend(lines)

    def call(self, function: str, *arguments: object) -> None:
        self.emit(call(function, *(self.size(a) if isinstance(a, Size) else a for a in arguments)) + ";")

    def use(self, piece: str, dtype: str = "") -> None:
        """Embed a header of the runtime."""
        if runtime.uses_vectors(piece):
            if dtype not in runtime.REAL_NAMESPACES:
                node = self._steps[-1][0]
                raise UnsupportedError(f"{node.name}: {type(node.op).__name__} of {dtype} has no C++ form")
            self._steps[-1][2].add(dtype)
        self.parts.pieces.add((piece, dtype))

    def demand(self, *sizes: Dim, unless_zero: Dim = 1) -> None:
        """Have a call refused unless these sizes are at least zero."""
        for size in sizes:
            if isinstance(size, Size) and any(factor < 0 for _, factor in size.terms):
                excuse = f"{self.size(unless_zero)} == 0 || " if isinstance(unless_zero, Size) else ""
                message = string(f"the sizes are too small for this model: {size} must not be negative")
                if not excuse or size not in self._conditions:
                    self._conditions[size] = f"require({excuse}{self.size(size)} >= 0, {message});"

    def type(self, name: str | None) -> Tensor:
        return self.graph.types[str(name)]

    def shape(self, name: str | None) -> Shape:
        return self.type(name).shape

    def pointer(self, name: str | None) -> str:
        """A value's first element. Asking keeps the value alive up to the present step."""
        if name is None:
            return "nullptr"
        root = self._schedule.root(name)
        if root not in self._pointers:
            constant, tensor = self.graph.constant(root), self.type(root)
            self._pointers[root] = (
                self.scratch(root, tensor.shape, tensor.dtype) if constant is None else self.constant(root, constant)
            )
        if buffer := self._buffers.get(self._pointers[root]):
            buffer.last = len(self._steps)
        return self._pointers[root]

    def scratch(self, name: str, shape: Iterable[Dim], dtype: str) -> str:
        """Room for the present step."""
        pointer = self.parts.names.fresh("t", name)
        self._buffers[pointer] = _Buffer(Tensor(tuple(shape), dtype), len(self._steps), len(self._steps))
        return pointer

    def constant(self, name: str, values: Array) -> str:
        return self.parts.weights.add(name, values)

    def arranged(self, name: str | None, arrange: Callable[[Array], Array]) -> str:
        """A value with its elements moved and zeros put between them: now if it is constant, else in every call."""
        if name is None:
            return "nullptr"
        if (constant := self.graph.constant(name)) is not None:
            return self.constant(name, arrange(constant))
        tensor = self.type(name)
        places = arrange(np.arange(1, tensor.count(1) + 1).reshape(tensor.sized(1))) - 1
        table, result = self.constant(f"{name}.places", places), self.scratch(name, [places.size], tensor.dtype)
        element = f"{table}[i] < 0 ? 0 : {self.pointer(name)}[{table}[i]]"
        self.emit(f"for (size i = 0; i < {places.size}; i++) {result}[i] = {element};")
        return result

    def is_finite(self, name: str | None) -> bool:
        """Whether a value is a constant whose product with zero is zero."""
        constant = self.graph.constant(name)
        return constant is not None and bool(np.isfinite(constant).all())

    def _write(self, node: Node) -> None:
        if type(node.op) not in WRITERS:
            raise UnsupportedError(f"{node.name}: {type(node.op).__name__} has no C++ form")
        self._steps.append((node, [], set()))
        WRITERS[type(node.op)](self, node, node.op)

    def _body(self) -> list[str]:
        """Where float32 and float64 meet, each step names the vectors that it works with."""
        reals = {dtype for _, _, dtypes in self._steps for dtype in dtypes}
        using = {dtype: f"using namespace {runtime.REAL_NAMESPACES[dtype]};" for dtype in reals}
        lines = list(using.values()) if len(reals) == 1 else []
        for node, body, dtypes in self._steps:
            results = ", ".join(str(self.type(name)) for name in node.outputs if name)
            lines += ["", comment(f"{' + '.join((node.name, *node.fused))}: {type(node.op).__name__} -> {results}")]
            lines += block("", [*map(using.__getitem__, dtypes), *body]) if dtypes and len(reals) > 1 else body
        return lines

    def _place(self) -> tuple[list[str], Dim]:
        """Buffers whose sizes are multiples of one polynomial share an arena, which that polynomial scales.

        Element types stay apart too, as the compiler assumes that they do not overlap.
        """
        groups: dict[tuple[Dim, str], list[Booking]] = defaultdict(list)
        for pointer, buffer in self._buffers.items():
            nbytes = product(buffer.tensor.shape) * np.dtype(buffer.tensor.dtype).itemsize
            factor = math.gcd(*(n for _, n in nbytes.terms)) if isinstance(nbytes, Size) else nbytes
            booking = Booking(pointer, factor, buffer.first, buffer.last, "scratchpad")
            groups[nbytes // factor if factor else 1, buffer.tensor.dtype].append(booking)
        offsets: dict[str, Dim] = {}
        total: Dim = 0
        for (unit, _), bookings in groups.items():
            arena = Arena(bookings)
            offsets.update((booking.name, total + unit * offset) for booking, offset in arena.offsets.items())
            total = total + unit * arena.nbytes
        places = {pointer: self.size(offset, bare=True) for pointer, offset in offsets.items()}
        return [
            f"auto* const {pointer} = scratch.at<{ctype(buffer.tensor.dtype)}>({places[pointer]});"
            for pointer, buffer in self._buffers.items()
        ], total
