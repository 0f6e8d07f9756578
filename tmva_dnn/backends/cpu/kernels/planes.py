"""Work on channels-first images, where so few channels would leave most lanes of a channels-last pixel idle."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from ....graph import Graph, Node, Tensor, Window, known, ops
from ....schedule import Memory
from ...base import Problem
from . import conv_tables, conv_tiles
from .arithmetic import Reduce
from .base import Command, CpuKernel, Fields, Operands, Target, extent
from .pool import Pool, two_axes
from .strided import Walking

_TRANSPOSITION = 110  # the cost of a square of vectors, in multiply-adds of a vector
_MOST_SUMMED_PLANES = 512  # of a softmax, which adds them up one by one


def _geometry(windows: Sequence[Window], image: Tensor) -> tuple[Window, Window, int, int, int]:
    """Both windows, the channels, the height and the width."""
    (down, across), (height, width, channels) = two_axes(windows, image.shaped(1, *image.shape[2:], image.shape[1]))
    return down, across, channels, height, width


def _fits(op: ops.Conv | ops.Pool) -> bool:
    if op.channels_last or len(op.windows) > 2:
        return False
    if isinstance(op, ops.Pool):
        return op.windows[-1].stride == 1
    return op.groups == 1 and all(window.stride == 1 for window in op.windows)


def _pixels(op: ops.BatchNorm | ops.Softmax, x: Tensor) -> int:
    return x.shaped(*x.shape[op.axis + 1 :]).count(1)


def _averages_planes(op: ops.Op, x: Tensor) -> bool:
    if not isinstance(op, ops.Pool) or op.kind != "average" or op.channels_last:
        return False
    return all(w.kernel == size and not w.before + w.after for w, size in zip(op.windows, x.shape[2:], strict=True))


def takes_pool(op: ops.Conv, pool: ops.Pool, scaled: bool) -> bool:
    """Whether a convolution of planes can take these maxima from its sums, for which its ending must never fall."""
    plain = pool.kind == "max" and all(window == Window(window.kernel) for window in pool.windows)
    return _fits(op) and _fits(pool) and plain and op.activation.kind in ("identity", "relu") and not scaled


def pays_in_training(lanes: int, graph: Graph, node: Node, moved: bool) -> bool:
    """As `pays`. Only the softmax has a backward pass on planes."""
    op = node.op
    if not isinstance(op, ops.Softmax) or moved:
        return False
    x = graph.types[str(node.inputs[0])]
    return x.sized(1)[op.axis] <= _MOST_SUMMED_PLANES and _pixels(op, x) >= lanes


def pays(lanes: int, sides: Sequence[int], graph: Graph, node: Node, moved: bool) -> bool:
    """Whether a node is faster on planes, given whether its input has been `moved` to channels last."""
    op = node.op
    if isinstance(op, ops.Softmax):
        return pays_in_training(lanes, graph, node, moved)
    if isinstance(op, ops.BatchNorm):
        x = graph.types[str(node.inputs[0])]
        return not (moved or any(node.inputs[5:])) and op.axis > 0 and _pixels(op, x) >= lanes
    if isinstance(op, ops.Pool) and _averages_planes(op, graph.types[str(node.inputs[0])]):
        return not moved
    if not isinstance(op, ops.Conv | ops.Pool) or not _fits(op) or getattr(op, "pool", None):
        return False
    down, across, channels, height, width = _geometry(op.windows, graph.types[str(node.inputs[0])])
    rows, columns = down.outputs(height), across.outputs(width)
    if isinstance(op, ops.Pool):
        return not moved and 2 * columns >= lanes

    def vectors(count: int) -> int:
        return -(-count // lanes)

    filters, depth = known(graph.types[str(node.inputs[1])].shape[-1]), down.kernel * across.kernel * channels
    by_pixels = conv_tiles.direct_cost(down.kernel * across.kernel, channels, (rows, columns, filters), lanes)
    if conv_tiles.fits((down, across), op.groups):
        tiles = conv_tiles.Tiles.best(sides, channels, (rows, columns, filters), lanes, None)
        by_pixels /= max(1, tiles.gain())
    by_planes = vectors(rows * conv_tables.pitch(across, width)) * depth * max(1.15 * filters, 4)
    by_planes += 4 * (channels * height * vectors(width) + filters * rows * vectors(columns))
    by_planes += _TRANSPOSITION / 2 * vectors(filters) * vectors(rows * columns)
    turning = _TRANSPOSITION * vectors(channels) * vectors(height * width) * (channels > 1)
    return by_planes + turning * moved < by_pixels + turning * (not moved)


class PlaneConv(CpuKernel):
    op = ops.Conv
    name = "forward planes"

    @classmethod
    def applies(cls, problem: Problem, backend: Target) -> bool:
        op, scaled = problem.op, any(problem.inputs[3:])
        return (takes_pool(op, op.pool, scaled) if op.pool else _fits(op)) and not problem.gradients

    def book(self, memory: Memory) -> None:
        down, across, channels, height, width = _geometry(self.problem.op.windows, self.problem.input(0))
        pitch, lanes = conv_tables.pitch(across, width), self.native.VECTOR_LANES
        self.plane = (down.before + height + down.after) * pitch + across.before + across.after
        self.staging = memory.scratch("staging", (channels * self.plane + lanes,), self.dtype, private=True)
        sums = known(self.problem.output.shape[1]) * (down.outputs(height) * pitch + lanes) + lanes
        self.sums = memory.scratch("sums", (sums,), self.dtype, private=True)

    def forward(self, o: Operands) -> list[Command]:
        down, across, channels, height, width = _geometry(self.problem.op.windows, self.problem.input(0))
        pitch, filters = conv_tables.pitch(across, width), known(self.problem.output.shape[1])
        # (count, stride in the weights, stride in the planes) of the three sums; a segment takes the longest.
        *outer, (depth, a_step, b_step) = sorted(
            [
                (down.kernel, across.kernel * channels * filters, down.dilation * pitch),
                (across.kernel, channels * filters, across.dilation),
                (channels, filters, self.plane),
            ]
        )
        segments = [
            (i * outer[0][1] + j * outer[1][1], i * outer[0][2] + j * outer[1][2], depth)
            for i, j in itertools.product(range(outer[0][0]), range(outer[1][0]))
        ]
        pool = self.problem.op.pool
        *_, pool_height, pool_width = 1, 1, *(window.kernel for window in (pool.windows if pool else ()))
        fields = {
            "events": extent(self.problem.output, 1),
            "channels": channels,
            "x_height": height,
            "x_width": width,
            "filters": filters,
            "height": down.outputs(height),
            "width": across.outputs(width),
            "pool_height": pool_height,
            "pool_width": pool_width,
            "pitch": pitch,
            "a_step": a_step,
            "b_step": b_step,
            "plane": self.plane,
            "corner": down.before * pitch + across.before,
            "segments": self.table(segments),
            "segment_count": len(segments),
            "staging": o.at(self.staging),
            "staging_size": self.staging.nbytes // self.itemsize,
            "sums": o.at(self.sums),
            **dict(zip(("x", "weight", "bias"), o.inputs, strict=False)),
            "ending": self.ending(o),
            "y": o.outputs[0],
        }
        return [self.native.planes(fields)]


class PlaneNorm(CpuKernel):
    op: ClassVar[type[ops.Op]] = ops.BatchNorm
    name = "planes"

    @classmethod
    def applies(cls, problem: Problem, backend: Target) -> bool:
        return not (problem.training or problem.has(5)) and 0 < problem.op.axis < problem.output.rank - 1

    def forward(self, o: Operands) -> list[Command]:
        return [self.native.plane_norm(self._fields(o, self.problem.op.epsilon))]

    def _fields(self, o: Operands, epsilon: float) -> Fields:
        op, y = self.problem.op, self.problem.output
        sizes = {"events": extent(y, op.axis), "channels": y.shape[op.axis], "pixels": _pixels(op, y)}
        inputs = dict(zip(("x", "gamma", "beta", "mean", "variance"), o.inputs, strict=False))
        gradients = {"dy": o.output_gradients[0], "dx": o.input_gradients[0]}
        return {**sizes, **inputs, **gradients, "epsilon": epsilon, "y": o.outputs[0]}


class PlaneSoftmax(PlaneNorm):
    op = ops.Softmax

    @classmethod
    def applies(cls, problem: Problem, backend: Target) -> bool:
        return bool(problem.op.axis < problem.output.rank - 1)

    def forward(self, o: Operands) -> list[Command]:
        return [self.native.plane_softmax(self._fields(o, 0))]

    backward = forward


class PlaneAverage(Reduce):
    op = ops.Pool
    name = "planes"

    def __init__(self, problem: Problem, backend: Target) -> None:
        super().__init__(replace(problem, op=ops.Reduce("mean", tuple(range(2, problem.output.rank)))), backend)

    @classmethod
    def applies(cls, problem: Problem, backend: Target) -> bool:
        return _averages_planes(problem.op, problem.input(0))

    @classmethod
    def declines(cls, problem: Problem, backend: Target) -> str | None:
        return Walking.declines(problem, backend)


class PlanePool(Pool):
    """Each plane is an image with one channel."""

    name = "planes"

    @classmethod
    def applies(cls, problem: Problem, backend: Target) -> bool:
        return _fits(problem.op)

    def images(self) -> tuple[Tensor, int]:
        x = self.problem.input(0)
        return x.shaped(1, *x.shape[2:], 1), 2
