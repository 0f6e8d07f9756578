"""Collects a graph's nodes, and computes at once whatever depends only on constants and on shapes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...errors import FormatError, ShapeError
from ...graph import Dim, Graph, Node, Size, Tensor, ops
from ...graph.settling import ancestors, copy_in_strips, evaluate, is_open
from ...graph.sizes import known, quotient, sign
from ...records import Array
from . import limits
from .views import View

_MOVES = (ops.Reshape, ops.Transpose, ops.Concat, ops.Slice, ops.Expand)
_SMALL_BYTES = 1 << 16
_SMALL_WORK = 1 << 26
_MOST_SYMBOLS = 64
_MOST_COPIES = 16


class NotYetKnown(Exception):
    """The graph depends on a call: on its shapes, and on the values of `inputs`. Or two sizes are the `same`."""

    def __init__(self, reason: str, inputs: Iterable[str] = (), same: tuple[Size, Dim] | None = None) -> None:
        super().__init__(reason)
        self.inputs, self.same = frozenset(inputs), same


class Folder:
    """`label` names the nodes that are being added. Shapes as data are arrays of objects, which may be open sizes."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.label = "constant"
        self.zeros: set[str] = set()
        self.size_names: dict[str, str] = {}
        self._measured: set[str] = set()
        self._symbolic: dict[str, Array] = {}
        self._made: dict[object, tuple[str, ...]] = {}
        self._producers: dict[str, Node] = {}
        self._budget = limits.FOLDED_BYTES

    def stored(self, name: str, values: Array) -> str:
        """Add a constant that the file holds."""
        self._budget += limits.FOLDED_PER_STORED_BYTE * values.nbytes
        return self._array(name, values)

    def constant(self, values: Array, dtype: str) -> str:
        """Add a constant, or an array of sizes."""
        if values.dtype == object and any(isinstance(size, Size) for size in values.flat):
            name = self.graph.fresh(f"{self.label}.sizes")
            self.graph.types[name], self._symbolic[name] = Tensor(values.shape, dtype), values
            return name
        return self._array(self.label, values.astype(dtype, copy=False))

    def data(self, name: str) -> Array | None:
        """A constant or an array of sizes; None for what a call computes."""
        return self._symbolic.get(name, self.graph.arrays.get(name))

    def needed(self, name: str, what: str) -> Array:
        """Data without which the graph cannot be built."""
        if (data := self.data(name)) is None:
            raise self.not_yet_known(name, f"{what} is computed in a call")
        return data

    def not_yet_known(self, name: str, reason: str) -> NotYetKnown:
        return NotYetKnown(reason, ancestors(self.graph.nodes, [name]).intersection(self.graph.inputs))

    def measured(self, value: str) -> Size:
        """A new open size for the length of a value, under the name in `size_names` if that is free."""
        shapes = (self.graph.types[name].shape for name in self.graph.inputs)
        taken = {"events", *self._measured, *(str(size) for shape in shapes for size in shape)}
        name = self.size_names.get(value, "count")
        while name in taken:
            name += f"_{len(self._measured) + 1}"
        self._measured.add(name)
        return Size.named(name)

    def spend(self, nbytes: int) -> None:
        self._budget -= nbytes
        if self._budget < 0:
            raise FormatError("the constants that it computes are past the limit for a file of its size")

    def emit(self, op: ops.Op, *inputs: str | None) -> tuple[str, ...]:
        key = op, inputs
        if (outputs := self._made.get(key)) is None or isinstance(op, ops.Random):
            types = self._infer(op, inputs)
            outputs = self._made[key] = self._folded(op, inputs, types) or self._added(op, inputs, types)
            moved = inputs[:1] if isinstance(op, ops.Gather) else inputs
            if isinstance(op, (*_MOVES, ops.Gather)) and self.zeros.issuperset(moved):
                self.zeros.update(outputs)
        return outputs

    def rearranged(self, x: View, places: tuple[int, ...] = (0,)) -> str:
        """A view of a constant, in one copy. Its last axis has equal blocks, which are taken from these `places`."""
        key = x, places
        if key not in self._made:
            self.spend(self.graph.arrays[x.name].nbytes)
            stored = sorted(factor for factor in x.factors if factor.size != 1)
            values = self.graph.arrays[x.name].reshape([known(factor.size) for factor in stored])
            values = values.transpose([stored.index(factor) for factor in x.factors if factor.size != 1])
            result = np.empty(tuple(map(known, x.shape)), x.dtype)
            if len(places) == 1:
                copy_in_strips(values, result.reshape(values.shape))
            else:
                values, size = values.reshape(result.shape), result.shape[-1] // len(places)
                for block, place in enumerate(places):
                    copy_in_strips(values[..., place * size :][..., :size], result[..., block * size :][..., :size])
            self._made[key] = (self._array(self.label, result),)
        return self._made[key][0]

    def origin(self, name: str | None) -> Node | None:
        """The node that computes a value's elements, behind a few reshapes and other copies."""
        for _ in range(_MOST_COPIES):
            node = self._producers.get(name or "")
            if not node or len(node.inputs) != 1 or node.op not in _copies(self.graph.types[node.output]):
                return node
            name = node.inputs[0]
        return None

    def real(self, name: str) -> str:
        """A value that nodes can read: open sizes become ops."""
        if name not in self._symbolic:
            return name
        tensor = self.graph.types[name]
        parts = (self.emit(ops.Range(1, size))[0] for size in self._symbolic[name].flat)
        joined = self.emit(ops.Reshape(tensor.shape), *self.emit(ops.Concat(0), *parts))
        return self.emit(ops.Cast(tensor.dtype), *joined)[0]

    def _array(self, name: str, values: Array) -> str:
        name = self.graph.array(name, values)
        if not ((values.size and values.item(0)) or values.any()):
            self.zeros.add(name)
        return name

    def _infer(self, op: ops.Op, inputs: Sequence[str | None]) -> tuple[Tensor, ...]:
        given = self.graph.typed(inputs)
        try:
            result = op.infer(*given)
        except ShapeError as error:
            if is_open(given) or is_open(op):
                raise NotYetKnown(str(error), same=_clashing(op, given)) from None
            raise
        types = result if isinstance(result, tuple) else (result,)
        for tensor in types:
            limits.check_tensor(tensor)
        return types

    def _added(self, op: ops.Op, inputs: Sequence[str | None], types: Sequence[Tensor]) -> tuple[str, ...]:
        if len(self.graph.nodes) > 16 * limits.NODES:
            raise FormatError(f"it expands to more than the limit of {16 * limits.NODES} ops")
        outputs = self.graph.add_typed(self.label, op, tuple([name and self.real(name) for name in inputs]), types)
        self._producers[outputs[0]] = self.graph.nodes[-1]
        return outputs

    def _folded(self, op: ops.Op, inputs: Sequence[str | None], types: Sequence[Tensor]) -> tuple[str, ...]:
        """The op's results as constants, unless they are much larger than its inputs or take long."""
        if any(self.data(name) is None for name in inputs if name) or isinstance(op, ops.Random) or is_open(op):
            return ()
        data = [None if name is None else self.data(name) for name in inputs]
        size = sum(tensor.nbytes(1) for tensor in types)
        given = sum(array.nbytes for array in data if array is not None)
        work = op.work(self.graph.typed(inputs), types, 1)
        if size > max(_SMALL_BYTES, 4 * given) or work > max(_SMALL_WORK, 16 * given):
            return ()
        if self._symbolic.keys() & inputs:
            result = _with_sizes(op, data) if types[0].count(1) <= _MOST_SYMBOLS else None
            return () if result is None else (self.constant(result, types[0].dtype),)
        self.spend(size + work // 16)
        results = evaluate(op, data, types)
        return tuple(self.constant(result, tensor.dtype) for result, tensor in zip(results, types, strict=True))


def _copies(tensor: Tensor) -> tuple[ops.Op, ...]:
    return ops.Reshape(tensor.shape), ops.Concat(0), *([ops.Cast("int64")] if tensor.dtype == "int64" else [])


def _clashing(op: ops.Op, given: Sequence[Tensor | None]) -> tuple[Size, Size] | None:
    """Two named sizes that the op needs to be equal."""
    shapes = [tensor.shape for tensor in given if tensor]
    if isinstance(op, ops.Recurrent):
        shapes = [tensor.shape[:1] for tensor in given[:4] if tensor]
    elif not isinstance(op, ops.Binary | ops.Compare | ops.Where | ops.Concat):
        return None
    for axis, sizes in enumerate(zip(*shapes, strict=False)):
        named = [size for size in dict.fromkeys(sizes) if isinstance(size, Size) and {str(size)} == size.names]
        if len(named) > 1 and op != ops.Concat(axis):
            return named[0], named[1]
    return None


def _with_sizes(op: ops.Op, data: Sequence[Any]) -> Array | None:
    """The op's result for operands that hold open sizes, if it is the same polynomial whatever they are."""
    call = ops.Call()
    result: Any = None
    if isinstance(op, _MOVES) or op in (ops.Cast("int64"), ops.Cast("int32")):
        objects = [array.astype(object) for array in data]
        result = objects[0] if isinstance(op, ops.Cast) else op.forward(call, *objects)
    elif isinstance(op, ops.Gather | ops.Where) and data[isinstance(op, ops.Gather)].dtype != object:
        result = op.forward(call, *data)
    elif isinstance(op, ops.Reduce) and op.kind in ("sum", "prod") and data[0].size <= limits.AXES:
        result = op.forward(call, data[0])
    elif isinstance(op, ops.Binary | ops.Compare):
        combine = np.frompyfunc(lambda a, b: _combined(op.kind, a, b), 2, 1)
        result = combine(*(array.astype(object) for array in data))
    result = np.asarray(result, object)
    return result if all(map(_simple, result.flat)) else None


def _simple(size: Dim | None) -> bool:
    if isinstance(size, Size):
        return sum(len(names) for names, _ in size.terms) <= _MOST_SYMBOLS
    return size is not None


def _combined(kind: str, a: Dim, b: Dim) -> Dim | None:
    """None where the result depends on the values of the sizes."""
    if kind in ("add", "sub", "mul"):
        return a * b if kind == "mul" else a + b if kind == "add" else a - b
    if kind == "div":
        return quotient(a, b)
    below, above = sign(a - b) == -1, sign(a - b) == 1
    at_most, at_least = sign(a - b - 1) == -1, sign(a - b + 1) == 1
    if kind in ("max", "min") and (at_most or at_least):
        return a if at_least == (kind == "max") else b
    holds, fails = {
        "equal": (a == b, below or above),
        "less": (below, at_least),
        "less_equal": (at_most, above),
    }.get(kind, (False, False))
    return holds if holds or fails else None
