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
from .base import Commands
from .conv_methods import PASSES, Implicit, Method
from .norm import Table
from .product import finish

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


def trusted(option: str) -> list[str]:
    """The algorithms that repeat their results and have the accuracy of float32."""
    return [name for name in NUMBERS[option] if name.endswith(("gemm", "algo_1", "winograd"))]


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
    """Our `shape`, and the `order` of its axes for cuDNN, which is its own inverse."""

    descriptor: cudnn.Descriptor
    shape: tuple[int, ...]
    order: tuple[int, ...]


class _Lean(Implicit):
    lean = True


class CudnnMethod(Method):
    """In float32 and float64 cuDNN's algorithms are made for channels first, so each call turns its tensors.

    The scratchpad holds the two operands and the result in that order, and then cuDNN's workspace.
    """

    def prepare(self) -> None:
        problem, family = self.problem, self.family
        self.objection = window_objection(problem)
        if self.objection:
            return
        arrays, kind = window_arrays(problem), cudnn.DATA_TYPES[family.dtype]
        sizes = self.filters, self.channels // self.groups, *arrays["kernel"]
        self.filter = cudnn.Descriptor("Filter", "SetFilterNdDescriptor", kind, cudnn.NCHW, len(sizes), sizes)
        geometry = len(sizes) - 2, arrays["before"], arrays["stride"], arrays["dilation"], cudnn.CROSS_CORRELATION, kind
        self.convolution = cudnn.Descriptor("Convolution", "SetConvolutionNdDescriptor", *geometry)
        cudnn.LIBRARY("SetConvolutionGroupCount", self.convolution, self.groups)
        math_type = cudnn.TF32_MATH if family.tensor_products == 1 else cudnn.FMA_MATH
        cudnn.LIBRARY("SetConvolutionMathType", self.convolution, math_type)
        self.number, tensors = NUMBERS[self.option][self.name], self._tensors(self.events)
        self.table = Table(family, self.events * math.prod(self.slid), self.filters)
        self.starts = [0, *itertools.accumulate(round_up(math.prod(tensor.shape), 256) for tensor in tensors)]
        needed = self._workspace_bytes(tensors)
        if needed is None:
            self.objection = "cuDNN does not offer it for this convolution"
        self.workspace_bytes = needed or 0
        self.scratch = self.starts[-1] + max(-(-self.workspace_bytes // family.item), self.table.scratch)

    def __call__(self, events: int, scratch: Any, a: Ref, b: Ref, ending: dict[str, Any]) -> Commands:
        family, tensors = self.family, self._tensors(events)
        needed = self._workspace_bytes(tensors)
        if needed is None or needed > self.workspace_bytes:  # cuDNN promises nothing about smaller batches.
            yield from _Lean(self.problem, family, self.option, "implicit")(events, None, a, b, ending)
            return
        (first, second, result), (*turned, workspace) = tensors, (scratch + start for start in self.starts)
        yield walks.transpose(family, first.shape, first.order, a, turned[0])
        yield walks.transpose(family, second.shape, second.order, b, turned[1])
        pairs = [(first.descriptor, turned[0]), (second.descriptor, turned[1])][:: self._direction]
        operands = scalar(1, family.dtype), *pairs[0], *pairs[1], self.convolution
        results = self.number, workspace, self.workspace_bytes, scalar(0, family.dtype), result.descriptor, turned[2]
        yield cudnn.command(family.backend.device, _FUNCTIONS[self.option], *operands, *results, written=[scratch])
        shape = tuple(result.shape[axis] for axis in result.order)
        yield walks.transpose(family, shape, result.order, turned[2], ending["out"])
        if self.option != PASSES[2]:
            yield from finish(family, math.prod(result.shape[:2]), result.shape[2], ending)
        elif sums := ending.get("column_sums"):
            yield from self.table.column_sums(math.prod(second.shape[:2]), b, workspace, sums, self.filters)

    def _tensors(self, events: int) -> tuple[_Tensor, ...]:
        """The two operands and the result of this pass."""

        def image(sizes: list[int], channels: int) -> _Tensor:
            theirs = (events, channels, *[1] * (2 - len(sizes)), *sizes)
            return _Tensor(
                cudnn.tensor(self.family.dtype, theirs, dense(theirs)), (events, math.prod(sizes), channels), (0, 2, 1)
            )

        x, z = image(self.image, self.channels), image(self.slid, self.filters)
        weight = _Tensor(self.filter, (self.taps, self.channels // self.groups, self.filters), (2, 1, 0))
        return ((x, weight, z), (z, weight, x), (x, z, weight))[PASSES.index(self.option)]

    @property
    def _direction(self) -> int:
        """For the gradient of x, cuDNN takes the weights first."""
        return -1 if self.option == PASSES[1] else 1

    def _workspace_bytes(self, tensors: tuple[_Tensor, ...]) -> int | None:
        (*operands, result), nbytes, device = (
            (t.descriptor for t in tensors),
            ctypes.c_size_t(),
            self.family.backend.device,
        )
        problem = cudnn.handle(device), *operands[:: self._direction], self.convolution, result, self.number
        with device:
            failed = cudnn.LIBRARY.status(f"Get{_FUNCTIONS[self.option]}WorkspaceSize", *problem, ctypes.byref(nbytes))
        return None if failed else nbytes.value
