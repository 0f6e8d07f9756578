"""Rewrites that remove work or merge neighbouring nodes. None changes its argument; outputs keep their order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..graph import Graph, Node, Window, ops
from ..graph.settling import reduced
from ..records import Array

_Rule = Callable[[Graph, Node, Node], Node | None]
_POINT = Window(1)


def rebuilt(graph: Graph, nodes: Iterable[Node]) -> Graph:
    result = graph.blank()
    for node in nodes:
        result.append(node)
    return result


def prune(graph: Graph, nodes: Sequence[Node] | None = None) -> Graph:
    """Drop the nodes, outputs and constants that nobody reads, and give each output of the graph a node of its own.

    `nodes` are as for `reduced`.
    """
    result = reduced(graph, nodes)
    read = {name for node in result.nodes for name in node.inputs}.union(graph.outputs)
    for index, node in enumerate(result.nodes):
        if node.op.outputs_optional and (unread := set(filter(None, node.outputs)) - read):
            result.nodes[index] = replace(node, outputs=tuple(None if n in unread else n for n in node.outputs))
            for name in unread:
                del result.types[name]
    for position, name in enumerate(graph.outputs):
        if name in graph.inputs or name in result.arrays or name in graph.outputs[:position]:
            result.outputs[position] = result.add(name, ops.Reshape(graph.types[name].shape), name)
    return result


def without_no_ops(graph: Graph, *, training: bool) -> Graph:
    """Skip identities, dropout outside training, and masks in front of ops that never read padding."""
    masks = {(node.output, node.inputs[1]): node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Mask)}
    same: dict[str | None, str | None] = {}
    nodes = []
    for node in graph.nodes:
        if node.inputs[:2] in masks and isinstance(node.op, ops.Recurrent | ops.Int8Recurrent | ops.SequencePool):
            node = replace(node, inputs=(masks[str(node.inputs[0]), node.inputs[1]], *node.inputs[1:]))
        node = node.renamed(same)
        inputs = node.inputs
        if (
            node.op == ops.IDENTITY
            or (isinstance(node.op, ops.Dropout) and not (training and node.op.rate))
            or (isinstance(node.op, ops.Reshape) and node.op.shape == graph.types[str(inputs[0])].shape)
        ):
            same[node.output] = inputs[0]
        else:
            nodes.append(node)
    return prune(replace(graph, nodes=nodes, outputs=[str(same.get(name, name)) for name in graph.outputs]))


def fuse_endings(graph: Graph, *, training: bool) -> Graph:
    """Merge activations, and at inference what only scales and shifts channels, into the Dense or Conv before them."""

    def rule(graph: Graph, first: Node, second: Node) -> Node | None:
        if not isinstance(first.op, ops.Affine) or len(first.inputs) > 3 or getattr(first.op, "pool", None):
            return None
        if not training and (scaling := _scaling(graph, second)):
            return _fold_scaling(graph, first, *scaling)
        fits = isinstance(second.op, ops.Activation) and (second.op.from_output or not training)
        if fits and first.op.activation == ops.IDENTITY:
            return replace(first, op=replace(first.op, activation=second.op))  # type: ignore[arg-type]
        return None

    return merge_pairs(graph, rule)


def fuse_pools(graph: Graph, also: Callable[[ops.Conv, ops.Pool, bool], bool] | None = None) -> Graph:
    """Merge pooling into the convolution that feeds it. In training, a back end must pick what it can undo.

    Unless channels are last, that takes the consent of `also(convolution, pooling, whether the ending has a scale)`.
    """

    def rule(graph: Graph, first: Node, second: Node) -> Node | None:
        conv, pool = first.op, second.op
        if isinstance(conv, ops.Conv) and isinstance(pool, ops.Pool) and not conv.pool and conv.groups == 1:
            fits = (conv.channels_last and pool.channels_last) or (also and also(conv, pool, any(first.inputs[3:])))
            return replace(first, op=replace(conv, pool=pool)) if fits else None
        return None

    return merge_pairs(graph, rule) if graph.holds(ops.Pool) else graph


def merge_pairs(graph: Graph, rule: _Rule) -> Graph:
    """Offer `rule` each node together with the producer of its first input, where it is that value's only reader.

    The node that it returns must give the same types as the later of the two.
    """
    graph = graph.copy()
    readers = graph.readers()
    nodes: dict[str | None, Node] = {}
    for node in graph.nodes:
        source = node.inputs[0] if node.inputs else None
        merged = rule(graph, nodes[source], node) if source in nodes and len(readers[str(source)]) == 1 else None
        if merged:
            del nodes[source]
            node = Node(merged.name, merged.op, merged.inputs, node.outputs, (*merged.fused, node.name, *node.fused))
        nodes[next(filter(None, node.outputs))] = node
    return prune(graph, list(nodes.values()))


def _scaling(graph: Graph, node: Node) -> tuple[int, Array, Array] | None:
    """The axis, scale and shift of a batch norm, or of the diagonal 1 x 1 convolution that TMVA files hold for one."""
    op = node.op
    if isinstance(op, ops.BatchNorm) and len(arrays := _constants(graph, node.inputs[1:])) == 4:
        gamma, beta, mean, variance = arrays
        scale = gamma / np.sqrt(variance + op.epsilon)
        return op.axis, scale, beta - mean * scale
    if not isinstance(op, ops.Conv) or op != ops.Conv((_POINT,) * len(op.windows), 1, op.channels_last):
        return None
    weight = graph.constant(node.inputs[1])
    if weight is None or weight.shape[-2] != weight.shape[-1] or any(node.inputs[3:]):
        return None
    scale = weight.diagonal(0, -2, -1).ravel()
    if np.count_nonzero(weight != 0) > np.count_nonzero(scale) or not (arrays := _constants(graph, node.inputs[1:])):
        return None
    return _channel_axis(graph, node), scale.astype(np.float64), arrays[1] if arrays[1:] else np.zeros(len(scale))


def _fold_scaling(graph: Graph, product: Node, axis: int, scale: Array, shift: Array) -> Node | None:
    """Fold into the weights or, behind an activation, into the product's scale and shift."""
    assert isinstance(product.op, ops.Affine)
    x, weight, bias = (*product.inputs, None)[:3]
    dtype = graph.types[product.output].dtype
    if axis != _channel_axis(graph, product) or not (arrays := _constants(graph, (weight, bias))):
        return None
    if product.op.activation == ops.IDENTITY:
        kept, new = (x,), {"weight": arrays[0] * scale, "bias": shift + (arrays[1] * scale if bias else 0)}
    else:
        kept, new = (x, weight, bias), {"scale": scale, "shift": shift}  # type: ignore[assignment]
    if any(np.abs(values).max(initial=0) > np.finfo(dtype).max for values in new.values()):
        return None
    names = (graph.array(f"{product.name}.{name}", values.astype(dtype)) for name, values in new.items())
    return replace(product, inputs=(*kept, *names))


def _channel_axis(graph: Graph, product: Node) -> int:
    first = isinstance(product.op, ops.Conv) and not product.op.channels_last
    return 1 if first else graph.types[product.output].rank - 1


def _constants(graph: Graph, names: Iterable[str | None]) -> list[Array]:
    """The values that are present, in float64, or none unless all are constant."""
    operands = [graph.constant(name) for name in names if name]
    arrays = [array.astype(np.float64) for array in operands if array is not None]
    return arrays if len(arrays) == len(operands) else []
