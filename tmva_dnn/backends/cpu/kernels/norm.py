"""Batch normalisation."""

from ....graph import ops
from ....schedule import Memory
from .base import Command, Fields, Operands, extent, last_size
from .pointwise import AlongLastAxis


class BatchNorm(AlongLastAxis):
    op = ops.BatchNorm
    name = "vector"

    def book(self, memory: Memory) -> None:
        self.channels = last_size(self.problem.output)
        self.chunkable = not self.problem.training
        self.factors = self.book_both(memory, "factors", (4, self.channels))
        if self.problem.training:
            self.sums = self.book_both(
                memory, "sums", (self.backend.threads, 2 * self.channels + 1), "float64", private=False
            )
            self.saved = memory.workspace("statistics", (self.backend.threads, 2, self.channels), self.dtype)
            self.book_partials(memory, 1, 1)
            self.book_partials(memory, 2, 1)

    def forward(self, o: Operands) -> list[Command]:
        return [self.native.norm(self._fields(o, 0))]

    def backward(self, o: Operands) -> list[Command]:
        gradients = {
            "dx": o.input_gradients[0],
            "dgamma": self.partial(o, 1)["first"],
            "dbeta": self.partial(o, 2)["first"],
        }
        return [self.native.norm_backward({"norm": self._fields(o, 1), "dy": o.output_gradients[0], **gradients})]

    def _fields(self, o: Operands, backward: int) -> Fields:
        problem, y = self.problem, self.problem.output
        return {
            "events": extent(y, min(1, y.rank - 1)),
            "rows": y.shaped(*y.shape[1:-1]).count(1),
            "channels": self.channels,
            "training": problem.training,
            "epsilon": problem.op.epsilon,
            "momentum": problem.op.momentum,
            **dict(zip(("x", "gamma", "beta", "mean", "variance", "lengths"), o.inputs, strict=False)),
            "y": o.outputs[0],
            "saved": o.at(self.saved) if problem.training else 0,
            "sums": o.at(self.sums[backward]) if problem.training else 0,
            "factors": o.at(self.factors[backward]),
        }
