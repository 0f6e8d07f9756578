"""Chains of dense layers that are small enough for one kernel, which keeps all their weights in shared memory."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ....graph import FLOATS, Graph, Node, Tensor, ops
from ....schedule.fusion import rebuilt
from ....schedule.memory import round_up
from ..commands import THREADS, Shape
from .base import Commands, Family, GpuKernel, Operands, function_literal

if TYPE_CHECKING:
    from ..backend import CudaBackend

_EVENTS = 16
_MOST_LAYERS = 16
_MOST_WEIGHTS = 1 << 14
"""A larger layer is quicker on our tiles, which cut each weight once for many more events."""
_STATIC_BYTES = 1024


class Layer(NamedTuple):
    inputs: int
    outputs: int
    function: ops.Activation
    dropout: ops.Dropout | None = None
    scaled: bool = False


def _shared_bytes(layers: list[Layer], family: Family) -> int:
    """The sheets of chain.cu."""

    def pitch(columns: int, remainder: int = 4) -> int:
        return round_up(columns - remainder, 16) + remainder

    total = _EVENTS * pitch(round_up(layers[0].inputs, 16))
    for layer in layers:
        total += (round_up(layer.inputs, 8) + 1 + 2 * layer.scaled) * pitch(round_up(layer.outputs, 8), 8)
        total += _EVENTS * pitch(round_up(layer.outputs, 16))
    return total * family.item


def fits(layers: list[Layer], shared_bytes: int, family: Family) -> bool:
    return len(layers) <= _MOST_LAYERS and shared_bytes <= family.backend.device.shared_bytes - _STATIC_BYTES


def settings(layers: list[Layer], family: Family) -> dict[str, Any]:
    described = []
    for inputs, outputs, function, dropout, _ in layers:
        draw = (1 / (1 - dropout.rate), dropout.threshold, dropout.stream % 2**32) if dropout else (1.0, 0, 0)
        described.append("{{{}, {}, {}, {!r}, {}u, {}u}}".format(inputs, outputs, function_literal(function), *draw))
    return {"LAYER_LIST": ", ".join(described), "TENSOR_PRODUCTS": family.tensor_products}


@dataclass(frozen=True)
class DenseChain(ops.Op):
    """Dense layers one after the other. The inputs are x and then each layer's weight, bias, scale and shift.

    If it is `ragged`, the lengths of x's sequences come last, and the results for padding are left undefined.
    """

    functions: tuple[ops.Activation, ...]
    ragged: bool = False

    def infer(self, x: Tensor, *arrays: Tensor | None) -> Tensor:
        return x.shaped(*x.shape[:-1], self.layers((x, *arrays))[-1].outputs)

    def layers(self, inputs: Any) -> list[Layer]:
        arrays = zip(inputs[1::4], inputs[3::4], self.functions, strict=False)
        return [Layer(*weight.shape, function, scaled=bool(scale)) for weight, scale, function in arrays]  # type: ignore[call-arg,misc]


def merged(graph: Graph, backend: "CudaBackend") -> Graph:
    """For inference, replace each run of small dense layers by a DenseChain."""
    readers = graph.readers()

    def as_chain(node: Node | None) -> Node | None:
        if node and type(node.op) is ops.Dense and all(graph.types[str(node.inputs[1])].shape):
            inputs = (*node.inputs, None, None, None)[:5]
            return Node(node.name, DenseChain((node.op.activation,)), inputs, node.outputs, node.fused)
        return node if node and isinstance(node.op, DenseChain) else None

    nodes: dict[str | None, Node] = {}
    for node in graph.nodes:
        source = node.inputs[0] if node.inputs else None
        first, second = as_chain(nodes.get(source)), as_chain(node)
        if first and second and len(readers[str(source)]) == 1 and (dtype := graph.types[str(source)].dtype) in FLOATS:
            op = DenseChain(first.op.functions + second.op.functions)  # type: ignore[attr-defined]
            inputs = first.inputs + second.inputs[1:]
            layers, family = op.layers(graph.typed(inputs)), Family(backend, dtype)
            small = all(layer.inputs * layer.outputs <= _MOST_WEIGHTS for layer in layers)
            if small and fits(layers, _shared_bytes(layers, family), family):
                del nodes[source]
                node = Node(first.name, op, inputs, node.outputs, (*first.fused, node.name, *node.fused))
        nodes[next(filter(None, node.outputs))] = node
    return rebuilt(graph, nodes.values())


class ChainKernel(GpuKernel):
    op = DenseChain
    name = "cuda, resident"

    def forward(self, o: Operands) -> Commands:
        layers = self.problem.op.layers(self.problem.inputs)
        count = 1 + 4 * len(layers)
        rows = self.problem.output.count(o.events) // layers[-1].outputs
        needed = _shared_bytes(layers, self.family)
        resident = min(max(self.device.shared_bytes // (needed + _STATIC_BYTES), 1), 4) * self.device.processors
        shape = Shape((min(-(-rows // _EVENTS), resident),), THREADS, needed)
        arrays = {name: o.x[i:count:4] for i, name in enumerate(("weights", "biases", "scales", "shifts"), 1)}
        padding = {"lengths": o.x[count], "steps": self.shape(o)[1]} if self.problem.op.ragged else {}
        own = settings(layers, self.family) | {
            "SCALED_LAYERS": sum(layer.scaled << i for i, layer in enumerate(layers))
        }
        yield self.family.launch(
            "chain", "chain_forward", shape, own, x=o.x[0], y=o.y[0], events=rows, **arrays, **padding
        )
