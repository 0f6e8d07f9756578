"""A model as a list of ops over named values."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..errors import ShapeError
from ..records import Array, Record
from .ops.base import Op
from .sizes import EVENTS, Dim, Shape, Size, bind, has_events
from .tensor import Tensor

Role = Literal["weight", "bias", "statistic"]
"""What training does to an array: updates and regularises it, only updates it, or lets its op keep it up to date."""


@dataclass(frozen=True)
class Node(Record):
    """One use of an op. An absent optional input, or an output that nobody reads, is None."""

    name: str
    op: Op
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]
    fused: tuple[str, ...] = ()

    @property
    def output(self) -> str:
        """The output of an op that has only one."""
        assert self.outputs[0] is not None
        return self.outputs[0]

    def renamed(self, names: Mapping[Any, str | None]) -> "Node":
        """The node with other values in place of those inputs that `names` has."""
        if names.keys().isdisjoint(self.inputs):
            return self
        return dataclasses.replace(self, inputs=tuple(names.get(name, name) for name in self.inputs))


@dataclass
class Graph:
    """Nodes in running order. `arrays` holds the constants, and the starting values of the arrays in `roles`."""

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    types: dict[str, Tensor] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    roles: dict[str, Role] = field(default_factory=dict)
    _suffixes: dict[str, int] = field(default_factory=dict, repr=False, compare=False)

    def fresh(self, name: str) -> str:
        """Return `name`, with a suffix if a value has it already."""
        unique = name
        while unique in self.types:
            self._suffixes[name] = self._suffixes.get(name, 1) + 1
            unique = f"{name}#{self._suffixes[name]}"
        return unique

    def input(self, name: str, shape: Shape, dtype: str = "float32") -> str:
        self._declare(name, Tensor(tuple(shape), dtype))
        self.inputs.append(name)
        return name

    def array(self, name: str, values: Array, role: Role | None = None) -> str:
        """Add a constant, or with a `role` a parameter. Nobody may write to `values` afterwards."""
        name = self.fresh(name)
        self.types[name] = Tensor.of(values)
        self.arrays[name] = values if values.flags.c_contiguous else values.copy()
        if role:
            self.roles[name] = role
        return name

    def add(self, name: str, op: Op, *inputs: str | None) -> str:
        """Append an op and return its first output."""
        return self.add_all(name, op, *inputs)[0]

    def add_all(self, name: str, op: Op, *inputs: str | None) -> tuple[str, ...]:
        """Append an op and return all its outputs."""
        return self.add_typed(name, op, inputs, self._infer(name, op, inputs))

    def add_typed(self, name: str, op: Op, inputs: tuple[str | None, ...], types: Iterable[Tensor]) -> tuple[str, ...]:
        """Append an op whose shape rule has given these `types` already."""
        outputs: tuple[str, ...] = ()
        for tensor in types:
            outputs += (self.fresh(f"{name}:{len(outputs)}" if outputs else name),)
            self.types[outputs[-1]] = tensor
        self.nodes.append(Node(name, op, inputs, outputs))
        return outputs

    def append(self, node: Node) -> None:
        """Append a node whose outputs are named already."""
        for name, tensor in zip(node.outputs, self._infer(node.name, node.op, node.inputs), strict=True):
            if name is not None:
                self._declare(name, tensor)
        self.nodes.append(node)

    def adopt(self, node: Node, source: "Graph") -> None:
        """Append a node whose outputs keep the types that they have in `source`."""
        for name in filter(None, node.outputs):
            self.types[name] = source.types[name]
        self.nodes.append(node)

    def typed(self, names: Iterable[str | None]) -> tuple[Tensor | None, ...]:
        return tuple([None if name is None else self.types[name] for name in names])

    def constant(self, name: str | None) -> Array | None:
        """The data of a value that never changes, else None."""
        return None if name is None or name in self.roles else self.arrays.get(name)

    def holds(self, *kinds: type[Op]) -> bool:
        return any(isinstance(node.op, kinds) for node in self.nodes)

    def readers(self) -> dict[str, list[Node | None]]:
        """For each value the nodes that read it, with None for each time that it is an output of the graph."""
        found: dict[str, list[Node | None]] = {name: [] for name in self.types}
        for node in self.nodes:
            for name in filter(None, node.inputs):
                found[name].append(node)
        for name in self.outputs:
            found[name].append(None)
        return found

    def blank(self, sizes: Mapping[str, Dim] | None = None) -> "Graph":
        """A copy without nodes, for a rewrite to fill."""
        types = {name: self.types[name] for name in (*self.arrays, *self.inputs)}
        if sizes:
            types |= {name: _bound(types[name], sizes) for name in self.inputs}
        return Graph(list(self.inputs), list(self.outputs), [], types, dict(self.arrays), dict(self.roles))

    def bound(self, sizes: Mapping[str, Dim]) -> "Graph":
        """A copy with values in place of open sizes."""
        if not sizes:
            return self.copy()
        graph = self.blank(sizes)
        for node in self.nodes:
            graph.append(dataclasses.replace(node, op=_bound(node.op, sizes)))
        return graph

    def copy(self) -> "Graph":
        """A graph that can be changed without changing this one."""
        parts: Any = self.inputs, self.outputs, self.nodes, self.types, self.arrays, self.roles, self._suffixes
        return Graph(*[part.copy() for part in parts])

    def frozen(self) -> "Graph":
        """A copy in which the parameters are constants."""
        return dataclasses.replace(self.copy(), roles={})

    @property
    def eventwise(self) -> bool:
        """Whether each event is computed alone at inference, so that a call can be cut into chunks of events."""
        inputs = [name for name in self.inputs if has_events(self.types[name].shape)]
        computed = [name for node in self.nodes for name in node.outputs if name is not None]
        shapes = [self.types[name].shape for name in inputs + computed + self.outputs]
        return (
            bool(inputs)
            and all(shape[:1] == (EVENTS,) and not has_events(shape[1:]) for shape in shapes)
            and not any(node.op.mixes_events for node in self.nodes)
        )

    def work(self, events: int = 1) -> int:
        """An estimate of the multiply-adds in one forward pass. Sizes other than the event count must be bound."""
        return sum(node.op.work(self.typed(node.inputs), self.typed(node.outputs), events) for node in self.nodes)

    def _declare(self, name: str, tensor: Tensor) -> None:
        if name in self.types:
            raise ShapeError(f"two values are named {name!r}")
        self.types[name] = tensor

    def _infer(self, name: str, op: Op, inputs: Iterable[str | None]) -> tuple[Tensor, ...]:
        try:
            result = op.infer(*_complete(op, self.typed(inputs)))
        except ShapeError as error:
            raise ShapeError(f"{name}: {error}") from None
        return result if isinstance(result, tuple) else (result,)


def _complete(op: Op, inputs: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    """An input may be absent only if the op's shape rule is annotated to take None for it."""
    for position, tensor in enumerate(inputs):
        if tensor is None and (name := _required(type(op).infer, position)):
            raise ShapeError(f"{name} is missing")
    return inputs


@functools.lru_cache(maxsize=1024)
def _required(infer: Callable[..., Any], position: int) -> str | None:
    parameters = list(inspect.signature(infer).parameters.values())
    parameter = parameters[min(position + 1, len(parameters) - 1)]
    return parameter.name if parameter.annotation is Tensor else None


def _bound(value: Any, sizes: Mapping[str, Dim]) -> Any:
    """Bind every open size inside a shape or an op."""
    if isinstance(value, Size):
        return bind(value, sizes)
    if isinstance(value, tuple):
        return tuple(_bound(item, sizes) for item in value)
    if isinstance(value, Record):
        fields = {f.name: _bound(getattr(value, f.name), sizes) for f in dataclasses.fields(value)}
        return dataclasses.replace(value, **fields)
    return value
