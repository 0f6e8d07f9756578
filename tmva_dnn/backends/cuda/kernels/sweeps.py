"""The ways of taking one direction of a recurrent layer through its steps."""

from abc import ABC, abstractmethod
from typing import Any

from ....graph import ops
from ....schedule.memory import round_up
from ..commands import THREADS, Ref, Shape
from . import walks
from .base import Commands, Family, Settings
from .product import Matrix, Product


class Sweeper(ABC):
    """For up to `events` events. `scratch` counts the elements that a sweep needs, in either pass."""

    name: str
    scratch = 0

    def __init__(self, family: Family, op: ops.Recurrent, events: int) -> None:
        self.family, self.op, self.events, self.device = family, op, events, family.backend.device
        self.columns, self.resets_first = op.gates * op.hidden, op.cell == "gru" and not op.linear_before_reset

    @abstractmethod
    def prepare(self) -> bool:
        """Work out the launches, and tell whether this way is possible and pays."""

    @abstractmethod
    def sweep(self, cell: Settings, weights: Ref, scratch: Any, fields: Settings, *, backward: bool) -> Commands:
        """`cell` has the settings of cells.cuh, `weights` is R, and `fields` are those of a Sweep."""


class Resident(Sweeper):
    """Each block holds all of R, partly in registers."""

    name = "resident"

    def prepare(self) -> bool:
        op, item = self.op, self.family.item
        self.rows = min(max(-(-self.events // self.device.processors), 1), max(op.gates, 64 // op.hidden))
        self.threads = round_up(max(self.columns, self.rows * op.hidden), 32)
        registers = min(65536 // round_up(self.threads, 128) // 8 * 8, 255)
        padded = round_up(op.hidden, 4)
        self.held = max(min(padded, (registers * 4 // item - 64) // 4 * 4), 4)
        board = op.gates * self.rows * padded + self.rows * self.columns + max(padded - self.held, 1) * self.columns
        self.shared_bytes, self.scratch = round_up(board * item, 16), op.hidden * self.columns
        return not self.resets_first and self.threads <= 1024 and self.shared_bytes <= self.device.shared_bytes

    def sweep(self, cell: Settings, weights: Ref, scratch: Any, fields: Settings, *, backward: bool) -> Commands:
        hidden = self.op.hidden
        if backward:
            yield walks.transpose(self.family, (hidden, self.op.gates, hidden), (2, 1, 0), weights, scratch)
        shape = Shape((-(-fields["events"] // self.rows),), self.threads, self.shared_bytes)
        settings = {**cell, "HIDDEN": hidden, "ROWS": self.rows, "HELD": self.held}
        name, weights = ("sweep_backward", scratch) if backward else ("sweep_forward", weights)
        yield self.family.launch("recurrent_resident", name, shape, settings, weights=weights, **fields)


class Spread(Sweeper):
    """R is spread over the shared memory of several blocks, which meet once a step."""

    name = "spread"
    _MOST_ROUNDS = 3

    def prepare(self) -> bool:
        op, device = self.op, self.device
        self.slices, self.padded, tiles = -(-op.hidden // 16), round_up(op.hidden, 64), -(-self.events // 16)
        self.teams = min(tiles, device.processors // self.slices)
        self.shared_bytes = (self.padded + THREADS // 32 * 16) * (16 * op.gates + 8) * self.family.item
        self.counters = 32 * self.teams
        self.scratch = self.counters + 2 * self.teams * self.slices * 16 * self.padded
        possible = device.cooperative and not self.resets_first and self.shared_bytes <= device.shared_bytes
        return possible and bool(self.family.tensor_products) and tiles <= self._MOST_ROUNDS * self.teams

    def sweep(self, cell: Settings, weights: Ref, scratch: Any, fields: Settings, *, backward: bool) -> Commands:
        teams = min(self.teams, -(-fields["events"] // 16))
        yield walks.fill(self.family, scratch, self.counters + (not backward) * 2 * teams * 16 * self.padded)
        shape = Shape((self.slices, teams), THREADS, self.shared_bytes, "grid")
        settings = {**cell, "HIDDEN": self.op.hidden, "TENSOR_PRODUCTS": self.family.tensor_products}
        operands = {"weights": weights, "arrivals": scratch, "exchange": scratch + self.counters}
        name = "spread_backward" if backward else "spread_forward"
        yield self.family.launch("recurrent_spread", name, shape, settings, **operands, **fields)


class Stepwise(Sweeper):
    """A matrix product and a launch for the cells at each step. A GRU that resets first takes two of each."""

    name = "stepwise"

    def prepare(self) -> bool:
        hidden, events = self.op.hidden, self.events
        widths = (2 * hidden, hidden) if self.resets_first else (self.columns,)
        self.products = [Product(self.family, events, width, hidden) for width in widths]
        self.returns = [Product(self.family, events, hidden, width) for width in widths]
        self.state = round_up(events * hidden, 64)
        shares = max(product.splits * (events + 1) * product.columns for product in self.products + self.returns)
        self.scratch = 3 * self.state + shares
        return True

    def sweep(self, cell: Settings, weights: Ref, scratch: Any, fields: Settings, *, backward: bool) -> Commands:
        events, steps, hidden, columns = fields["events"], fields["steps"], self.op.hidden, self.columns
        h, c, reset, shares = (scratch + n * self.state for n in range(4))

        def cells(name: str, turn: int, product: Product, **more: Ref) -> Any:
            carry = {"h": h, "c": c, "products": shares, "parts": product.splits, "turn": turn}
            return self.family.each("recurrent_steps", name, events * hidden, cell, **carry, **more, **fields)

        if not backward:
            yield cells("start_forward", 0, self.products[0])
            for turn in range(steps):
                yield from self.products[0](Matrix(h, hidden), Matrix(weights, columns), events, hidden, shares)
                if self.resets_first:
                    yield cells("reset_forward", turn, self.products[0], reset=reset)
                    yield from self.products[1](
                        Matrix(reset, hidden), Matrix(weights + 2 * hidden, columns), events, hidden, shares
                    )
                yield cells("step_forward", turn, self.products[-1])
            return

        def returned(which: int, turn: int) -> Commands:
            """Send a step's gradients back through the first columns of R, or through the last block."""
            first, depth = 2 * hidden * which, self.products[which].columns
            sent = (fields["dproducts"] or fields["dgates"]) + (
                (steps - 1 - turn if fields["reverse"] else turn) * columns + first
            )
            return self.returns[which](
                Matrix(sent, steps * columns), Matrix(weights + first, columns, True), events, depth, shares
            )

        for turn in reversed(range(steps)):
            yield cells("step_backward", turn, self.returns[0])
            if self.resets_first:
                yield from returned(1, turn)
                yield cells("reset_backward", turn, self.returns[1])
            yield from returned(0, turn)
        yield cells("step_backward", -1, self.returns[0])


def choose(family: Family, op: ops.Recurrent, events: int) -> Sweeper:
    sweepers = (kind(family, op, events) for kind in (Resident, Spread, Stepwise))
    return next(sweeper for sweeper in sweepers if sweeper.prepare())
