"""The entry points of the `cuda` and `cudnn` architectures."""

import importlib.util
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from ...errors import OptionError, require
from ...graph import Graph
from ...inputs import on_device
from ...records import Array
from ...schedule import Schedule, optimized
from ..base import Backend, Engine, Kernel, Objective, Passes, Trainer
from ..options import Options
from .arrays import DeviceArray, Foreign, to_host
from .compiler import find_nvcc
from .driver import device_count, open_device
from .engine import GpuEngine
from .kernels import CUDNN, OURS, chain, ragged
from .kernels.conv import ALGORITHMS, with_pools
from .kernels.pointwise import with_dropouts
from .libraries import cublas, cudnn
from .passes import GpuPasses
from .program import ALIGNMENT
from .trainer import GpuTrainer

_FAST_TENSOR_CORES = ((8, 0), (9, 0), (10, 0), (10, 3))
"""The data-centre GPUs, on which three TF32 products take less time than one in float32."""


class CudaBackend(Backend):
    """Takes the fastest implementation of each op. The host does next to nothing, so `threads` has nothing to limit."""

    name = "cuda"
    kernels: Sequence[type[Kernel]] = OURS
    takes_device_arrays = True
    prefers_libraries: ClassVar[bool] = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        options.allow(
            self.name, precision=("full", "tf32"), **{name: ("auto", *known) for name, known in ALGORITHMS.items()}
        )
        if not importlib.util.find_spec("pycuda"):  # Importing it takes time, and a warm cache does without.
            require("pycuda", "cuda")
        self.device = open_device(options.device or 0)
        find_nvcc()
        if options.precision == "tf32" and self.device.capability < (8, 0):
            raise OptionError(f"precision='tf32' needs compute capability 8.0, which the {self.device.name} lacks")

    def describe(self) -> str:
        return f"{self.name} ({self.device.name}, device {self.device.number})"

    def changed(self, **options: Any) -> Self:
        return type(self)(self.options.changed(**options))

    def for_rank(self, local_rank: int, sharing: int) -> Self:
        return self.changed(device=local_rank % device_count()) if self.options.device is None else self

    def tensor_products(self, dtype: str) -> int:
        """How many TF32 products make up one of ours; see fragment.cuh."""
        if dtype != "float32":
            return 0
        return 1 if self.options.precision == "tf32" else 3 * (self.device.capability in _FAST_TENSOR_CORES)

    def prepare(self, graph: Graph, *, training: bool) -> Graph:
        graph = optimized(graph, training=training)
        if self.prefers_libraries:
            return graph
        if self.tensor_products("float32") == 3 and self.options.conv_forward in ("auto", "implicit"):
            graph = with_pools(graph, training=training)
        return with_dropouts(graph) if training else ragged.without_padding(chain.merged(ragged.unclamped(graph), self))

    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        return DeviceArray(self.device, shape, dtype)

    def borrow(self, name: str, buffer: object, nbytes: int) -> Any:
        given = Foreign(buffer) if on_device(buffer) else None
        if given is None or given.strides or buffer.__cuda_array_interface__["data"][1]:  # type: ignore[attr-defined]
            raise OptionError(f"{name} must be a contiguous, writable array on the device, as allocate() makes it")
        if given.nbytes < nbytes:
            raise OptionError(f"{name} has {given.nbytes} bytes, but needs {nbytes}")
        if given.address % ALIGNMENT:
            raise OptionError(f"{name} must be aligned to {ALIGNMENT} bytes, as allocate() does it")
        return _Bytes(buffer, nbytes)

    def to_host(self, array: Any) -> Array:
        return to_host(array) if on_device(array) else super().to_host(array)

    def engine(self, graph: Graph) -> Engine:
        return GpuEngine(self.prepare(graph, training=False), self)

    def passes(self, schedule: Schedule, capacity: int) -> Passes:
        return GpuPasses(schedule, capacity, self)

    def trainer(self, objective: Objective) -> Trainer:
        return GpuTrainer(objective, self)


class CudnnBackend(CudaBackend):
    """Takes cuDNN and cuBLAS wherever they compute what the op defines, and our kernels elsewhere."""

    name = "cudnn"
    kernels = (*CUDNN, *OURS)
    prefers_libraries = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        cublas.LIBRARY.load()
        cudnn.LIBRARY.load()

    def describe(self) -> str:
        return f"{super().describe()[:-1]}, cuDNN {cudnn.version()})"


class _Bytes:
    """The first bytes of a caller's device array, which this keeps alive."""

    def __init__(self, owner: Any, nbytes: int) -> None:
        self.owner = owner
        described = owner.__cuda_array_interface__
        self.__cuda_array_interface__ = described | {"shape": (nbytes,), "typestr": "|u1", "strides": None}
