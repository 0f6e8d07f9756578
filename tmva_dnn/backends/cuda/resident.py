"""Trains a small dense network in one kernel that takes many steps a launch."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ...graph import ops
from ...schedule import Schedule
from ..base import Objective
from . import commands
from .arrays import DeviceArray
from .commands import Bases, Launch, Ref, Shape, absolute
from .kernels import chain
from .kernels.base import Family

if TYPE_CHECKING:
    from .backend import CudaBackend

_THREADS = 32 * chain.EVENTS
_CLUSTER = 8
_SINGULAR = ("reciprocal", "sqrt", "log")


def _layers(schedule: Schedule) -> tuple[list[chain.Layer], list[tuple[str | None, ...]]] | None:
    """The layers and the names of their weights and biases, if the graph is one chain from x to the loss."""
    graph = schedule.graph
    *body, loss = (step.node for step in schedule.steps[: schedule.forward_count])
    layers: list[chain.Layer] = []
    arrays, value = [], graph.inputs[0]
    for node in body:
        op, x = node.op, str(node.inputs[0])
        last = layers[-1] if layers else None
        if schedule.root(x) != value or graph.types[x].rank != 2:
            return None
        if isinstance(op, ops.Dense) and all(name in graph.roles for name in node.inputs[1:] if name):
            inputs, outputs = graph.types[str(node.inputs[1])].sized(1)
            layers.append(chain.Layer(inputs, outputs, op.activation))
            arrays.append((*node.inputs, None)[1:3])
        elif last and not last.dropout and isinstance(op, ops.Dropout):
            layers[-1] = last._replace(dropout=op)
        elif last and not last.dropout and isinstance(op, ops.Activation) and last.function == ops.IDENTITY:
            layers[-1] = last._replace(function=op)
        else:
            return None
        value = node.output
    names = [name for pair in arrays for name in pair if name]
    whole = list(loss.inputs) == [value, *graph.inputs[1:]] and len(set(names)) == len(names)
    return (layers, arrays) if layers and whole else None


class ResidentTraining:
    name = "resident network"

    @staticmethod
    def declines(schedule: Schedule, objective: Objective, backend: "CudaBackend") -> str | None:
        if backend.prefers_libraries:
            return "cudnn prefers cuBLAS"
        found = _layers(schedule)
        if not found or any(layer.function.kind in _SINGULAR for layer in found[0]):
            return "the network is not one chain of Dense layers with their activations and dropout"
        if objective.update.clip_norm:
            return "clip_norm needs the whole gradient before the update"
        if objective.batch > chain.EVENTS * backend.device.processors:
            return f"a batch has more than {chain.EVENTS} events for each processor"
        if not backend.device.cooperative:
            return "the device has no cooperative launches"
        if not chain.fits(found[0], Family(backend, schedule.types[schedule.graph.outputs[0]].dtype), training=True):
            return "the weights do not fit in one processor's shared memory"
        return None

    def __init__(
        self,
        schedule: Schedule,
        objective: Objective,
        family: Family,
        places: Mapping[str, Ref],
    ) -> None:
        found, self.family, self.device = _layers(schedule), family, family.backend.device
        assert found
        layers, arrays = found
        tiles, quads = (
            -(-objective.batch // chain.EVENTS),
            sum((layer.inputs + 1) * -(-layer.outputs // 4) for layer in layers),
        )
        blocks = max(tiles, min(_CLUSTER, self.device.processors))
        clustered = blocks <= _CLUSTER and self.device.capability >= (9, 0)
        shared_bytes = chain.shared_bytes(layers, family, training=True)
        self.shape = Shape((blocks,), _THREADS, shared_bytes, "cluster" if clustered else "grid")
        self.exchange = DeviceArray(self.device, (1 + tiles, quads, 4), family.dtype).fill()
        self._latest: tuple[int, Launch] | None = None
        self.settings = chain.settings(layers, family) | {
            "BLOCKS": blocks,
            "CLUSTERED": clustered,
            "LOSS": objective.graph.nodes[-1].op.kind.upper(),  # type: ignore[attr-defined]
            "RULE": objective.update.rule.upper(),
        }
        self.arguments = dataclasses.asdict(objective.update) | {
            "rule": 0,
            "batch": objective.batch,
            "exchange": absolute(self.exchange),
            "weights": [places[str(weight)] for weight, _ in arrays],
            "biases": [places[bias] if bias else None for _, bias in arrays],
        }

    def run(self, rows: int, refs: Mapping[str, Ref], bases: Bases) -> None:
        """Queue the steps for the rows in the control block."""
        if self._latest is None or self._latest[0] != rows:
            names = "samples", "order", "paces", "totals", "arrivals", "flat", "first", "second"
            arguments = self.arguments | {name: refs[name] for name in names} | {"state": refs["states"], "rows": rows}
            self._latest = (
                rows,
                self.family.launch("chain_training", "train_chain", self.shape, self.settings, **arguments),
            )
        commands.run(self.device, self._latest[1:], bases)
