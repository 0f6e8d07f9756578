"""The translation of each ONNX operator onto the graph's ops. Importing this package fills `nodes.OPERATORS`."""

from . import control, elementwise, images, indexing, products, recurrent, reductions, shapes, sources

__all__ = ["control", "elementwise", "images", "indexing", "products", "recurrent", "reductions", "shapes", "sources"]
