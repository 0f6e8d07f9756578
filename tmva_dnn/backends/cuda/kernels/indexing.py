"""Ops that pick or place elements along one axis."""

import math
from typing import Any

from ....graph import ops
from ...base import Problem
from ..arrays import dense
from . import walks
from .base import Commands, Operands
from .strided import Strided

_MOST_RANKED = 1 << 14


class Gather(Strided):
    op = ops.Gather

    def forward(self, o: Operands) -> Commands:
        axis, shape, result = self.problem.op.axis, self.shape(o), self.result(o)
        others = [stride * (i != axis) for i, stride in enumerate(walks.stretched(shape, len(shape)))]
        fields = walks.walk(result, others, walks.stretched(self.shape(o, 1), len(shape)))
        along = {"size": shape[axis], "stride": dense(shape)[axis]}
        yield walks.strided(self.family, "take", fields["count"], a=o.x[0], b=o.x[1], y=o.y[0], **along, **fields)


class Scatter(Strided):
    op = ops.Scatter

    def forward(self, o: Operands) -> Commands:
        op, shape = self.problem.op, self.shape(o)
        inner = dense(shape)[op.axis]
        lines = math.prod(shape[: op.axis]) * inner
        sizes = {"lines": lines, "size": shape[op.axis], "count": self.shape(o, 1)[op.axis], "inner": inner}
        kind = -1 if op.kind == "set" else walks.arithmetic(op.kind)
        yield walks.copy(self.family, shape, o.x[0], None, o.y[0])
        yield walks.strided(self.family, "scatter", lines, indices=o.x[1], updates=o.x[2], y=o.y[0], kind=kind, **sizes)


class TopK(Strided):
    op = ops.TopK

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        long = problem.input(0).sized(problem.capacity)[problem.op.axis] > _MOST_RANKED
        return f"it ranks at most {_MOST_RANKED} elements" if long else None

    def forward(self, o: Operands) -> Commands:
        op, shape = self.problem.op, self.shape(o)
        sizes = {
            "elements": math.prod(shape),
            "size": shape[op.axis],
            "count": op.count,
            "inner": dense(shape)[op.axis],
        }
        yield walks.strided(
            self.family, "rank_best", sizes["elements"], x=o.x[0], y=o.y[0], largest=op.largest, **sizes
        )
