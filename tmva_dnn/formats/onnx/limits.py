"""The most that a file may ask for. Each limit is checked before memory is taken."""

import math

import numpy as np

from ...errors import FormatError
from ...graph import Tensor

FILE_BYTES = (1 << 31) - 1
EXTERNAL_BYTES = 1 << 33
TENSOR_BYTES = 1 << 32
AXES = 24
NODES = 1 << 18
NESTING = 16
WINDOW = 1 << 16
FOLDED_BYTES = 1 << 28
FOLDED_PER_STORED_BYTE = 16


def check_tensor(tensor: Tensor) -> None:
    """Open sizes count as 1."""
    if tensor.rank > AXES:
        raise FormatError(f"a tensor has {tensor.rank} axes, and the limit is {AXES}")
    sizes = [size for size in tensor.shape if isinstance(size, int)]
    if any(size < 0 for size in sizes):
        raise FormatError(f"the tensor {tensor} has a negative size")
    if math.prod(filter(None, sizes)) * np.dtype(tensor.dtype).itemsize > TENSOR_BYTES:
        raise FormatError(f"the tensor {tensor} is past the limit of {TENSOR_BYTES >> 30} GiB")
