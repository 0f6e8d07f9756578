"""Trains a small dense network in one kernel that takes many steps a launch."""

import dataclasses
from collections.abc import Mapping

from ...graph import ops
from ...schedule import Schedule
from ...schedule.memory import round_up
from ..base import Objective
from . import commands
from .arrays import DeviceArray
from .commands import THREADS, Bases, Launch, Ref, Shape, absolute
from .kernels import chain
from .kernels.base import Family
from .kernels.pointwise import Thinned

_MOST_EVENTS, _MOST_ROUNDS = 4, 8
"""What a block takes at once, and how often in a step. Beyond that a replayed graph is faster."""
_HELD_BYTES = 768
"""The weights that a thread keeps in its registers."""
_TILE = 16
_SINGULAR = ("reciprocal", "sqrt", "log")
_Names = list[tuple[str | None, ...]]


def _layers(schedule: Schedule) -> tuple[list[chain.Layer], _Names] | None:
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
        elif last and not last.dropout and isinstance(op, Thinned) and last.function == ops.IDENTITY:
            layers[-1] = last._replace(function=op.function, dropout=op.dropout)
        else:
            return None
        value = node.output
    names = [name for pair in arrays for name in pair if name]
    whole = list(loss.inputs) == [value, *graph.inputs[1:]] and len(set(names)) == len(names)
    return (layers, arrays) if layers and whole else None


class Layout:
    """The patches, records and tiles of chain_passes.cuh and chain_training.cu.

    A layer's patches start with the first thread if they would otherwise take one more turn.
    """

    def __init__(self, layers: list[chain.Layer], arrays: _Names, batch: int, family: Family) -> None:
        self.layers, self.arrays = layers, arrays
        self.quads = [(-(-layer.inputs // 4), -(-layer.outputs // 4)) for layer in layers]
        self.first_patches, end = [], 0
        for down, across in self.quads:
            straddles = end % THREADS + down * across > round_up(down * across, THREADS)
            self.first_patches.append(round_up(end, THREADS) if straddles else end)
            end = self.first_patches[-1] + down * across
        self.held, self.biases = 16 * -(-end // THREADS), 4 * sum(across for _, across in self.quads)
        self.record = round_up(layers[0].inputs + 1, 8) + round_up(layers[-1].outputs + 1, 8)
        self.record += sum(round_up(layer.outputs, 8) + round_up(layer.outputs + 1, 8) for layer in layers)
        self.tiles = sum((layer.inputs // _TILE + 1) * -(-layer.outputs // _TILE) for layer in layers)
        processors = family.backend.device.processors
        for self.events in range(min(-(-batch // processors), _MOST_EVENTS), 0, -1):
            self.shared_bytes = self._shared_elements() * family.item
            if fits := chain.fits(layers, self.shared_bytes, family):
                break
        self.fits = fits and self.held * family.item <= _HELD_BYTES
        self.blocks = min(max(-(-batch // self.events), self.tiles), processors)

    def _shared_elements(self) -> int:
        passes = self.quads + [quads[::-1] for quads in self.quads[1:]]
        products = max(4 * terms * (self.events * results | 1) for terms, results in passes)
        return self.events * self.record + self.biases + max(products, THREADS * _TILE)


def lay_out(schedule: Schedule, objective: Objective, family: Family) -> Layout | str:
    """How the resident kernel would take the network, or why it declines."""
    if family.backend.prefers_libraries:
        return "cudnn prefers cuBLAS"
    found = _layers(schedule)
    if not found or any(layer.function.kind in _SINGULAR for layer in found[0]):
        return "the network is not one chain of Dense layers with their activations and dropout"
    if objective.update.clip_norm:
        return "clip_norm needs the whole gradient before the update"
    if not family.backend.device.cooperative:
        return "the device has no cooperative launches"
    layout = Layout(*found, objective.batch, family)
    if not layout.fits:
        return "the weights do not fit on one processor"
    if objective.batch > (most := _MOST_ROUNDS * layout.events * layout.blocks):
        return f"a batch has more than {most} events"
    return layout


class ResidentTraining:
    name = "resident network"

    def __init__(self, layout: Layout, objective: Objective, family: Family, places: Mapping[str, Ref]) -> None:
        self.family, self.device = family, family.backend.device
        self.shape = Shape((layout.blocks,), THREADS, layout.shared_bytes, "grid")
        published = round_up(layout.held * THREADS + layout.biases, 64)
        self.exchange = DeviceArray(self.device, (published + objective.batch * layout.record,), family.dtype).fill()
        self._latest: tuple[int, Launch] | None = None
        self.settings = chain.settings(layout.layers, family) | {
            "EVENTS": layout.events,
            "PATCH_LIST": ", ".join(map(str, layout.first_patches)),
            "LOSS": objective.graph.nodes[-1].op.kind.upper(),  # type: ignore[attr-defined]
            "RULE": objective.update.rule.upper(),
        }
        self.arguments = dataclasses.asdict(objective.update) | {
            "rule": 0,
            "batch": objective.batch,
            "tiles": layout.tiles,
            "published": absolute(self.exchange),
            "records": absolute(self.exchange) + published,
            "weights": [places[str(weight)] for weight, _ in layout.arrays],
            "biases": [places[bias] if bias else None for _, bias in layout.arrays],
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
