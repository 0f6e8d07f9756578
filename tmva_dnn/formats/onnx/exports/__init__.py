"""How each op of the graph is written in ONNX's operators. Importing this package fills `draft.EXPORTS`."""

from . import functions, layers, sequences, tensors

__all__ = ["functions", "layers", "sequences", "tensors"]
