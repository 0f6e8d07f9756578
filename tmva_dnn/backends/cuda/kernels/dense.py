"""Dense layers and the product of two tensors, and the ending that dense layers share with convolution."""

import math
from typing import Any

from ....graph import ops
from ....schedule import Memory
from ...base import Problem
from . import walks
from .base import Commands, GpuKernel, Operands
from .product import Matrix, Product


class Affine(GpuKernel):
    can_slope = True

    def book_spare_weight(self, memory: Memory) -> None:
        """The bias's gradient comes with the weight's, which needs a place even if nobody wants it."""
        problem = self.problem
        unwanted = problem.wants(2) and not problem.wants(1)
        self.spare_weight = self.scratch(memory, "weight gradient", unwanted * problem.input(1).count(1), "backward")

    def ending(self, o: Operands) -> dict[str, Any]:
        vectors = {"bias": o.x[2], "scale": o.x[3], "shift": o.x[4]}
        return {
            "out": o.y[0],
            "out_stride": self.shape(o, 1)[-1],
            **vectors,
            "function": self.problem.op.activation,
        }

    def data_ending(self, o: Operands) -> dict[str, Any]:
        return {"out": o.dx[0], "out_stride": self.shape(o)[-1], **self.slope_arguments(o)}

    def weight_ending(self, o: Operands) -> dict[str, Any]:
        return {
            "out": o.dx[1] or self.at(o, self.spare_weight),
            "out_stride": self.shape(o, 1)[-1],
            "column_sums": o.dx[2],
        }

    def unwind(self, o: Operands) -> Commands:
        """Turn the gradient of y into that of z, in place."""
        if self.problem.op.activation != ops.IDENTITY and not self.sloped:
            yield self.apply_slope(o, self.problem.op.activation)


def dense_sizes(problem: Problem, events: int) -> tuple[int, int, int]:
    """A Dense layer's rows, inputs and outputs."""
    inputs, outputs = problem.input(1).sized(1)
    return math.prod(problem.input(0).sized(events)[:-1]), inputs, outputs


class Dense(Affine):
    op = ops.Dense

    def book(self, memory: Memory) -> None:
        rows, inputs, outputs = dense_sizes(self.problem, self.problem.capacity)
        self.product = Product(self.family, rows, outputs, inputs)
        self.name, self.shares = self.product.name, self.scratch(memory, "shares", self.product.scratch)
        self.book_backward(memory)

    def book_backward(self, memory: Memory) -> None:
        problem, family = self.problem, self.family
        rows, inputs, outputs = dense_sizes(problem, problem.capacity)
        if problem.wants(0):
            self.by_data = Product(family, rows, inputs, outputs)
            self.data_shares = self.scratch(memory, "data shares", self.by_data.scratch, "backward")
        if problem.wants(1) or problem.wants(2):
            self.by_weight = Product(family, inputs, outputs, rows, sums=True)
            self.weight_shares = self.scratch(memory, "weight shares", self.by_weight.scratch, "backward")
        self.book_spare_weight(memory)

    def forward(self, o: Operands) -> Commands:
        rows, inputs, outputs = dense_sizes(self.problem, o.events)
        x, weight = Matrix(o.x[0], inputs), Matrix(o.x[1], outputs)
        return self.product(x, weight, rows, inputs, self.at(o, self.shares), **self.ending(o))

    def backward(self, o: Operands) -> Commands:
        rows, inputs, outputs = dense_sizes(self.problem, o.events)
        x, weight, dz = Matrix(o.x[0], inputs, True), Matrix(o.x[1], outputs, True), Matrix(o.dy[0], outputs)
        yield from self.unwind(o)
        if o.dx[0]:
            yield from self.by_data(dz, weight, rows, outputs, self.at(o, self.data_shares), **self.data_ending(o))
        if o.dx[1] or o.dx[2]:
            yield from self.by_weight(x, dz, inputs, rows, self.at(o, self.weight_shares), **self.weight_ending(o))


class MatMul(GpuKernel):
    """An operand that is broadcast along only some of the leading axes is expanded first."""

    op = ops.MatMul

    def book(self, memory: Memory) -> None:
        problem = self.problem
        *leading, _, _ = problem.output.sized(problem.capacity)
        self.expanded = []
        for position in range(2):
            tensor = problem.input(position)
            partly = tensor.shape[:-2] != problem.output.shape[:-2] and set(tensor.shape[:-2]) != {1}
            elements = partly * math.prod((*leading, *tensor.sized(problem.capacity)[-2:]))
            self.expanded.append(self.scratch(memory, f"operand {position}", elements))

    def forward(self, o: Operands) -> Commands:
        *leading, rows, columns = self.problem.output.sized(o.events)
        matrices, depth = [], self.shape(o)[-1]
        for position, booking in enumerate(self.expanded):
            ref, shape = o.x[position], self.shape(o, position)
            if booking:
                whole = (*leading, *shape[-2:])
                yield walks.copy(self.family, whole, ref, walks.stretched(shape, len(shape)), self.at(o, booking))
                ref, shape = self.at(o, booking), whole
            matrices.append(Matrix(ref, shape[-1], step=math.prod(shape[-2:]) * (math.prod(shape[:-2]) > 1)))
        product = Product(self.family, rows, columns, depth, math.prod(leading), lean=True)
        yield from product(matrices[0], matrices[1], rows, depth, None, out=o.y[0], out_stride=columns)
