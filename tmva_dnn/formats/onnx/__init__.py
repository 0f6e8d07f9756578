"""ONNX files, in and out. docs/onnx.md lists the operators and the limits."""

from ...errors import require

require("onnx", "onnx")

from .reading import Specializer, read  # noqa: E402
from .writing import write  # noqa: E402

__all__ = ["Specializer", "read", "write"]
