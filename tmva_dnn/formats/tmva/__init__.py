"""TMVA's weight files and booking strings. docs/tmva.md lists where we differ from TMVA."""

from .reading import read
from .writing import write

__all__ = ["read", "write"]
