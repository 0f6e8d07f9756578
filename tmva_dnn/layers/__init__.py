"""Layers: descriptions that add their ops and parameters to a graph."""

from .base import Layer
from .basic import Activation, BatchNorm, Dense, Dropout, Flatten, Join, Reshape
from .images import AveragePool1D, AveragePool2D, Conv1D, Conv2D, GlobalPool, MaxPool1D, MaxPool2D
from .sequences import GRU, LSTM, RNN, SequencePool

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Activation",
    "AveragePool1D",
    "AveragePool2D",
    "BatchNorm",
    "Conv1D",
    "Conv2D",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalPool",
    "Join",
    "Layer",
    "MaxPool1D",
    "MaxPool2D",
    "Reshape",
    "SequencePool",
]
