"""The C++ of each op. Importing the modules registers their writers."""

from . import arithmetic, images, moves, products, quantized, recurrent

__all__ = ["arithmetic", "images", "moves", "products", "quantized", "recurrent"]
