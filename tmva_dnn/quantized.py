"""The model that `quantize` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .backends.options import Options
from .errors import Error
from .graph import Graph, Node, ops, quantization
from .inputs import lengths_name, padded_inputs
from .model import Model
from .network import Network
from .runner import Runner
from .schedule.fusion import prune, rebuilt


class Quantized(Model):
    """A model whose LSTM and GRU layers run in int8. It takes the same events as its source.

    Its graph has every input for lengths. Those of the inputs in `_optional` may be left out of a call.
    """

    _optional: Sequence[str] = ()
    _usual: Sequence[str] = ()

    @classmethod
    def of(cls, source: Model, x: Any, lengths: Any) -> "Quantized":
        optional = (
            [name for name in source._takes_lengths() if _builds(source, name)] if isinstance(source, Network) else []
        )
        graph = (source.graph(optional) if optional else source.graph()).frozen()
        options = source._placement.options
        architecture = source._placement.requested
        if architecture not in ("auto", "numpy", "cpu"):
            architecture, options = "auto", Options(threads=options.threads)
        self = cls(graph, architecture, **vars(options))
        names = quantization.observed(graph)
        probe = Runner(prune(replace(graph, outputs=names)), self._placement)
        chunks = [probe.run(_complete(source, graph, *events)) for events in _batches(source, x, lengths)]
        values = dict(zip(names, map(np.concatenate, zip(*chunks, strict=True)), strict=True))
        self._graph, self.labels, self._optional = prune(quantization.quantized(graph, values)), source.labels, optional
        self._usual = source._trained_padded if isinstance(source, Network) else ()
        return self

    def graph(self, lengths: Any = None) -> Graph:
        """`lengths` is as for `Network.graph`."""
        if not self._optional:
            return super().graph(lengths)
        return self._variant(padded_inputs(lengths, self._optional, self._usual))

    def _variant(self, padded: Sequence[str]) -> Graph:
        dropped = {lengths_name(name) for name in self._optional if name not in padded}

        def without(node: Node) -> Node:
            if isinstance(node.op, ops.Mask) and node.inputs[1] in dropped:
                return replace(node, op=ops.IDENTITY, inputs=node.inputs[:1])
            return replace(node, inputs=tuple(None if name in dropped else name for name in node.inputs))

        inputs = [name for name in self._graph.inputs if name not in dropped]
        return rebuilt(replace(self._graph, inputs=inputs), map(without, self._graph.nodes))

    def _padded(self, inputs: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(name for name in self._optional if lengths_name(name) in inputs)

    def _stored(self) -> dict[str, Any]:
        return super()._stored() | {"kind": "quantized", "optional": self._optional, "padded": self._usual}

    @classmethod
    def _restored(cls, stored: Mapping[str, Any], architecture: str, **options: Any) -> "Quantized":
        self = cls(stored["graph"], architecture, **options)
        self.labels, self._optional, self._usual = stored["labels"], stored["optional"], stored["padded"]
        self.graph()
        return self


def _builds(network: Network, name: str) -> bool:
    """Whether the layers behind an input cope with lengths."""
    try:
        network.graph([name])
    except Error:
        return False
    return True


def _batches(source: Model, x: Any, lengths: Any) -> list[tuple[Any, Any]]:
    if lengths is not None or not source._is_table(x):
        return [(x, lengths)]
    from .data.matching import for_prediction

    found = [(events.x, events.lengths) for events in for_prediction(x, source.labels, source._event_shapes())]
    return found or [(np.empty(0), None)]


def _complete(source: Model, graph: Graph, x: Any, lengths: Any) -> list[Any]:
    """All inputs of `graph`, with full lengths where none are given."""
    runner, arrays = source._prepare(x, lengths)
    named = dict(zip(runner.graph.inputs, arrays, strict=True))
    for name in source._takes_lengths():
        if lengths_name(name) not in named:
            named[lengths_name(name)] = np.full(np.shape(named[name])[:1], graph.types[name].shape[1])
    return [named[name] for name in graph.inputs]
