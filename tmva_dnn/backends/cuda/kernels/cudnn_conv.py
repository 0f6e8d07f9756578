"""cuDNN's algorithms for the passes of a convolution."""

import ctypes
import dataclasses
import math
from typing import Any

from ....schedule.memory import round_up
from ...base import Problem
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


class _Lean(Implicit):
    lean = True


class CudnnMethod(Method):
    """The scratchpad holds the weights in cuDNN's order, then its workspace, which the bias's sums use afterwards."""

    def prepare(self) -> None:
        problem, family = self.problem, self.family
        self.objection = window_objection(problem)
        if self.objection:
            return
        arrays, kind = window_arrays(problem), cudnn.DATA_TYPES[family.dtype]
        sizes = self.filters, self.channels // self.groups, *arrays["kernel"]
        self.filter = cudnn.Descriptor("Filter", "SetFilterNdDescriptor", kind, cudnn.NHWC, len(sizes), sizes)
        geometry = len(sizes) - 2, arrays["before"], arrays["stride"], arrays["dilation"], cudnn.CROSS_CORRELATION, kind
        self.convolution = cudnn.Descriptor("Convolution", "SetConvolutionNdDescriptor", *geometry)
        cudnn.LIBRARY("SetConvolutionGroupCount", self.convolution, self.groups)
        cudnn.LIBRARY(
            "SetConvolutionMathType",
            self.convolution,
            cudnn.TF32_MATH if family.tensor_products == 1 else cudnn.FMA_MATH,
        )
        self.number, self.table = (
            NUMBERS[self.option][self.name],
            Table(family, self.events * math.prod(self.slid), self.filters),
        )
        self.weights = round_up(problem.input(1).count(1), 256)
        needed = self._workspace_bytes(self._descriptors(self.events))
        if needed is None:
            self.objection = "cuDNN does not offer it for this convolution"
        self.workspace_bytes = needed or 0
        self.scratch = self.weights + max(
            -(-self.workspace_bytes // family.item), self.table.scratch * (self.option == PASSES[2])
        )

    def __call__(self, events: int, scratch: Any, a: Ref, b: Ref, ending: dict[str, Any]) -> Commands:
        family, descriptors = self.family, self._descriptors(events)
        needed = self._workspace_bytes(descriptors)
        if needed is None or needed > self.workspace_bytes:  # cuDNN promises nothing about smaller batches.
            yield from _Lean(self.problem, family, self.option, "implicit")(events, None, a, b, ending)
            return
        matrix, workspace = (self.problem.input(1).count(1) // self.filters, self.filters), scratch + self.weights
        by_filter = self.option == PASSES[2]
        if not by_filter:
            yield walks.transpose(family, matrix, (1, 0), b, scratch)
        first, second = (a, scratch) if self.option == PASSES[0] else (a, b) if by_filter else (scratch, a)
        result = scratch if by_filter else ending["out"]
        operands = scalar(1, family.dtype), descriptors[0], first, descriptors[1], second, self.convolution, self.number
        results = workspace, self.workspace_bytes, scalar(0, family.dtype), descriptors[2], result
        yield cudnn.command(
            family.backend.device, _FUNCTIONS[self.option], *operands, *results, written=[workspace, result]
        )
        if not by_filter:
            pixels = events * math.prod(self.slid if self.option == PASSES[0] else self.image)
            yield from finish(family, pixels, ending["out_stride"], ending)
            return
        yield walks.transpose(family, matrix[::-1], (1, 0), scratch, ending["out"])
        if ending.get("column_sums"):
            yield from self.table.column_sums(
                events * math.prod(self.slid), b, workspace, ending["column_sums"], self.filters
            )

    def _descriptors(self, events: int) -> tuple[cudnn.Descriptor, ...]:
        """The two operands and the result, in the order of cuDNN's function for this pass."""
        x = cudnn.image(self.family.dtype, (events, *self.image, self.channels))
        z = cudnn.image(self.family.dtype, (events, *self.slid, self.filters))
        return ((x, self.filter, z), (self.filter, z, x), (x, z, self.filter))[PASSES.index(self.option)]

    def _workspace_bytes(self, descriptors: tuple[cudnn.Descriptor, ...]) -> int | None:
        (first, second, result), nbytes, device = descriptors, ctypes.c_size_t(), self.family.backend.device
        problem = cudnn.handle(device), first, second, self.convolution, result, self.number
        with device:
            failed = cudnn.LIBRARY.status(f"Get{_FUNCTIONS[self.option]}WorkspaceSize", *problem, ctypes.byref(nbytes))
        return None if failed else nbytes.value
