"""Convolution: chooses the three algorithms within the scratchpad limit, and books what they need."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ....errors import OptionError
from ....graph import Graph, Node, ops
from ....graph.ops.images import slid
from ....records import Array
from ....schedule import Booking, Memory
from ....schedule.fusion import merge_pairs
from ....schedule.memory import round_up
from ...options import LimitError
from . import conv_amx, conv_tables, conv_tiles
from .base import Command, Fields, Operands, address, extent
from .pool import OnImages, linked, two_axes

ALGORITHMS = ("im2col", "padded", "implicit", "winograd")
_PIXELS_AT_ONCE = 96  # of small images that are read in place, so that strips can run across events
_TINY_PIXELS = 16  # up to which such strips gain more than a padded copy does
_NO_SOURCE = conv_tables.Source([], [], 0, 0, 0, 0, 0)
_POOL_FIELDS = ("mode", "channels", "source_size", "target_size", "tasks", "task_count", "taps", "values")
_NO_POOLING: Fields = {"pool": dict.fromkeys(_POOL_FIELDS, 0), "unpooled": 0, "winners": 0}
_PASSES = ("forward", "backward_data", "backward_filter")


def with_maxima(graph: Graph) -> Graph:
    """For training, merge max pooling into the convolution before it, whose pixels then never leave the cache."""

    def rule(graph: Graph, first: Node, second: Node) -> Node | None:
        conv, pool = first.op, second.op
        if not isinstance(conv, ops.Conv) or not isinstance(pool, ops.Pool) or conv.pool or conv.groups > 1:
            return None
        fits = pool.kind == "max" and conv.channels_last and pool.channels_last and len(conv.windows) <= 2
        return replace(first, op=replace(conv, pool=pool)) if fits else None

    return merge_pairs(graph, rule) if graph.holds(ops.Pool) else graph


class _Pass(NamedTuple):
    """One of the three products. For each group, b is [depth, columns]."""

    algorithm: str
    source: conv_tables.Source
    depth: int
    columns: int
    sliding: conv_amx.Sliding | None


class Conv(OnImages):
    op = ops.Conv

    def book(self, memory: Memory) -> None:
        problem, op = self.problem, self.problem.op
        self.z = slid(problem.input(0), op.windows, problem.input(1).shape[-1], channels_last=True)
        self.windows, self.x_shape = two_axes(op.windows, problem.input(0))
        self.z_shape = two_axes(op.windows, self.z)[1]
        self.constant = problem.constants[1]
        limit, least = self.backend.options.scratchpad_limit, math.inf
        for passes in self._choices():
            self.passes = passes
            if limit is None or (least := min(least, self._trial_bytes())) <= limit:
                break
        else:
            raise LimitError(limit, least)
        self._book(memory)
        self.name = ", ".join(f"{name} {chosen.algorithm}" for name, chosen in self.passes.items())

    def forward(self, o: Operands) -> list[Command]:
        chosen = self.passes["forward"]
        fields = self._gathering(o, "forward", o.inputs[0], o.outputs[0]) | {
            "bias": o.inputs[2],
            "ending": self.ending(o),
        }
        if (weight := self.constant) is not None:
            self._prepack(weight, chosen, fields)
        return [self.native.conv(fields | self._pooling(o, backward=False))]

    def backward(self, o: Operands) -> list[Command]:
        problem, dy, dx = self.problem, o.output_gradients[0], o.input_gradients[0]
        tables = conv_tables.weight_gradient(self.passes["backward_filter"].source, self.z_shape[2])
        fields = {
            "tables": self._describe(o, "backward_filter", tables),
            "events": extent(self.z, 1),
            "at_once": self.at_once,
            "x_size": math.prod(self.x_shape),
            "weight_size": problem.input(1).count(1),
            "function": self.function(problem.op.activation),
            "x": o.inputs[0],
            "y": o.outputs[0],
            "dy": dy,
            "dweight": self.partial(o, 1),
            "dbias": self.partial(o, 2),
            "has_data": bool(dx),
            "data": self._gathering(o, "backward_data" if dx else "forward", dy, dx),
        }
        return [self.native.conv_backward(fields | self._pooling(o, backward=True))]

    def _pooling(self, o: Operands, *, backward: bool) -> Fields:
        native, pool = self.native, self.problem.op.pool
        fields: Fields = {"y_size": math.prod(self.problem.output.sized(1)[1:]), "winners": o.at(self.winners)}
        if not pool:
            return _NO_POOLING | fields
        mode = native.MAXIMUM_BACKWARD if backward else native.MAXIMUM_AND_WINNER if self.winners else native.MAXIMUM
        tables = self.pooling(pool, self.z, mode, backward=backward)
        return fields | {"pool": tables, "unpooled": o.at(self.unpooled[backward])}

    def _prepack(self, weight: Array, chosen: _Pass, fields: Fields) -> None:
        groups, native, tables = self.problem.op.groups, self.native, fields["tables"]
        size = self._packed_size(chosen)

        def pack(target: int) -> None:
            for group in range(groups):
                source, start = address(weight) + group * chosen.columns * self.itemsize, group * size // groups
                native.pack(source, chosen.depth, chosen.columns, self.z_shape[2], target + start * self.itemsize)

        def transform(target: int) -> None:
            direct = np.empty(size, self.dtype)
            pack(address(direct))
            native.pack_tiled(self.tiles.side, chosen.depth // 9, chosen.columns, address(direct), target)

        def cut(target: int) -> None:
            native.cut_constant_taps(tables["sliding"], tables["b"], target)

        fields["weight"] = 0
        if chosen.algorithm == "winograd":
            layout = weight.shape, "winograd", self.tiles.side
            tables["tiling"]["weights"] = self.prepacked(weight, layout, self.tiles.sizes(0)["weights"], transform)
        else:
            tables["b"] = self.prepacked(weight, (weight.shape, groups), size, pack)
        if chosen.sliding:
            size = chosen.sliding.sizes(False)["weights"]
            tables["sliding"]["weights"] = self.prepacked(weight, (weight.shape, "amx", size), size, cut)

    def _choices(self) -> Iterator[dict[str, _Pass]]:
        """The ways to run the passes, fastest first, each with `tiles` set. Small tiles mostly need less memory."""
        problem, lanes = self.problem, self.native.VECTOR_LANES
        events = problem.capacity / self.backend.threads if self.constant is None else None
        best = conv_tiles.Tiles.best(self.backend.tile_sides, self.x_shape[2], self.z_shape, lanes, events)
        names = list(itertools.compress(_PASSES, (True, problem.wants(0), bool(problem.gradients))))
        for tiles, most in ((best, 1), (replace(best, side=min(conv_tiles.SIDES)), None)):
            self.tiles = tiles
            for algorithms in itertools.product(*(self._algorithms(name)[:most] for name in names)):
                yield dict(zip(names, map(self._pass, names, algorithms), strict=True))

    def _algorithms(self, name: str) -> list[str]:
        """Those that may be used, fastest first."""
        asked, groups = getattr(self.backend.options, f"conv_{name}"), self.problem.op.groups
        tileable = conv_tiles.fits(self.windows, groups)
        if asked == "winograd" and not tileable:
            raise OptionError(f"conv_{name}='winograd' needs a 3 x 3 kernel with no stride, dilation or groups")
        slidable = self.dtype == "float32" and conv_amx.fits(self.windows, groups)
        if asked == "amx" and not slidable:
            raise OptionError(f"conv_{name}='amx' needs float32, no stride or groups, and less padding than the kernel")
        if asked != "auto" or self.backend.lean:
            return ["implicit" if asked == "auto" else asked]
        channels = (self.z_shape if name == "backward_data" else self.x_shape)[2] // groups
        tiny = not self.problem.training and self.problem.capacity > 1 and math.prod(self.z_shape[:2]) <= _TINY_PIXELS
        direct = ["implicit"] if channels >= 32 or tiny else ["padded", "implicit"]
        if name == "backward_filter" and channels * self.windows[1].kernel < 8:
            direct.insert(0, "im2col")
        gain = self._tiles(name).gain() if tileable else 0
        vectors = ["winograd", *direct] if gain > 1 else direct
        if slidable and self.cut and self._sliding(name).pays(28 * max(1, 0.85 * gain)):
            return ["amx", *vectors]
        return vectors

    def _tiles(self, name: str) -> conv_tiles.Tiles:
        read, written = self._shapes(name)
        return replace(self.tiles, channels=read[2], written=written)

    def _sliding(self, name: str) -> conv_amx.Sliding:
        """Both gradients slide over dz."""
        shapes = self._shapes("forward" if name == "forward" else "backward_data")
        rounded = self.backend.options.precision == "bf16"
        return conv_amx.Sliding(self.windows, *shapes, backward=name != "forward", rounded=rounded)

    def _shapes(self, name: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The images that a pass slides over and writes; for the weight gradient, those of the forward pass."""
        return (self.z_shape, self.x_shape) if name == "backward_data" else (self.x_shape, self.z_shape)

    def _pass(self, name: str, algorithm: str) -> _Pass:
        groups, kernel = self.problem.op.groups, [window.kernel for window in self.windows]
        axis = conv_tables.backward_axis if name == "backward_data" else conv_tables.forward_axis
        read, written = self._shapes(name)
        source = _NO_SOURCE
        if algorithm != "winograd":
            direct = "implicit" if algorithm == "amx" else algorithm
            x = self.problem.input(0)
            axes = linked(axis, self.problem.op.windows, x, self.z if name == "backward_data" else x)
            source = conv_tables.source(direct, axes, kernel, read, groups)
        depth = math.prod(written[:2]) if name == "backward_filter" else math.prod(kernel) * read[2] // groups
        sliding = self._sliding(name) if algorithm == "amx" else None
        return _Pass(algorithm, source, depth, written[2] // groups, sliding)

    def _packed_size(self, chosen: _Pass) -> int:
        size: int = self.problem.op.groups * chosen.depth * round_up(chosen.columns, self.native.VECTOR_LANES)
        return size

    def _trial_bytes(self) -> int:
        trial = Memory("", 0, 1, 2)
        self._book(trial)
        return sum(booking.nbytes * (self.backend.threads if booking.private else 1) for booking in trial.bookings)

    def _book(self, memory: Memory) -> None:
        def scratch(name: str, size: int, during: Any = "forward") -> Booking | None:
            return memory.scratch(name, (size,), self.dtype, during=during, private=True) if size else None

        algorithms, capacity = {chosen.algorithm for chosen in self.passes.values()}, self.problem.capacity
        self.scratch, self.block = {}, min(self.tiles.block(self.itemsize), self.tiles.count * capacity)
        self.at_once = 1
        if "winograd" in algorithms:
            self.at_once = max(1, self.block // self.tiles.count)
        elif "implicit" in algorithms and not self.backend.lean:
            self.at_once = max(1, min(capacity, _PIXELS_AT_ONCE // math.prod(self.z_shape[:2])))
        for name, chosen in self.passes.items():
            packed, constant = self._packed_size(chosen), name == "forward" and self.constant is not None
            sizes = {"staging": chosen.source.staging_size, "b": 0 if constant else packed}
            if chosen.algorithm == "winograd":
                sizes |= self._tiles(name).sizes(self.block) | ({"weights": 0} if constant else {})
            if chosen.sliding:
                sizes |= chosen.sliding.sizes(name == "backward_filter") | ({"weights": 0} if constant else {})
            dz_is_a_panel = (
                packed == math.prod(self.z_shape) and self.z_shape[2] == chosen.columns <= self.native.PANEL_COLUMNS
            )
            if name == "backward_filter" and (dz_is_a_panel or chosen.algorithm == "winograd"):
                sizes["b"] = 0
            during = name.partition("_")[0]
            self.scratch[name] = {part: scratch(f"{name} {part}", size, during) for part, size in sizes.items()}
        self.unpooled, self.winners = [], None
        if self.problem.op.pool:
            self.unpooled = self.book_both(memory, "unpooled", (self.at_once, *self.z_shape))
        if self.problem.op.pool and self.problem.gradients:
            self.winners = memory.workspace("winners", self.problem.output.sized(capacity), self.dtype)
        self.book_partials(memory, 1, self.backend.threads)
        self.book_partials(memory, 2, self.backend.threads)

    def _describe(self, o: Operands, name: str, tables: conv_tables.Tables) -> Fields:
        chosen, scratch = self.passes[name], self.scratch[name]
        return {
            "groups": self.problem.op.groups,
            "columns": chosen.columns,
            "depth": chosen.depth,
            "a_step": tables.a_step,
            "a_group": chosen.source.group,
            "copies": self.table(chosen.source.copies),
            "copy_count": len(chosen.source.copies),
            "tasks": self.table(tables.tasks),
            "task_count": len(tables.tasks),
            "segments": self.table(tables.segments),
            "staging": o.at(scratch["staging"]),
            "staging_size": scratch["staging"].nbytes // self.itemsize if scratch["staging"] else 0,
            "b": o.at(scratch["b"]),
            "tiling": self._tiling(o, name),
            "sliding": self._sliding_fields(o, name),
        }

    def _sliding_fields(self, o: Operands, name: str) -> Fields:
        fields: Fields = dict(self.native.NO_SLIDING)
        if sliding := self.passes[name].sliding:
            fields |= sliding.fields() | {part: o.at(self.scratch[name].get(part)) for part in conv_amx.BUFFERS}
            fields["cut"] = self.native.ROUNDED if sliding.rounded else self.native.PIECES
            fields["offsets"] = self.table(sliding.offsets)
        return fields

    def _tiling(self, o: Operands, name: str) -> Fields:
        (read, written), scratch = self._shapes(name), self.scratch[name]
        padding = (2 - window.before if name == "backward_data" else window.before for window in self.windows)
        return {
            "block": self.block * (self.passes[name].algorithm == "winograd"),
            **dict(zip(("source_height", "source_width", "channels"), read, strict=True)),
            **dict(zip(("height", "width", "filters"), written, strict=True)),
            **dict(zip(("top", "left"), padding, strict=True)),
            **{part: o.at(scratch.get(part)) for part in ("inputs", "outputs", "weights")},
            "side": self.tiles.side,
            "cold": bool(self.problem.gradients),
        }

    def _gathering(self, o: Operands, name: str, source: int, target: int) -> Fields:
        """The forward pass or the data gradient, with no bias, ending or pooling."""
        read, written = self._shapes(name)
        return {
            "tables": self._describe(o, name, conv_tables.gathering(self.passes[name].source, written[2])),
            "events": extent(self.z, 1),
            "at_once": self.at_once,
            "x_size": math.prod(read),
            "z_size": math.prod(written),
            "y_size": math.prod(written),
            "taps": math.prod(window.kernel for window in self.windows),
            "transposed": name != "forward",
            "x": source,
            "weight": o.inputs[1],
            "bias": 0,
            "ending": {"function": self.function(ops.IDENTITY), "scale": 0, "shift": 0},
            "y": target,
            **_NO_POOLING,
        }
