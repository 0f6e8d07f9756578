"""An ONNX graph that is being written, and the table of how each op is written."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from onnx import helper

from ...graph import Dim, Graph, Shape, Size, Tensor, ops
from ...records import Array
from .files import CODES

OPSET = 20

Export = Callable[..., Any]
"""Takes the draft, the op and its inputs as `Value`s or None. Returns the name of the result, or a list of names."""

EXPORTS: dict[type[ops.Op], Export] = {}

_T = TypeVar("_T", bound=Export)
_FOLDS: dict[str, Callable[..., Any]] = {
    "Gather": np.take,
    "Mul": np.multiply,
    "Reshape": np.reshape,
    "Transpose": lambda x, perm: x.transpose(perm),
}


def exports(*kinds: type[ops.Op]) -> Callable[[_T], _T]:
    def register(export: _T) -> _T:
        EXPORTS.update(dict.fromkeys(kinds, export))
        return export

    return register


class Value(NamedTuple):
    """An input of an op: its name in the file, and its type."""

    name: str
    tensor: Tensor

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def dtype(self) -> str:
        return self.tensor.dtype


Operand = Value | str | Array | None


class Draft:
    """`label` names the nodes that are being added. `open_sizes` holds the vectors [size] made so far, by name."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: dict[str, Array] = {}
        self.open_sizes: dict[str, str] = {}
        self.label = "constant"
        self._inputs = {name: graph.types[name] for name in graph.inputs}
        self._taken = {*graph.inputs, *graph.outputs}
        self._count = 0

    def constant(self, values: Array) -> str:
        name = self._fresh(self.label)
        self.arrays[name] = values
        return name

    def add(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        """Add a node with one output. Weights that are only rearranged are stored in their new form instead."""
        data = [x if isinstance(x, np.ndarray) else self.arrays.get(self._name(x)) for x in inputs]
        if kind in _FOLDS and all(array is not None for array in data):
            return self.constant(np.asarray(_FOLDS[kind](*data, **attributes)))
        return self.add_all(kind, 1, *inputs, **attributes)[0]

    def add_all(self, kind: str, count: int, *inputs: Operand, **attributes: Any) -> list[str]:
        names = list(map(self._name, inputs))
        while names and not names[-1]:
            names.pop()
        outputs = [self._fresh(f"{self.label}_{kind}") for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def in_float32(self, kind: str, dtype: str, *inputs: Operand, **attributes: Any) -> str:
        """An operator that onnxruntime has for float32 only."""
        if dtype == "float32":
            return self.add(kind, *inputs, **attributes)
        narrow = [None if x is None else self.cast(x, "float32") for x in inputs]
        return self.cast(self.add(kind, *narrow, **attributes), dtype)

    def cast(self, x: Operand, dtype: str) -> str:
        return self.add("Cast", x, to=CODES[dtype])

    def transpose(self, x: Operand, *order: int) -> str:
        return self._name(x) if list(order) == sorted(order) else self.add("Transpose", x, perm=order)

    def unsqueeze(self, x: Operand, *axes: int) -> str:
        return self.add("Unsqueeze", x, integers(*axes))

    def reshape(self, x: Operand, shape: Shape, before: Shape = ()) -> str:
        """The shape is a constant where possible: 0 keeps a size of the shape `before`, and one -1 is worked out."""
        kept = [isinstance(size, Size) and (size,) == before[axis : axis + 1] for axis, size in enumerate(shape)]
        sizes = [size if isinstance(size, int) else 0 if same else -1 for size, same in zip(shape, kept, strict=True)]
        if 0 in shape or (-1 in sizes and sizes.count(-1) + sum(kept) > 1):
            return self.add_all("Reshape", 1, x, self.sizes(shape), allowzero=1)[0]
        return self.add("Reshape", x, integers(*sizes))

    def expand(self, x: Operand, shape: Shape) -> str:
        return self.add("Expand", x, self.sizes(shape))

    def sizes(self, sizes: Sequence[Dim]) -> str:
        """An int64 vector."""
        if all(isinstance(size, int) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        parts = [integers(size) if isinstance(size, int) else self._open_size(size) for size in sizes]
        return self._name(parts[0]) if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def scalar(self, size: Dim) -> str:
        return self.add("Reshape", self.sizes([size]), integers())

    def numbers(self, count: Dim, start: Dim = 0) -> str:
        """The int64 numbers from `start` on."""
        return self.add("Range", self.scalar(start), self.scalar(start + count), self.scalar(1))

    def _open_size(self, size: Size) -> str:
        total = ""
        for names, factor in size.terms:
            term, *others = [
                *map(self._named_size, names),
                *([self.sizes([factor])] if factor != 1 or not names else []),
            ]
            for other in others:
                term = self.add("Mul", term, other)
            total = self.add("Add", total, term) if total else term
        return total

    def _named_size(self, name: str) -> str:
        if name not in self.open_sizes:
            size = Size.named(name)
            source, axis = next((x, t.shape.index(size)) for x, t in self._inputs.items() if size in t.shape)
            self.open_sizes[name] = self.add("Shape", source, start=axis, end=axis + 1)
        return self.open_sizes[name]

    def _name(self, x: Operand) -> str:
        return self.constant(x) if isinstance(x, np.ndarray) else x.name if isinstance(x, Value) else x or ""

    def _fresh(self, label: str) -> str:
        """Names are C identifiers, as the specification asks."""
        while True:
            self._count += 1
            name = re.sub(r"\W|^(?=\d)", "_", f"{label}_{self._count}", flags=re.ASCII)
            if name not in self._taken:
                return name


def integers(*values: int) -> Array:
    return np.array(values, np.int64)
