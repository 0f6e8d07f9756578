"""Finds where a diverged network first goes wrong."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..graph import Graph, ops
from ..records import Array


def first_non_finite(graph: Graph, weights: Mapping[str, Array], batch: Sequence[Array] | None) -> str:
    """The first node that has a weight, or gives a value on this batch, that is NaN or infinite; else the last layer.

    `graph` ends in the loss.
    """
    if batch is None:
        broken = {name for name, values in weights.items() if not np.isfinite(values).all()}
        return next((node for node in graph.nodes if broken.intersection(node.inputs)), graph.nodes[-2]).name
    values = {**graph.arrays, **weights, **dict(zip(graph.inputs, batch, strict=True))}
    with np.errstate(all="ignore"):
        for node in graph.nodes[:-1]:
            results = node.op.forward(ops.Call(), *(name and values[name] for name in node.inputs))
            results = results if isinstance(results, tuple) else (results,)
            values.update(
                (name, result)
                for name, result in zip(node.outputs, results, strict=True)
                if name and result is not None
            )
            own = [name for name in node.inputs if name in weights] + list(node.outputs)
            if not all(np.isfinite(values[name]).all() for name in own if name):
                return node.name
    return graph.nodes[-2].name
