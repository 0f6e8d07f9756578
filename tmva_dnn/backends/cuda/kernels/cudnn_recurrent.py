"""Recurrent layers by cuDNN. Its tensors are time-first and its weights transposed, so each call copies them over."""

import ctypes
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ....graph import ops
from ....schedule import Memory
from ...base import Problem
from ..arrays import dense
from ..commands import Ref
from ..libraries import cudnn
from . import walks
from .base import Commands, Family, GpuKernel, Operands

_RELU, _CELLS = 0, {"rnn": 1, "lstm": 2, "gru": 3}
_STANDARD, _DOUBLE_BIAS, _LINEAR_INPUT, _TIME_FIRST_PACKED, _ADD = 0, 2, 0, 1, 0
_SWAP = (1, 0, 2)
_SOMEWHERE = 1 << 40


class _Block(NamedTuple):
    """Elements [rows, columns] of one of our inputs, from `start` on, whose transpose lies at `place` for cuDNN."""

    position: int
    start: int
    rows: int
    columns: int
    place: int


class CudnnRecurrent(GpuKernel):
    op = ops.Recurrent
    name = "cudnn"

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        op = problem.op
        rectified = op.cell == "rnn" and op.clip is None and {a.kind for a in op.activations} == {"relu"}
        if op.cell == "gru" and not op.linear_before_reset:
            return "cuDNN applies the reset gate only after the recurrent product"
        if not op.plain and not rectified:
            return "cuDNN has no peepholes, clip, coupled gates or other activations"
        if op.direction not in ("forward", "bidirectional"):
            return f"cuDNN has no direction {op.direction}"
        if problem.has(1):
            return "cuDNN needs the lengths on the host, where a replayed graph cannot read them"
        return None if problem.input(0).count(1) else "the sequence is empty"

    def book(self, memory: Memory) -> None:
        problem, op = self.problem, self.problem.op
        events, self.steps, self.features = problem.input(0).sized(problem.capacity)
        self.learns, self.slots, kind = any(problem.gradients), op.layers * op.directions, cudnn.DATA_TYPES[self.dtype]
        cell = _CELLS[op.cell] if op.plain else _RELU
        math_type = cudnn.TF32_MATH if self.family.tensor_products == 1 else cudnn.FMA_MATH
        modes = _STANDARD, cell, _DOUBLE_BIAS, op.directions - 1, _LINEAR_INPUT, kind, kind, math_type
        sizes = self.features, op.hidden, op.hidden, op.layers
        self.rnn = cudnn.Descriptor("RNN", "SetRNNDescriptor_v8", *modes, *sizes, None, 0)
        cudnn.LIBRARY(
            "GetRNNWeightSpaceSize", cudnn.handle(self.device), self.rnn, ctypes.byref(nbytes := ctypes.c_size_t())
        )
        self.weight_bytes, self.blocks = nbytes.value, list(self._blocks(nbytes.value))
        self.work_bytes, self.reserve_bytes = self._temporary_bytes(events)

        item, state = self.family.item, self.slots * events * op.hidden
        counts = {"x": events * self.steps * self.features, "y": events * self.steps * op.width}
        counts |= {"weights": self.weight_bytes // item, "first_h": state, "first_c": state}
        kept = counts | {"lengths": events, "reserve": -(-self.reserve_bytes // item)}
        passing = {"last_h": state, "last_c": state, "work": -(-self.work_bytes // item)}
        self.kept = {name: memory.workspace(name, (count,), self.dtype) for name, count in kept.items() if self.learns}
        self.kept |= {
            name: memory.scratch(name, (count,), self.dtype)
            for name, count in (kept | passing).items()
            if name not in self.kept
        }
        gradients = (counts | passing).items() if self.learns else ()
        self.gradients = {
            name: memory.scratch(f"d {name}", (count,), self.dtype, during="backward") for name, count in gradients
        }

    def forward(self, o: Operands) -> Commands:
        op, family, events = self.problem.op, self.family, self.shape(o)[0]
        own = {name: self.at(o, booking) for name, booking in self.kept.items()}
        assert all(
            a <= b for a, b in zip(self._temporary_bytes(events), (self.work_bytes, self.reserve_bytes), strict=True)
        )
        yield walks.fill(Family(self.backend, "int32"), own["lengths"], events, self.steps)
        yield walks.fill(family, own["weights"], self.weight_bytes // family.item)
        for position, start, rows, columns, place in self.blocks:
            yield walks.transpose(family, (rows, columns), (1, 0), o.x[position] + start, own["weights"] + place)
        yield walks.transpose(family, self.shape(o), _SWAP, o.x[0], own["x"])
        for given, name in ((o.x[2], "first_h"), (o.x[3], "first_c")):
            if given:
                yield walks.transpose(family, (events, self.slots, op.hidden), _SWAP, given, own[name])
        x, y, state = self._descriptors(events)
        data = self.rnn, int(self.learns), own["lengths"], x, own["x"], y, own["y"]
        states = state, o.x[2] and own["first_h"], own["last_h"], state, o.x[3] and own["first_c"], own["last_c"]
        written = [own[name] for name in ("y", "last_h", "last_c", "work", "reserve")]
        yield cudnn.command(
            self.device, "RNNForward", *data, *states, *self._spaces(own["weights"], own["work"], o), written=written
        )
        if o.y[0] and op.sequence:
            yield walks.transpose(family, (self.steps, events, op.width), _SWAP, own["y"], o.y[0])
        elif o.y[0]:
            last = own["last_h"] + (self.slots - op.directions) * events * op.hidden
            yield walks.transpose(family, (op.directions, events, op.hidden), _SWAP, last, o.y[0])
        for wanted, name in ((o.y[1], "last_h"), (o.y[2], "last_c")):
            if wanted:
                yield walks.transpose(family, (self.slots, events, op.hidden), _SWAP, own[name], wanted)

    def backward(self, o: Operands) -> Commands:
        op, family, events = self.problem.op, self.family, self.shape(o)[0]
        own, d = (
            {name: self.at(o, booking) for name, booking in group.items()} for group in (self.kept, self.gradients)
        )
        yield from self._arriving(o, d)
        (x, y, state), h0, c0 = self._descriptors(events), o.x[2] and own["first_h"], o.x[3] and own["first_c"]
        data = self.rnn, own["lengths"], y, own["y"], d["y"], x, d["x"]
        states = state, h0, d["last_h"], d["first_h"], state, c0, d["last_c"], d["first_c"]
        written = [own["reserve"], *(d[name] for name in ("x", "first_h", "first_c", "work"))]
        yield cudnn.command(
            self.device,
            "RNNBackwardData_v8",
            *data,
            *states,
            *self._spaces(own["weights"], d["work"], o),
            written=written,
        )
        if o.dx[0]:
            yield walks.transpose(family, (self.steps, events, self.features), _SWAP, d["x"], o.dx[0])
        for wanted, name in ((o.dx[2], "first_h"), (o.dx[3], "first_c")):
            if wanted:
                yield walks.transpose(family, (self.slots, events, op.hidden), _SWAP, d[name], wanted)
        if any(o.dx[4:]):
            yield walks.fill(family, d["weights"], self.weight_bytes // family.item)
            operands = self.rnn, _ADD, own["lengths"], x, own["x"], state, h0, y, own["y"]
            spaces, written = self._spaces(d["weights"], d["work"], o), [d["weights"], d["work"], own["reserve"]]
            yield cudnn.command(self.device, "RNNBackwardWeights_v8", *operands, *spaces, written=written)
        for position, start, rows, columns, place in self.blocks:
            if o.dx[position]:
                yield walks.transpose(family, (columns, rows), (1, 0), d["weights"] + place, o.dx[position] + start)

    def _arriving(self, o: Operands, d: dict[str, Ref]) -> Commands:
        """The gradients of the outputs in cuDNN's layout. That of the last step counts as one of the final state."""
        op, family, events = self.problem.op, self.family, self.shape(o)[0]
        state, sequence = (events, self.slots, op.hidden), (events, self.steps, op.width)
        for given, name, shape in (
            (op.sequence and o.dy[0], "y", sequence),
            (o.dy[1], "last_h", state),
            (o.dy[2], "last_c", state),
        ):
            yield (
                walks.transpose(family, shape, _SWAP, given, d[name])
                if given
                else walks.fill(family, d[name], math.prod(shape))
            )
        if o.dy[0] and not op.sequence:
            last, shape = (
                d["last_h"] + (self.slots - op.directions) * events * op.hidden,
                (op.directions, events, op.hidden),
            )
            fields = walks.walk(shape, dense(shape), (op.hidden, op.width, 1))
            yield walks.strided(
                family, "combine", fields["count"], a=last, b=o.dy[0], y=last, kind=walks.arithmetic("add"), **fields
            )

    def _spaces(self, weights: Ref, work: Ref, o: Operands) -> tuple[Any, ...]:
        reserve = self.at(o, self.kept["reserve"]) if self.learns else None
        return self.weight_bytes, weights, self.work_bytes, work, self.reserve_bytes, reserve

    def _descriptors(self, events: int) -> tuple[cudnn.Descriptor, ...]:
        """Those of x, of y and of a state."""
        op = self.problem.op
        layout, state = (
            (cudnn.DATA_TYPES[self.dtype], _TIME_FIRST_PACKED, self.steps, events),
            (self.slots, events, op.hidden),
        )
        sequences = (
            cudnn.Descriptor("RNNData", "SetRNNDataDescriptor", *layout, width, (self.steps,) * events, None)
            for width in (self.features, op.width)
        )
        return *sequences, cudnn.tensor(self.dtype, state, dense(state))

    def _temporary_bytes(self, events: int) -> tuple[int, int]:
        work, reserve, x = ctypes.c_size_t(), ctypes.c_size_t(), self._descriptors(events)[0]
        with self.device:
            cudnn.LIBRARY(
                "GetRNNTempSpaceSizes",
                cudnn.handle(self.device),
                self.rnn,
                int(self.learns),
                x,
                *map(ctypes.byref, (work, reserve)),
            )
        return work.value, reserve.value

    def _blocks(self, nbytes: int) -> Iterator[_Block]:
        """cuDNN orders the gates as we do. Of its second bias we use only the block that a GRU's reset gate acts on."""
        op, item = self.problem.op, self.family.item
        columns, unused = op.gates * op.hidden, cudnn.Descriptor("Tensor")

        def places(slot: int, gate: int) -> list[int]:
            matrix, bias = ctypes.c_void_p(), ctypes.c_void_p()
            where = cudnn.handle(self.device), self.rnn, slot, nbytes, _SOMEWHERE, gate
            cudnn.LIBRARY("GetRNNWeightParams", *where, unused, ctypes.byref(matrix), unused, ctypes.byref(bias))
            return [((pointer.value or 0) - _SOMEWHERE) // item for pointer in (matrix, bias)]

        for slot in range(self.slots):
            layer, side = divmod(slot, op.directions)
            position, own_bias = 4 + 3 * layer, side * (columns + op.hidden * op.linear_before_reset)
            for which, rows in enumerate((op.width if layer else self.features, op.hidden)):
                first, last = places(slot, which * op.gates), places(slot, (which + 1) * op.gates - 1)
                assert [b - a for a, b in zip(first, last, strict=True)] == [
                    (columns - op.hidden) * n for n in (rows, 1)
                ]
                yield _Block(position + which, side * rows * columns, rows, columns, first[0])
                if not which:
                    yield _Block(position + 2, own_bias, 1, columns, first[1])
                elif op.linear_before_reset:
                    yield _Block(position + 2, own_bias + columns, 1, op.hidden, last[1])
