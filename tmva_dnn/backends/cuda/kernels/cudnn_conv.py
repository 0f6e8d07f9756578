"""cuDNN's algorithms for the passes of a convolution."""

import ctypes
import dataclasses
import itertools
import math
from typing import Any, NamedTuple

from ....schedule.memory import round_up
from ...base import Problem
from ..arrays import dense
from ..commands import Ref
from ..libraries import cudnn
from ..libraries.loading import scalar
from . import walks
from .base import Commands, Family
from .conv_methods import PASSES, Implicit, Method
from .norm import Table

_NAMES = (
    ("implicit_gemm", "implicit_precomp_gemm", "gemm", None, "fft", "fft_tiling", "winograd", "winograd_nonfused"),
    ("algo_0", "algo_1", "fft", "fft_tiling", "winograd", "winograd_nonfused"),
    ("algo_0", "algo_1", "fft", "algo_3", None, "winograd_nonfused", "fft_tiling"),
)
NUMBERS = {
    option: {f"cudnn_{name}": number for number, name in enumerate(names) if name}
    for option, names in zip(PASSES, _NAMES, strict=True)
}
_FUNCTIONS = dict(
    zip(PASSES, ("ConvolutionForward", "ConvolutionBackwardData", "ConvolutionBackwardFilter"), strict=True)
)
_IMAGES, _WEIGHTS = (0, 2, 1), (2, 1, 0)
"""The orders that take our axes to cuDNN's, and back."""


def trusted(option: str) -> list[str]:
    """The algorithms that repeat their results and have the accuracy of float32.

    An FFT mixes the errors of all pixels, which is harmless only in the weights' gradient, as that sums over them.
    """
    endings = "gemm", "algo_1", "winograd", *["fft"] * (option == PASSES[2])
    return [name for name in NUMBERS[option] if name.endswith(endings)]


def window_objection(problem: Problem) -> str | None:
    """cuDNN pads both ends of an axis alike, and rounds the number of outputs down."""
    for size, window in zip(problem.input(0).sized(1)[1:-1], problem.op.windows, strict=True):
        even = dataclasses.replace(window, after=window.before, ceil=False)
        if size + 2 * even.before < even.extent or even.outputs(size) != window.outputs(size):
            return "cuDNN has no uneven padding and no ceil mode"
    return None


def window_arrays(problem: Problem) -> dict[str, tuple[int, ...]]:
    """Each attribute of the windows, for at least two axes."""
    windows = problem.op.windows
    return {
        name: (int(name != "before"),) * (2 - len(windows)) + tuple(getattr(window, name) for window in windows)
        for name in ("kernel", "stride", "dilation", "before")
    }


class _Tensor(NamedTuple):
    """`shape` is ours: the events, pixels and channels, or the taps, channels and filters."""

    descriptor: cudnn.Descriptor
    shape: tuple[int, int, int]


class _Call(NamedTuple):
    """A pass for some number of events. `tensors` are its two operands and its result."""

    convolution: cudnn.Descriptor
    tensors: tuple[_Tensor, _Tensor, _Tensor]
    shares: int


class _Lean(Implicit):
    lean = True


class CudnnMethod(Method):
    """In float32 and float64 cuDNN's algorithms are made for channels first, so each call turns its tensors.

    The scratchpad holds the two operands and the result in that order, then the weights' shares and cuDNN's workspace.

    The one algorithm for the weights' gradient that repeats its result walks the whole batch in very few blocks. So the
    batch is cut into up to `most_shares`, which cuDNN sees as the groups of a convolution with fewer events.
    """

    def __init__(self, problem: Problem, family: Family, option: str, name: str, most_shares: int = 1) -> None:
        self.number, self.most_shares = NUMBERS[option][name], most_shares
        super().__init__(problem, family, option, f"{name} in up to {most_shares} shares" if most_shares > 1 else name)

    def prepare(self) -> None:
        self.objection = window_objection(self.problem)
        if self.objection:
            return
        call, self.table = self._call(self.events), Table(self.family, self.events * math.prod(self.slid), self.filters)
        counts = [math.prod(tensor.shape) for tensor in call.tensors]
        counts.append(counts[-1] * self.most_shares * (self.most_shares > 1))
        self.starts = [0, *itertools.accumulate(round_up(count, 256) for count in counts)]
        needed = self._workspace_bytes(call)
        if needed is None:
            self.objection = "cuDNN does not offer it for this convolution"
        self.workspace_bytes = needed or 0
        self.scratch = self.starts[-1] + max(-(-self.workspace_bytes // self.family.item), self.table.scratch)

    def __call__(self, events: int, scratch: Any, a: Ref, b: Ref, ending: dict[str, Any]) -> Commands:
        family, call = self.family, self._call(events)
        needed = self._workspace_bytes(call)
        if needed is None or needed > self.workspace_bytes:  # cuDNN promises nothing about smaller batches.
            yield from _Lean(self.problem, family, self.option, "implicit")(events, None, a, b, ending)
            return
        (first, second, result), (*turned, shares, workspace) = call.tensors, (scratch + start for start in self.starts)
        yield walks.transpose(family, first.shape, _IMAGES, a, turned[0])
        yield walks.transpose(family, second.shape, _IMAGES if self.option == PASSES[2] else _WEIGHTS, b, turned[1])
        pairs = [(first.descriptor, turned[0]), (second.descriptor, turned[1])][:: self._direction]
        operands = scalar(1, family.dtype), *pairs[0], *pairs[1], call.convolution, self.number, workspace
        results = scalar(0, family.dtype), result.descriptor, shares if call.shares > 1 else turned[2]
        function, device = _FUNCTIONS[self.option], family.backend.device
        yield cudnn.command(device, function, *operands, self.workspace_bytes, *results, written=[scratch])
        if self.option != PASSES[2]:
            yield walks.turn(family, [result.shape[axis] for axis in _IMAGES], turned[2], ending)
            return
        if call.shares > 1:
            yield walks.reduce(family, "add", (call.shares, math.prod(result.shape)), [0], shares, turned[2])
        yield walks.transpose(family, result.shape[::-1], _WEIGHTS, turned[2], ending["out"])
        if sums := ending.get("column_sums"):
            yield from self.table.column_sums(math.prod(second.shape[:2]), b, workspace, sums, self.filters)

    def _call(self, events: int) -> _Call:
        family, arrays = self.family, window_arrays(self.problem)
        shares = max(count for count in range(1, self.most_shares + 1) if events % count == 0)
        kind, channels = cudnn.DATA_TYPES[family.dtype], self.channels // self.groups
        geometry = len(arrays["kernel"]), arrays["before"], arrays["stride"], arrays["dilation"]
        convolution = cudnn.Descriptor(
            "Convolution", "SetConvolutionNdDescriptor", *geometry, cudnn.CROSS_CORRELATION, kind
        )
        cudnn.LIBRARY("SetConvolutionGroupCount", convolution, shares * self.groups)
        math_type = cudnn.TF32_MATH if family.tensor_products == 1 else cudnn.FMA_MATH
        cudnn.LIBRARY("SetConvolutionMathType", convolution, math_type)

        def image(sizes: list[int], channels: int) -> _Tensor:
            theirs = (events // shares, shares * channels, *[1] * (2 - len(sizes)), *sizes)
            return _Tensor(cudnn.tensor(family.dtype, theirs, dense(theirs)), (events, math.prod(sizes), channels))

        sizes = shares * self.filters, channels, *arrays["kernel"]
        descriptor = cudnn.Descriptor("Filter", "SetFilterNdDescriptor", kind, cudnn.NCHW, len(sizes), sizes)
        x, z = image(self.image, self.channels), image(self.slid, self.filters)
        weight = _Tensor(descriptor, (self.taps, channels, self.filters))
        return _Call(convolution, ((x, weight, z), (z, weight, x), (x, z, weight))[PASSES.index(self.option)], shares)

    @property
    def _direction(self) -> int:
        """For the gradient of x, cuDNN takes the weights first."""
        return -1 if self.option == PASSES[1] else 1

    def _workspace_bytes(self, call: _Call) -> int | None:
        *operands, result = (tensor.descriptor for tensor in call.tensors)
        nbytes, device = ctypes.c_size_t(), self.family.backend.device
        problem = cudnn.handle(device), *operands[:: self._direction], call.convolution, result, self.number
        with device:
            failed = cudnn.LIBRARY.status(f"Get{_FUNCTIONS[self.option]}WorkspaceSize", *problem, ctypes.byref(nbytes))
        return None if failed else nbytes.value
