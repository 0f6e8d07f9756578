"""Transforms of inputs and regression targets, which become part of the graph."""

from .base import Transform
from .linear import PCA, Decorrelate, Normalize, Scale, Standardize
from .quantiles import Gaussianize, Uniformize

__all__ = ["PCA", "Decorrelate", "Gaussianize", "Normalize", "Scale", "Standardize", "Transform", "Uniformize"]
