"""Matrix products by cuBLAS, in row-major terms."""

import ctypes
from typing import Any

from ....errors import ArchitectureError
from ..arrays import DeviceArray
from ..driver import Device
from .loading import Library, scalar

_GEMM = "piiiiippilpilppili"
_WORKSPACE_BYTES = 1 << 25
_DEFAULT_MATH, _TF32_MATH = 0, 3


def _failure(function: str, status: int) -> Exception:
    name = LIBRARY.load().cublasGetStatusName
    name.restype = ctypes.c_char_p
    return ArchitectureError(f"{function} failed with {name(status).decode()}")


LIBRARY = Library(
    "cublas",
    "nvidia-cublas",
    {
        "Create_v2": "p",
        "SetStream_v2": "pp",
        "SetWorkspace_v2": "ppz",
        "SetMathMode": "pi",
        "SgemmStridedBatched": _GEMM,
        "DgemmStridedBatched": _GEMM,
        "Sgemm_v2": "piiiiippipippi",
        "Dgemm_v2": "piiiiippipippi",
    },
    _failure,
)


def multiply(
    device: Device,
    dtype: str,
    tf32: bool,
    sizes: tuple[int, ...],
    turned: tuple[bool, bool],
    stream: Any,
    *matrices: Any,
) -> None:
    """out = a b + beta out. `sizes` are the rows, columns, depth, batches and beta.

    `matrices` has the address, the stride and the step between batches of a, b and out. `turned` tells whether a and b
    are stored transposed. cuBLAS is column-major, so it is asked for the transposed product.
    """
    handle, workspace = device.kept(
        "cublas", lambda: (LIBRARY.create("Create_v2"), DeviceArray(device, (_WORKSPACE_BYTES,)))
    )
    LIBRARY("SetStream_v2", handle, int(stream))
    LIBRARY("SetWorkspace_v2", handle, workspace.address, workspace.nbytes)
    LIBRARY("SetMathMode", handle, _TF32_MATH if tf32 else _DEFAULT_MATH)
    rows, columns, depth, batches, beta = sizes
    used = 2 + (batches > 1)
    a, b, out = (matrices[first : first + used] for first in (0, 3, 6))
    function = ("S" if dtype == "float32" else "D") + ("gemmStridedBatched" if batches > 1 else "gemm_v2")
    shape = int(turned[1]), int(turned[0]), columns, rows, depth
    LIBRARY(function, handle, *shape, scalar(1, dtype), *b, *a, scalar(beta, dtype), *out, *[batches] * (batches > 1))
