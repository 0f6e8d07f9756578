"""The grid of layers and directions. The input product and the weights' gradients each take all steps at once."""

import itertools
from typing import Any

from ....graph import ops
from ....schedule import Booking, Memory
from ...base import Problem
from ..commands import side_by_side
from . import sweeps
from .base import MOST_ELEMENTS, Commands, GpuKernel, Operands, function_literal
from .norm import Table
from .product import Matrix, Product


class Recurrent(GpuKernel):
    """If two `strands` take the directions of a layer side by side, each has its own scratchpad."""

    op = ops.Recurrent

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        events, steps, features = problem.input(0).sized(problem.capacity)
        if events * steps * problem.op.gates * problem.op.hidden > MOST_ELEMENTS:
            return "the gates have over 2^31 elements; lower the batch size"
        return None if steps and features else "the sequence is empty"

    def book(self, memory: Memory) -> None:
        problem, op, family = self.problem, self.problem.op, self.family
        events, self.steps, features = problem.input(0).sized(problem.capacity)
        rows, hidden, columns = events * self.steps, op.hidden, op.gates * op.hidden
        self.learns, self.inputs = any(problem.gradients), [features, *[op.width] * (op.layers - 1)]
        self.sweeper = sweeps.choose(family, op, events, max(self.inputs), learns=self.learns)
        self.name = f"cuda, {self.sweeper.name}"
        hoisted = [width for width in self.inputs if self.learns or not self.sweeper.absorbs(width)]
        self.forwards = {width: Product(family, rows, columns, width) for width in hoisted}
        self.strands = 2 if op.direction == "bidirectional" and self.sweeper.leaves_room else 1
        self.own: list[dict[Any, Booking | None]] = [{} for _ in range(self.strands)]

        def book(key: Any, elements: int, during: Any, *, shared: bool = False) -> None:
            booking = None
            for strand, own in enumerate(self.own):
                name = f"{key}{' reverse' * strand}"
                if elements and not (shared and strand):
                    lasts = during == "both"
                    booking = (
                        memory.workspace(name, (elements,), self.dtype)
                        if lasts
                        else self.scratch(memory, name, elements, during)
                    )
                own[key] = booking

        kept = "both" if self.learns else "forward"
        book("shares", max((product.scratch for product in self.forwards.values()), default=0), "forward")
        book("sweep", self.sweeper.scratch, "forward")
        book("masked", rows * features * (self.learns and problem.has(1)), "both", shared=True)
        for layer in range(op.layers - 1 if self.learns else min(op.layers - 1, 2)):
            book(("between", layer), rows * op.width, kept, shared=True)
        for slot in range(op.layers * op.directions if self.learns else 1):
            book(("gates", slot), rows * columns * bool(hoisted), kept, shared=self.learns)
            book(("before", slot), rows * hidden * self.learns, kept, shared=True)
            book(("kept", slot), rows * hidden * (self.learns and op.cell != "rnn"), kept, shared=True)
        if not self.learns:
            return
        self.by_input = {width: Product(family, width, columns, rows, sums=True) for width in self.inputs}
        self.by_data = {width: Product(family, rows, width, columns) for width in self.inputs}
        widths = (2 * hidden, hidden) if op.cell == "gru" else (columns,)
        self.by_state = [Product(family, hidden, width, rows, sums=True) for width in widths]
        self.table = Table(family, rows, 3 * hidden)
        for name, products in (("input", self.by_input.values()), ("data", self.by_data.values())):
            book(f"{name} shares", max(product.scratch for product in products), "backward")
        for block, product in enumerate(self.by_state):
            book(("state shares", block), product.scratch, "backward")
        book("backward sweep", self.sweeper.scratch, "backward")
        for side in range(min(op.layers * op.directions, 2)):
            book(("dgates", side), rows * columns, "backward", shared=True)
        book("dproducts", rows * columns * op.linear_before_reset, "backward")
        book("dpeepholes", rows * 3 * hidden * op.peepholes, "backward")
        book("peephole sums", self.table.scratch * op.peepholes, "backward")
        for layer in range(min(op.layers - 1, 2)):
            book(("dbetween", layer), rows * op.width, "backward", shared=True)
        unwanted = any(problem.gradients[4:]) and not all(problem.gradients[4:])
        book("unwanted", unwanted * max(*self.inputs, hidden) * columns, "backward")

    def forward(self, o: Operands) -> Commands:
        events, masked = self.shape(o)[0], self._places(o, 0)["masked"]
        if masked:
            sizes = {"events": events, "steps": self.steps, "features": self.inputs[0], "lengths": o.x[1]}
            yield self.family.each(
                "sequence", "mask", events * self.steps * self.inputs[0], x=o.x[0], y=masked, **sizes
            )
        for layer in range(len(self.inputs)):
            directions = [self._forward(o, layer, side) for side in range(self.problem.op.directions)]
            yield from side_by_side(*directions) if self.strands > 1 else itertools.chain(*directions)

    def backward(self, o: Operands) -> Commands:
        """The directions add up their gradients of x one after the other."""
        sides = range(self.problem.op.directions)
        for layer in reversed(range(len(self.inputs))):
            stages = [
                [stage(o, layer, side) for side in sides]
                for stage in (self._sweep_back, self._data_gradient, self._weight_gradients)
            ]
            if self.strands > 1:
                yield from itertools.chain(side_by_side(*stages[0]), *stages[1], side_by_side(*stages[2]))
            else:
                yield from itertools.chain(*(stage[side] for side in sides for stage in stages))

    def _forward(self, o: Operands, layer: int, side: int) -> Commands:
        op, own, width = self.problem.op, self._places(o, side), self.inputs[layer]
        above = own["between", layer if self.learns else layer % 2] if layer + 1 < op.layers else None
        weight, recurrent, bias, _ = self._weights(o.x, layer, side)
        fields, below = self._fields(o, own, layer, side, o.x[2:4], o.y, above), self._below(o, own, layer)
        if width in self.forwards:
            columns = op.gates * op.hidden
            operands = below, Matrix(weight, columns), fields["events"] * self.steps, width, own["shares"]
            yield from self.forwards[width](*operands, out=fields["gates"], out_stride=columns, bias=bias)
        else:
            fields |= {"x": below.ref, "input_weight": weight, "bias": bias, "features": width}
        yield from self.sweeper.sweep(self._cell(side), recurrent, own["sweep"], fields, backward=False)

    def _backward_fields(self, o: Operands, layer: int, side: int) -> tuple[dict[Any, Any], dict[str, Any]]:
        """The places of a direction, and its Sweep."""
        op, own = self.problem.op, self._places(o, side)
        above = own["dbetween", layer % 2] if layer + 1 < op.layers else None
        fields = self._fields(o, own, layer, side, o.dx[2:4], o.dy, above)
        fields |= {"dgates": own["dgates", (layer * op.directions + side) % 2]}
        return own, fields | {name: own[name] for name in ("dproducts", "dpeepholes")}

    def _sweep_back(self, o: Operands, layer: int, side: int) -> Commands:
        (own, fields), recurrent = self._backward_fields(o, layer, side), self._weights(o.x, layer, side)[1]
        yield from self.sweeper.sweep(self._cell(side), recurrent, own["backward sweep"], fields, backward=True)

    def _data_gradient(self, o: Operands, layer: int, side: int) -> Commands:
        op, (own, fields), width = self.problem.op, self._backward_fields(o, layer, side), self.inputs[layer]
        if below := own["dbetween", (layer - 1) % 2] if layer else o.dx[0]:
            rows, columns = fields["events"] * self.steps, op.gates * op.hidden
            factors = Matrix(fields["dgates"], columns), Matrix(self._weights(o.x, layer, side)[0], columns, True)
            ending = {"out": below, "out_stride": width, "addend": below if side else None}
            yield from self.by_data[width](*factors, rows, columns, own["data shares"], **ending)

    def _weight_gradients(self, o: Operands, layer: int, side: int) -> Commands:
        own, fields = self._backward_fields(o, layer, side)
        op, width, rows = self.problem.op, self.inputs[layer], fields["events"] * self.steps
        hidden, columns = op.hidden, op.gates * op.hidden
        dweight, drecurrent, dbias, dpeepholes = self._weights(o.dx, layer, side)
        dgates, before = Matrix(fields["dgates"], columns), Matrix(fields["before"], hidden, True)
        products = []
        if dweight or dbias:
            operands = self._below(o, own, layer)._replace(turned=True), dgates, width, rows, own["input shares"]
            ending = {"out": dweight or own["unwanted"], "out_stride": columns, "column_sums": dbias}
            products.append(self.by_input[width](*operands, **ending))
        if drecurrent:
            ending = {"out": drecurrent, "out_stride": columns}
            products.append(self.by_state[0](before, dgates, hidden, rows, own["state shares", 0], **ending))
        linear_bias = dbias + columns if dbias and op.linear_before_reset else None
        if op.cell == "gru" and (drecurrent or linear_bias):
            left = before if op.linear_before_reset else Matrix(fields["kept"], hidden, True)
            right = Matrix((fields["dproducts"] or fields["dgates"]) + 2 * hidden, columns)
            ending = {
                "out": (drecurrent or own["unwanted"]) + 2 * hidden,
                "out_stride": columns,
                "column_sums": linear_bias,
            }
            products.append(self.by_state[1](left, right, hidden, rows, own["state shares", 1], **ending))
        yield from side_by_side(*products)
        if dpeepholes:
            yield from self.table.column_sums(rows, fields["dpeepholes"], own["peephole sums"], dpeepholes, 3 * hidden)

    def _places(self, o: Operands, side: int) -> dict[Any, Any]:
        return {key: self.at(o, booking) for key, booking in self.own[side % self.strands].items()}

    def _below(self, o: Operands, own: dict[Any, Any], layer: int) -> Matrix:
        """A layer's input. Padding may hold NaN, which must not reach the gradient of the weights."""
        ref = own["between", layer - 1 if self.learns else (layer - 1) % 2] if layer else own["masked"] or o.x[0]
        return Matrix(ref, self.inputs[layer])

    def _weights(self, refs: list[Any], layer: int, side: int) -> list[Any]:
        """W, R, the bias and the peepholes of one direction, or their gradients."""
        op = self.problem.op
        each = 3 + op.peepholes
        positions = range(4 + layer * each, 4 + (layer + 1) * each)
        found = [refs[i] and refs[i] + side * self.problem.input(i).count(1) // op.directions for i in positions]
        return [*found, None][:4]

    def _fields(
        self, o: Operands, own: dict[Any, Any], layer: int, side: int, first: list[Any], outputs: list[Any], above: Any
    ) -> dict[str, Any]:
        """A Sweep. `first` and `outputs` are the op's initial states and outputs, or their gradients."""
        op, slot = self.problem.op, layer * self.problem.op.directions + side
        _, _, bias, peepholes = self._weights(o.x, layer, side)
        states = zip(("first_h", "first_c", "last_h", "last_c"), (*first, *outputs[1:3]), strict=True)
        y, beside = above or outputs[0], side * op.hidden * (op.direction == "bidirectional")
        return {
            **{name: own[name, slot * self.learns] for name in ("gates", "before", "kept")},
            **{name: ref and ref + slot * op.hidden for name, ref in states},
            "y" if above or op.sequence else "last_y": y and y + beside,
            "linear_bias": bias + op.gates * op.hidden if op.linear_before_reset else None,
            "peepholes": peepholes,
            "lengths": o.x[1],
            "events": self.shape(o)[0],
            "steps": self.steps,
            "hidden": op.hidden,
            "state_stride": op.layers * op.directions * op.hidden,
            "width": op.width,
            "reverse": bool(side) or op.direction == "reverse",
            "adds": bool(side) and op.direction == "bidirectional_sum",
        }

    def _cell(self, side: int) -> dict[str, Any]:
        op = self.problem.op
        count = len(op.activations) // op.directions
        functions = [*map(function_literal, op.activations[side * count : (side + 1) * count])]
        cell = "LINEAR_GRU" if op.linear_before_reset else "VANILLA" if op.cell == "rnn" else op.cell.upper()
        extras = {"CLIP": repr(float(op.clip or 0)), "PEEPHOLES": op.peepholes, "COUPLED": op.coupled}
        return {"CELL": cell, **dict(zip(("GATE", "CANDIDATE", "SQUASH"), functions, strict=False)), **extras}
