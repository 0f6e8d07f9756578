"""Activations, the softmax, pooling and batch normalisation by cuDNN."""

import math
from typing import Any

from ....graph import ops
from ....schedule import Memory
from ...base import Problem
from ..commands import Command, Ref
from ..libraries import cudnn
from ..libraries.loading import scalar
from . import norm
from .base import Commands, GpuKernel, Operands
from .cudnn_conv import window_arrays, window_objection

_ACTIVATIONS = {"sigmoid": 0, "relu": 1, "tanh": 2, "elu": 4}
_AVERAGE_WITH_PADDING, _AVERAGE, _DETERMINISTIC_MAX = 1, 2, 3
_ACCURATE_SOFTMAX, _PER_CHANNEL = 1, 1
_SPATIAL = 1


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
        op, arrays = self.problem.op, window_arrays(self.problem)
        mode = _DETERMINISTIC_MAX if op.kind == "max" else _AVERAGE_WITH_PADDING if op.count_padding else _AVERAGE
        geometry = len(arrays["kernel"]), arrays["kernel"], arrays["before"], arrays["stride"]
        self.descriptor = cudnn.Descriptor("Pooling", "SetPoolingNdDescriptor", mode, cudnn.PROPAGATE_NAN, *geometry)

    def tensors(self, o: Operands) -> tuple[cudnn.Descriptor, cudnn.Descriptor]:
        return cudnn.image(self.dtype, self.shape(o)), cudnn.image(self.dtype, self.problem.output.sized(o.events))

    def forward(self, o: Operands) -> Commands:
        return self.run_forward("PoolingForward", o)

    def backward(self, o: Operands) -> Commands:
        return self.run_backward("PoolingBackward", o)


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
    """A batch of a single value has no unbiased variance, so it goes to our kernels."""

    op = ops.BatchNorm

    @classmethod
    def objection(cls, problem: Problem, backend: Any) -> str | None:
        return "cuDNN cannot leave padding out of the statistics" if problem.has(5) else None

    def book(self, memory: Memory) -> None:
        super().book(memory)
        problem = self.problem
        self.unwanted = [
            self.scratch(memory, f"gradient {position}", problem.input(position).count(problem.capacity), "backward")
            if any(problem.gradients) and not problem.wants(position)
            else None
            for position in range(3)
        ]

    def forward(self, o: Operands) -> Commands:
        rows, vector, epsilon = self._image(o), self._vector(o), self.problem.op.epsilon
        operands = _SPATIAL, *self.factors(), rows, o.x[0], rows, o.y[0], vector, o.x[1], o.x[2]
        if not self.saved:
            return [
                self.call("BatchNormalizationForwardInference", *operands, o.x[3], o.x[4], epsilon, written=o.y[:1])
            ]
        if self.rows(o) == 1:
            return super().forward(o)
        statistics = self.momentum(o), o.x[3], o.x[4], epsilon, *self._saved(o)
        written = [o.y[0], o.x[3], o.x[4], self.at(o, self.saved)]
        return [self.call("BatchNormalizationForwardTraining", *operands, *statistics, written=written)]

    def backward(self, o: Operands) -> Commands:
        if self.rows(o) == 1:
            return super().backward(o)
        rows, results = (
            self._image(o),
            [ref or self.at(o, spare) for ref, spare in zip(o.dx, self.unwanted, strict=False)],
        )
        operands = _SPATIAL, *self.factors(), *self.factors(), rows, o.x[0], rows, o.dy[0], rows, results[0]
        vectors = self._vector(o), o.x[1], *results[1:], self.problem.op.epsilon, *self._saved(o)
        return [self.call("BatchNormalizationBackward", *operands, *vectors, written=results)]

    def _image(self, o: Operands) -> cudnn.Descriptor:
        """All rows as the pixels of one event, since cuDNN limits the number of events."""
        return cudnn.image(self.dtype, (1, self.rows(o), 1, self.shape(o)[-1]))

    def _vector(self, o: Operands) -> cudnn.Descriptor:
        channels = self.shape(o)[-1]
        return cudnn.tensor(self.dtype, (1, channels, 1, 1), (channels, 1, 1, 1))

    def _saved(self, o: Operands) -> tuple[Ref, Ref]:
        return self.at(o, self.saved), self.at(o, self.saved) + self.shape(o)[-1]
