"""Transforms of inputs and regression targets, which become part of the graph."""

from .base import Transform

__all__ = ["Transform"]
