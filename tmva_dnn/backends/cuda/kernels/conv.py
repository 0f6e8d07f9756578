"""Convolution: each of its three passes takes the algorithm that was asked for, or the one that is found fastest."""

import math
from dataclasses import replace

from ....errors import ArchitectureError, OptionError
from ....graph import Graph, Node, Window, ops
from ....schedule import Memory, fuse_pools, prune
from ....schedule.fusion import rebuilt
from ..libraries import cudnn
from . import cudnn_conv, timing
from .base import Commands, Operands
from .conv_methods import DIRECT_CHANNELS, DIRECT_FILTERS, PASSES, Direct, Implicit, Method
from .cublas_conv import WrittenOut
from .dense import Affine
from .pool import Pool, Windowed

ALGORITHMS = {
    option: ("implicit", *["direct"] * (option != PASSES[2]), *cudnn_conv.NUMBERS[option]) for option in PASSES
}
_SHARES = (4, 64)
"""Into how many `cudnn` tries to cut the batch for the weights' gradient."""
_WORTH_TIMING = 1 << 27
"""The multiply-adds below which `cuda` takes its own algorithm unseen."""


def with_pools(graph: Graph, *, training: bool) -> Graph:
    """Merge small pooling windows that do not overlap into the convolutions that run on our tiles.

    Training takes only maxima, as the slope of the activation then follows from what is left.
    """

    def suits(node: Node) -> bool:
        if not isinstance(node.op, ops.Conv) or not node.op.pool or (training and node.op.pool.kind != "max"):
            return False
        x, windows = graph.types[str(node.inputs[0])], node.op.pool.windows
        plain = all(window == Window(window.kernel, window.kernel) for window in windows)
        small = math.prod(window.kernel for window in windows) in (2, 4, 8)
        direct = x.sized(1)[-1] <= DIRECT_CHANNELS and graph.types[node.output].sized(1)[-1] <= DIRECT_FILTERS
        return plain and small and x.dtype == "float32" and not direct

    merged = {node.outputs: node for node in fuse_pools(graph).nodes if suits(node)}
    return prune(rebuilt(graph, (merged.get(node.outputs, node) for node in graph.nodes))) if merged else graph


class Conv(Windowed, Affine):
    op = ops.Conv

    def book(self, memory: Memory) -> None:
        problem = self.problem
        self.unpooled, self.pool = problem, None
        if problem.op.pool and any(problem.gradients):
            op = replace(problem.op, pool=None)
            z = op.infer(*problem.inputs)
            self.unpooled = replace(problem, op=op, outputs=(z,))
            self.pool = Pool(replace(problem, op=problem.op.pool, inputs=(z,)), self.backend)
            self.pool.book(memory)
            self.dz = self.scratch(memory, "gradient of z", z.count(problem.capacity), "backward")
        needed = True, problem.wants(0), problem.wants(1) or problem.wants(2)
        self.methods = {option: self._chosen(option) for option, need in zip(PASSES, needed, strict=True) if need}
        self.scratchpads = {
            option: self.scratch(memory, option, method.scratch, "forward" if option == PASSES[0] else "backward")
            for option, method in self.methods.items()
        }
        self.book_spare_weight(memory)
        self.name = ", ".join(method.name for method in self.methods.values())

    def forward(self, o: Operands) -> Commands:
        winners = {"winners": self.at(o, self.pool.winners)} if self.pool else {}
        return self._run(o, PASSES[0], o.x[0], o.x[1], self.ending(o) | winners)

    def backward(self, o: Operands) -> Commands:
        yield from self.unwind(o)
        dz = self.at(o, self.dz) if self.pool else o.dy[0]
        if self.pool:
            yield from self.pool.backward(replace(o, dx=[dz]))
        if o.dx[0]:
            yield from self._run(o, PASSES[1], dz, o.x[1], self.data_ending(o))
        if o.dx[1] or o.dx[2]:
            yield from self._run(o, PASSES[2], o.x[0], dz, self.weight_ending(o))

    def _run(self, o: Operands, option: str, *arguments: object) -> Commands:
        return self.methods[option](self.shape(o)[0], self.at(o, self.scratchpads[option]), *arguments)  # type: ignore[arg-type]

    def _chosen(self, option: str) -> Method:
        problem, backend = self.problem, self.backend
        if problem.op.pool and option == PASSES[0]:
            return Implicit(problem, self.family, option, "implicit")
        if (name := getattr(backend.options, option)) != "auto":
            try:
                method = self._method(option, name)
            except ArchitectureError as error:
                raise OptionError(f"{option}={name!r}: {error}") from None
            if reason := self._objection(method):
                raise OptionError(f"{option}={name!r} cannot be honoured: {reason}")
            return method
        ours = self._usable(option, [name for name in ("direct", "implicit") if name in ALGORITHMS[option]])
        work = problem.op.work(problem.inputs, problem.outputs, problem.capacity)
        if not backend.prefers_libraries and work < _WORTH_TIMING:
            return ours[0]
        theirs = self._usable(option, cudnn_conv.trusted(option)) if cudnn.LIBRARY.present else []
        if not backend.prefers_libraries:
            return timing.fastest(ours + theirs)
        if option == PASSES[2] and theirs:
            more: list[Method] = [WrittenOut(self.unpooled, self.family, option, "cublas")]
            more += [cudnn_conv.CudnnMethod(self.unpooled, self.family, option, "cudnn_algo_1", n) for n in _SHARES]
            theirs += [method for method in more if not self._objection(method)]
        return timing.fastest(theirs or ours[:1])

    def _usable(self, option: str, names: list[str]) -> list[Method]:
        return [method for method in (self._method(option, name) for name in names) if not self._objection(method)]

    def _method(self, option: str, name: str) -> Method:
        kind = {"implicit": Implicit, "direct": Direct}.get(name, cudnn_conv.CudnnMethod)
        return kind(self.unpooled, self.family, option, name)

    def _objection(self, method: Method) -> str | None:
        limit, needed = self.backend.options.scratchpad_limit, method.scratch * self.family.item
        limit = self.device.total_bytes // 16 if limit is None else limit
        return method.objection or (
            f"it needs {needed} bytes, and scratchpad_limit is {limit}" if needed > limit else None
        )
