"""Activations, the softmax, pooling and batch normalisation by cuDNN."""

import math
from typing import Any

from ....graph import ops
from ....schedule import Memory
from ...base import Problem
from ..arrays import dense
from ..commands import Command, Ref
from ..libraries import cudnn
from ..libraries.loading import scalar
from . import norm, walks
from .base import Commands, GpuKernel, Operands
from .cudnn_conv import window_arrays, window_objection

_ACTIVATIONS = {"sigmoid": 0, "relu": 1, "tanh": 2, "elu": 4}
_MAX, _AVERAGE_WITH_PADDING, _AVERAGE, _DETERMINISTIC_MAX = range(4)
_ACCURATE_SOFTMAX, _PER_CHANNEL = 1, 1
_SPATIAL = 1
_MOST_EVENTS = 65535


class _Cudnn(GpuKernel):
    name = "cudnn"
    can_slope = False

    @classmethod
    def declines(cls, problem: Problem, backend: Any) -> str | None:
        return "the tensor is empty" if not problem.input(0).count(1) else super().declines(problem, backend)

    def factors(self) -> tuple[Any, Any]:
        return scalar(1, self.dtype), scalar(0, self.dtype)

    def matrix(self, o: Operands) -> cudnn.Descriptor:
        """The first input as events of one pixel."""
        *leading, channels = self.shape(o)
        return cudnn.image(self.dtype, (math.prod(leading), channels))

    def call(self, function: str, *arguments: Any, written: list[Ref] | None = None) -> Command:
        """By default the last argument is the result."""
        return cudnn.command(self.device, function, *arguments, written=written or arguments[-1:])


class _Mapping(_Cudnn):
    """cuDNN's functions for activations and for pooling take the same arguments."""

    descriptor: cudnn.Descriptor

    def tensors(self, o: Operands) -> tuple[cudnn.Descriptor, cudnn.Descriptor]:
        raise NotImplementedError

    def run_forward(self, function: str, o: Operands) -> Commands:
        (one, zero), (x, y) = self.factors(), self.tensors(o)
        yield self.call(function, self.descriptor, one, x, o.x[0], zero, y, o.y[0])

    def run_backward(self, function: str, o: Operands) -> Commands:
        (one, zero), (x, y) = self.factors(), self.tensors(o)
        yield self.call(function, self.descriptor, one, y, o.y[0], y, o.dy[0], x, o.x[0], zero, x, o.dx[0])


class Activation(_Mapping):
    op = ops.Activation

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        return None if problem.op.kind in _ACTIVATIONS else f"cuDNN has no {problem.op.kind}"

    def book(self, memory: Memory) -> None:
        settings = _ACTIVATIONS[self.problem.op.kind], cudnn.PROPAGATE_NAN, self.problem.op.constants[0]
        self.descriptor = cudnn.Descriptor("Activation", "SetActivationDescriptor", *settings)

    def tensors(self, o: Operands) -> tuple[cudnn.Descriptor, cudnn.Descriptor]:
        flat = cudnn.image(self.dtype, (1, math.prod(self.shape(o))))
        return flat, flat

    def forward(self, o: Operands) -> Commands:
        return self.run_forward("ActivationForward", o)

    def backward(self, o: Operands) -> Commands:
        return self.run_backward("ActivationBackward", o)


class Pool(_Mapping):
    op = ops.Pool

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        windows = problem.op.windows
        if len(windows) > 3 or any(window.dilation > 1 or window.before >= window.kernel for window in windows):
            return "cuDNN pools over at most three axes, without dilation"
        if problem.op.count_padding and any(window.after < window.before for window in windows):
            return "cuDNN would count padding that is not there"
        return window_objection(problem)

    def book(self, memory: Memory) -> None:
        """The quicker maximum adds up its gradients in any order, which shows only where windows overlap."""
        op, arrays = self.problem.op, window_arrays(self.problem)
        maximum = _DETERMINISTIC_MAX if any(window.kernel > window.stride for window in op.windows) else _MAX
        mode = maximum if op.kind == "max" else _AVERAGE_WITH_PADDING if op.count_padding else _AVERAGE
        geometry = len(arrays["kernel"]), arrays["kernel"], arrays["before"], arrays["stride"]
        self.can_slope = op.kind == "max"
        self.descriptor = cudnn.Descriptor("Pooling", "SetPoolingNdDescriptor", mode, cudnn.PROPAGATE_NAN, *geometry)

    def tensors(self, o: Operands) -> tuple[cudnn.Descriptor, cudnn.Descriptor]:
        return cudnn.image(self.dtype, self.shape(o)), cudnn.image(self.dtype, self.problem.output.sized(o.events))

    def forward(self, o: Operands) -> Commands:
        return self.run_forward("PoolingForward", o)

    def backward(self, o: Operands) -> Commands:
        """A maximum is an x, so the slope of the function that made it can be applied to the fewer gradients of y."""
        if self.slope:
            yield self.apply_slope(o, self.slope)
        yield from self.run_backward("PoolingBackward", o)


class Softmax(_Cudnn):
    op = ops.Softmax

    def forward(self, o: Operands) -> Commands:
        (one, zero), rows = self.factors(), self.matrix(o)
        yield self.call("SoftmaxForward", _ACCURATE_SOFTMAX, _PER_CHANNEL, one, rows, o.x[0], zero, rows, o.y[0])

    def backward(self, o: Operands) -> Commands:
        (one, zero), rows = self.factors(), self.matrix(o)
        yield self.call(
            "SoftmaxBackward", _ACCURATE_SOFTMAX, _PER_CHANNEL, one, rows, o.y[0], rows, o.dy[0], zero, rows, o.dx[0]
        )


class Dropout(_Cudnn):
    """Only here to say why it is passed over."""

    op = ops.Dropout

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        return "cuDNN's generator would give other masks than the same seed gives on every other architecture"


class BatchNorm(_Cudnn, norm.BatchNorm):
    """cuDNN's kernels for training are ten times faster with channels first, so images are turned for them.

    A batch of a single value has no unbiased variance, so it goes to our kernels.
    """

    op = ops.BatchNorm

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        return "cuDNN cannot leave padding out of the statistics" if problem.has(5) else None

    def book(self, memory: Memory) -> None:
        super().book(memory)
        problem, learns = self.problem, any(self.problem.gradients)
        counts = [problem.input(position).count(problem.capacity) for position in range(3)]
        self.unwanted = [
            self.scratch(memory, f"gradient {position}", count * (learns and not problem.wants(position)), "backward")
            for position, count in enumerate(counts)
        ]
        self.turns = (
            problem.training
            and problem.input(0).rank > 2
            and problem.input(0).sized(problem.capacity)[0] <= _MOST_EVENTS
        )
        if self.turns:
            self.turned_x = memory.workspace("turned x", (counts[0],), self.dtype)
            self.turned_y = self.scratch(memory, "turned y", counts[0])
            self.turned_gradients = [
                self.scratch(memory, f"turned {n}", counts[0] * learns, "backward") for n in ("dy", "dx")
            ]

    def forward(self, o: Operands) -> Commands:
        if self.saved and self.rows(o) == 1:
            yield from super().forward(o)
            return
        x, y = (self.at(o, self.turned_x), self.at(o, self.turned_y)) if self.turns else (o.x[0], o.y[0])
        image, epsilon = self._image(o), self.problem.op.epsilon
        operands = _SPATIAL, *self.factors(), image, x, image, y, self._vector(o), o.x[1], o.x[2]
        if not self.saved:
            yield self.call("BatchNormalizationForwardInference", *operands, o.x[3], o.x[4], epsilon, written=[y])
            return
        statistics = self.momentum(o), o.x[3], o.x[4], epsilon, *self._saved(o)
        written = [y, o.x[3], o.x[4], self.at(o, self.saved)]
        training = self.call("BatchNormalizationForwardTraining", *operands, *statistics, written=written)
        yield from self._turned(o, training, (o.x[0], x), (y, o.y[0]))

    def backward(self, o: Operands) -> Commands:
        if self.rows(o) == 1:
            return super().backward(o)
        result, *sums = (ref or self.at(o, spare) for ref, spare in zip(o.dx, self.unwanted, strict=False))
        x, dy, dx, image = o.x[0], o.dy[0], result, self._image(o)
        if self.turns:
            x, dy, dx = (self.at(o, booking) for booking in (self.turned_x, *self.turned_gradients))
        operands = _SPATIAL, *self.factors(), *self.factors(), image, x, image, dy, image, dx
        vectors = self._vector(o), o.x[1], *sums, self.problem.op.epsilon, *self._saved(o)
        call = self.call("BatchNormalizationBackward", *operands, *vectors, written=[dx, *sums])
        return self._turned(o, call, (o.dy[0], dy), (dx, result))

    def _turned(self, o: Operands, call: Command, before: tuple[Ref, Ref], after: tuple[Ref, Ref]) -> Commands:
        """The call, between the copies that take its operand to channels first and its result back."""
        if not self.turns:
            return [call]
        events, *pixels, channels = self.shape(o)
        there = walks.transpose(self.family, (events, math.prod(pixels), channels), (0, 2, 1), *before)
        return [there, call, walks.transpose(self.family, (events, channels, math.prod(pixels)), (0, 2, 1), *after)]

    def _image(self, o: Operands) -> cudnn.Descriptor:
        """Unless they are turned, all rows are the pixels of one event, since cuDNN limits the number of events."""
        shape = self.shape(o)
        if not self.turns:
            return cudnn.image(self.dtype, (1, self.rows(o), 1, shape[-1]))
        sizes = shape[0], shape[-1], math.prod(shape[1:-1]), 1
        return cudnn.tensor(self.dtype, sizes, dense(sizes))

    def _vector(self, o: Operands) -> cudnn.Descriptor:
        channels = self.shape(o)[-1]
        return cudnn.tensor(self.dtype, (1, channels, 1, 1), (channels, 1, 1, 1))

    def _saved(self, o: Operands) -> tuple[Ref, Ref]:
        return self.at(o, self.saved), self.at(o, self.saved) + self.shape(o)[-1]
