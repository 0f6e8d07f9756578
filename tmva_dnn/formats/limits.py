"""The most that a model file of any format may ask for. Each limit is checked before memory is taken."""

import numpy as np

from ..errors import FormatError
from ..graph import Graph, Tensor

TENSOR_BYTES = 1 << 32
AXES = 24
WINDOW = 1 << 16


def check_tensor(tensor: Tensor) -> None:
    """Open sizes count as 1."""
    if tensor.rank > AXES:
        raise FormatError(f"a tensor has {tensor.rank} axes, and the limit is {AXES}")
    nbytes = np.dtype(tensor.dtype).itemsize
    for size in tensor.shape:
        if isinstance(size, int):
            if size < 0:
                raise FormatError(f"the tensor {tensor} has a negative size")
            nbytes *= size or 1
    if nbytes > TENSOR_BYTES:
        raise FormatError(f"the tensor {tensor} is past the limit of {TENSOR_BYTES >> 30} GiB")


def check_graph(graph: Graph) -> None:
    """Check every value and every window. A kernel is bounded by its padded input."""
    for tensor in set(graph.types.values()):
        check_tensor(tensor)
    for node in graph.nodes:
        for window in getattr(node.op, "windows", ()):
            if max(window.stride, window.dilation, window.before, window.after) > WINDOW:
                raise FormatError(f"{node.name}: a stride, dilation or padding is past the limit of {WINDOW}")
