"""What a caller passes to a Session, and the graph that serves such calls."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ...errors import OptionError, UnsupportedError, nearest, whole
from ...graph import EVENTS, Graph, Size, Tensor, ops
from ...graph.batching import with_open_events
from ...graph.guards import guarded
from ...graph.settling import folded, measures
from ...schedule import optimized
from .text import Names, ctype


def open_sizes(tensors: Iterable[Tensor]) -> list[Size]:
    """The named sizes in these types: the event count first, the others as they appear."""
    names = (
        name for tensor in tensors for size in tensor.shape if isinstance(size, Size) for name in sorted(size.names)
    )
    return sorted(map(Size.named, dict.fromkeys(names)), key=lambda size: size != EVENTS)


def with_sizes(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    """The graph with the sizes that the user has fixed. An ONNX model that waits for its shapes is built now."""
    known = [str(size) for size in open_sizes(graph.types[name] for name in graph.inputs)]
    if not isinstance(sizes, Mapping):
        raise OptionError(f"sizes must be a dict with keys from {known}, not {sizes!r}")
    for name in sizes:
        if name not in known:
            raise OptionError(f"sizes: the model has no open size {name!r}{nearest(name, known)}; it has {known}")
    sizes = {name: whole(f"the size {name}", size) for name, size in sizes.items()}
    graph = with_open_events(graph.frozen())
    if deferred := next((node.op for node in graph.nodes if isinstance(node.op, ops.Deferred)), None):
        from ..onnx import Specializer

        try:
            graph = Specializer(graph).graph({}, sizes)
        except UnsupportedError as error:
            left = [name for name in known if name not in sizes]
            remedy = f"; fix some of the open sizes {left} with sizes=" if left and not deferred.deciding else ""
            raise UnsupportedError(f"C++ needs the model's steps in advance, but {error}{remedy}") from None
    return graph.bound(sizes)


def prepared(graph: Graph) -> Graph:
    """The graph as the fast back ends get it, except that the checks of indices and lengths are steps of it."""
    return optimized(guarded(replace(folded(graph), inputs=list(graph.inputs))), training=False)


def _eventwise(graph: Graph) -> bool:
    """As `Graph.eventwise`, but for nodes that have nothing to do with events, which each pass may simply repeat."""
    other = graph.bound({"events": Size.named("")})
    nodes = [
        node
        for node, changed in zip(graph.nodes, other.nodes, strict=True)
        if node != changed
        or isinstance(node.op, ops.Random)
        or graph.typed(node.inputs + node.outputs) != other.typed(node.inputs + node.outputs)
    ]
    return replace(graph, nodes=nodes).eventwise


class Interface:
    """`given` are the open sizes of the inputs. `measured` are those that the inputs' values settle, with their graphs.

    The caller must know those in `announced` too, because they shape an output.
    """

    def __init__(self, graph: Graph, names: Names) -> None:
        self.names, self.graph = names, prepared(graph)
        self.inputs = [(name, names.fresh("in", name), graph.types[name]) for name in graph.inputs]
        self.outputs = [(name, names.fresh("out", name), graph.types[name]) for name in graph.outputs]
        self.given = open_sizes(tensor for _, _, tensor in self.inputs)
        self.measured = {Size.named(name): prepared(part) for name, part in measures(graph)}
        shaping = open_sizes(tensor for _, _, tensor in self.outputs)
        self.announced = [size for size in self.measured if size in shaping]
        self.eventwise = not self.measured and _eventwise(self.graph)

    @property
    def batch(self) -> int | None:
        """The fixed size of the first axis, if all inputs and outputs share it."""
        leading = {tensor.shape[:1] for _, _, tensor in self.inputs + self.outputs}
        (size,) = leading.pop() or (0,) if len(leading) == 1 else (0,)
        return size if isinstance(size, int) and size else None

    def pointers(self, graph: Graph, outputs: Iterable[str]) -> dict[str, str]:
        """The identifiers of a graph's inputs and outputs, by name."""
        return {name: pointer for name, pointer, _ in self.inputs} | dict(zip(graph.outputs, outputs, strict=True))

    def parameters(self, sizes: Iterable[Size], size_type: str, *, outputs: bool = True) -> list[str]:
        return [
            *(f"const {ctype(tensor.dtype)}* {pointer}" for _, pointer, tensor in self.inputs),
            *(f"{size_type} {self.names.size(size)}" for size in sizes),
            *(f"{ctype(tensor.dtype)}* {pointer}" for _, pointer, tensor in self.outputs if outputs),
        ]
