"""The ways of taking one direction of a recurrent layer through its steps."""

import itertools
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from ....graph import ops
from ....schedule.memory import round_up
from ..commands import THREADS, Command, Ref, Shape
from . import walks
from .base import Commands, Family, Settings
from .product import Matrix, Product


class Sweeper(ABC):
    """For up to `events` events. `scratch` counts the elements that a sweep needs, in either pass.

    No layer has more inputs than `features`. Unless it `learns`, there is no backward pass.
    If it `leaves_room`, the two directions of a layer had best run at the same time.
    """

    name: str
    scratch = 0
    leaves_room = False

    def __init__(self, family: Family, op: ops.Recurrent, events: int, features: int, *, learns: bool) -> None:
        self.family, self.op, self.events, self.device = family, op, events, family.backend.device
        self.features, self.learns = features, learns
        self.columns, self.resets_first = op.gates * op.hidden, op.cell == "gru" and not op.linear_before_reset

    @abstractmethod
    def prepare(self) -> bool:
        """Work out the launches, and tell whether this way is possible and pays."""

    def absorbs(self, features: int) -> bool:
        """Whether, for inference, it had better compute x W + b itself. It then takes the fields `x`, `input_weight`,
        `bias` and `features` in place of the gates."""
        return False

    @abstractmethod
    def sweep(self, cell: Settings, weights: Ref, scratch: Any, fields: Settings, *, backward: bool) -> Commands:
        """`cell` has the settings of cells.cuh, `weights` is R, and `fields` are those of a Sweep."""


class ManyEvents(Sweeper):
    """For inference on many events: each block holds W and R, and takes 16 events at once on the tensor cores."""

    name = "tiled"
    _MOST_UNITS, _MOST_FEATURES = 128, 256
    _FEW_UNITS, _FEW_EVENTS = 32, 8
    """With no more units, or events for each processor, `Resident` keeps more warps busy."""

    def prepare(self) -> bool:
        self.units = round_up(self.op.hidden, 8)
        possible = self.family.tensor_products and not (self.learns or self.resets_first)
        small = self.units <= self._MOST_UNITS and self.features <= self._MOST_FEATURES
        many = self.units > self._FEW_UNITS and self.events > self._FEW_EVENTS * self.device.processors
        return bool(possible and small and many and self._shared_bytes(self.features) <= self.device.shared_bytes)

    def absorbs(self, features: int) -> bool:
        return True

    def _shared_bytes(self, features: int) -> int:
        depth = self.units + round_up(features, 8)
        return (depth * (self.op.gates * self.units | 8) + 2 * 16 * (depth + 8)) * self.family.item

    def sweep(self, cell: Settings, weights: Ref, scratch: Any, fields: Settings, *, backward: bool) -> Commands:
        fields = dict(fields)
        features = fields.pop("features")
        settings = {"HIDDEN": self.op.hidden, "FEATURES": features, "TENSOR_PRODUCTS": self.family.tensor_products}
        shared_bytes = self._shared_bytes(features)
        resident = min(self.device.shared_bytes // shared_bytes, self._MOST_UNITS // self.units)
        blocks = min(-(-fields["events"] // 16), resident * self.device.processors)
        shape = Shape((blocks,), 4 * self.units, shared_bytes)
        yield self.family.launch(
            "recurrent_tiled", "sweep_tiled", shape, {**cell, **settings}, matrix=weights, **fields
        )


class _Layout(NamedTuple):
    """The settings of recurrent_resident.cu for one pass, behind a rough count of the cycles that a step takes."""

    cycles: float
    rows: int
    slices: int
    held: int
    threads: int
    shared_bytes: int


def _layout(depth: int, width: int, hidden: int, item: int, rows: int, slices: int) -> _Layout | None:
    quads, length = -(-width // 4), -(-depth // slices)
    threads, runs = round_up(max(slices * quads, rows * hidden), 32), -(-length // 4)
    registers = min(65536 // round_up(threads, 128) // 8 * 8, 255) * 4 // item
    held = min(length, (registers - 44 - 8 * rows) // 4)
    if threads > 1024 or held < 1:
        return None
    fours = slices * (rows * (runs + quads) + max(length - held, 1) * quads)
    warps = -(-slices * quads // 32)
    moving = warps * (4 * (length - held + rows) + 3 * rows * runs)
    multiplying = -(-warps // 4) * length * rows * (5 if warps > 4 else 7)
    cells = max(-(-rows * hidden // 32), 4) * (40 + 2 * slices * width // hidden)
    return _Layout(max(moving, multiplying) + cells + 600, rows, slices, held, threads, 4 * fours * item)


class Resident(Sweeper):
    """Each block holds all of R, partly in registers."""

    name = "resident"
    _FEW_FEATURES, _FEW_ROWS = 8, 4

    def prepare(self) -> bool:
        hidden, half = self.op.hidden, self.device.processors // 2
        self.leaves_room = self.op.direction == "bidirectional" and self.events <= self._FEW_ROWS * half
        each = max(-(-self.events // (half if self.leaves_room else self.device.processors)), 1)
        self.layouts, self.scratch = [], hidden * self.columns
        for depth, width in ((hidden, self.columns), (self.columns, hidden)):
            choices = itertools.product(range(1, min(each, 8) + 1), range(1, min(depth, 32) + 1))
            layouts = filter(None, (_layout(depth, width, hidden, self.family.item, *choice) for choice in choices))
            fitting = [layout for layout in layouts if layout.shared_bytes <= self.device.shared_bytes]
            if not fitting or self.resets_first:
                return False
            self.layouts.append(min(fitting, key=lambda layout: -(-each // layout.rows) * layout.cycles))
        return True

    def absorbs(self, features: int) -> bool:
        return features <= self._FEW_FEATURES and self._shared_bytes(False, features) <= self.device.shared_bytes

    def _shared_bytes(self, backward: bool, features: int) -> int:
        return self.layouts[backward].shared_bytes + bool(features) * (features + 1) * self.columns * self.family.item

    def sweep(self, cell: Settings, weights: Ref, scratch: Any, fields: Settings, *, backward: bool) -> Commands:
        hidden, (_, rows, slices, held, threads, _), fields = self.op.hidden, self.layouts[backward], dict(fields)
        features = fields.pop("features", 0)
        cell, shared_bytes = {**cell, "FEATURES": features}, self._shared_bytes(backward, features)
        if backward:
            yield walks.transpose(self.family, (hidden, self.columns), (1, 0), weights, scratch)
        blocks = min(-(-fields["events"] // rows), self.device.processors * (1 if threads > 256 else 8))
        settings = {**cell, "HIDDEN": hidden, "BACKWARD": backward, "ROWS": rows, "SLICES": slices, "HELD": held}
        shape, matrix = Shape((blocks,), threads, shared_bytes), scratch if backward else weights
        yield self.family.launch("recurrent_resident", "sweep_resident", shape, settings, matrix=matrix, **fields)


class Spread(Sweeper):
    """R is spread over the shared memory of several blocks, which meet once a step.

    A step is mostly waiting, so where the events would take several rounds, two blocks share a processor if they fit.
    """

    name = "spread"
    _MOST_ROUNDS = 3
    _RESERVED_BYTES = 1024

    def prepare(self) -> bool:
        op, device = self.op, self.device
        self.slices, self.padded, tiles = -(-op.hidden // 16), round_up(op.hidden, 64), -(-self.events // 16)
        self.shared_bytes = (self.padded + THREADS // 32 * 16) * (16 * op.gates + 8) * self.family.item
        alone, two_fit = (
            device.processors // self.slices,
            2 * (self.shared_bytes + self._RESERVED_BYTES) <= device.shared_bytes,
        )
        self.resident = 2 if tiles > alone and two_fit else 1
        self.teams = min(tiles, self.resident * alone)
        self.leaves_room = 2 * self.teams * self.slices <= device.processors
        self.counters = 32 * self.teams
        self.scratch = self.counters + 2 * self.teams * self.slices * 16 * self.padded
        possible = device.cooperative and not self.resets_first and self.shared_bytes <= device.shared_bytes
        return possible and bool(self.family.tensor_products) and tiles <= self._MOST_ROUNDS * alone

    def sweep(self, cell: Settings, weights: Ref, scratch: Any, fields: Settings, *, backward: bool) -> Commands:
        teams = min(self.teams, -(-fields["events"] // 16))
        yield walks.fill(self.family, scratch, self.counters + (not backward) * 2 * teams * 16 * self.padded)
        shape = Shape((self.slices, teams), THREADS, self.shared_bytes, "grid")
        settings = {**cell, "HIDDEN": self.op.hidden, "TENSOR_PRODUCTS": self.family.tensor_products}
        settings["BLOCKS_PER_PROCESSOR"] = self.resident
        operands = {"weights": weights, "arrivals": scratch, "exchange": scratch + self.counters}
        name = "spread_backward" if backward else "spread_forward"
        yield self.family.launch("recurrent_spread", name, shape, settings, **operands, **fields)


class Stepwise(Sweeper):
    """A matrix product and a launch for the cells at each step. A GRU that resets first takes two of each.

    A state that starts as zeros needs no product, nor does its gradient if nobody wants that.
    """

    name = "stepwise"
    _FEW_GATES = 1 << 20

    def prepare(self) -> bool:
        hidden, events = self.op.hidden, self.events
        widths = (2 * hidden, hidden) if self.resets_first else (self.columns,)
        self.products = [Product(self.family, events, width, hidden, apart=True) for width in widths]
        self.returns = [Product(self.family, events, hidden, width, apart=True) for width in widths]
        self.leaves_room = events * self.columns <= self._FEW_GATES
        self.state = round_up(events * hidden, 64)
        self.share = round_up(max(product.scratch for product in self.products + self.returns), 64)
        self.scratch = 3 * self.state + len(widths) * self.share
        return True

    def sweep(self, cell: Settings, weights: Ref, scratch: Any, fields: Settings, *, backward: bool) -> Commands:
        events, steps, hidden, columns = fields["events"], fields["steps"], self.op.hidden, self.columns
        h, c, reset, shares = (scratch + n * self.state for n in range(4))
        products, last = self.returns if backward else self.products, int(self.resets_first)
        skipped = int(not (fields["first_h"] or fields["first_c"]))

        def cells(name: str, turn: int, which: int, **more: Ref) -> Command:
            parts = products[which].splits * (backward or turn >= skipped)
            carry = {"h": h, "c": c, "products": shares + which * self.share, "parts": parts}
            return self.family.each(
                "recurrent_steps", name, events * hidden, cell, turn=turn, **carry, **more, **fields
            )

        def multiply(which: int, a: Matrix, *, again: bool) -> Commands:
            """With the first columns of R, or for a GRU that resets first with its last block."""
            b, product = Matrix(weights + 2 * hidden * which, columns, backward), products[which]
            return product(a, b, events, product.sizes.depth, shares + which * self.share, again)

        if not backward:
            yield cells("start_forward", 0, 0)
            for turn in range(steps):
                if turn >= skipped:
                    yield from multiply(0, Matrix(h, hidden), again=turn > skipped)
                if turn >= skipped and self.resets_first:
                    yield cells("reset_forward", turn, 0, reset=reset)
                    yield from multiply(1, Matrix(reset, hidden), again=turn > skipped)
                yield cells("step_forward", turn, last)
            return
        for turn in reversed(range(steps)):
            sent = (fields["dproducts"] or fields["dgates"]) + (
                steps - 1 - turn if fields["reverse"] else turn
            ) * columns
            yield cells("step_backward", turn, 0)
            if self.resets_first:
                yield from multiply(1, Matrix(sent + 2 * hidden, steps * columns), again=turn < steps - 1)
                yield cells("reset_backward", turn, 1)
            if turn >= skipped:
                yield from multiply(0, Matrix(sent, steps * columns), again=turn < steps - 1)
        if not skipped:
            yield cells("step_backward", -1, 0)


def choose(family: Family, op: ops.Recurrent, events: int, features: int, *, learns: bool) -> Sweeper:
    sweepers = (kind(family, op, events, features, learns=learns) for kind in (ManyEvents, Resident, Spread, Stepwise))
    return next(sweeper for sweeper in sweepers if sweeper.prepare())
