"""The most that an ONNX file may ask for, beside the limits of all formats. Each is checked before memory is taken."""

from ..limits import AXES, WINDOW, check_tensor

__all__ = ["AXES", "WINDOW", "check_tensor"]

FILE_BYTES = (1 << 31) - 1
EXTERNAL_BYTES = 1 << 33
NODES = 1 << 18
NESTING = 16
FOLDED_BYTES = 1 << 28
FOLDED_PER_STORED_BYTE = 16
