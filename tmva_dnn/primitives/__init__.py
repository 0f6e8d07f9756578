"""The kernels without a network: describe a problem, get a primitive for an architecture, call it on arrays."""

from .basic import Activation, Affine, BatchNorm, Binary, Dense, Dropout, Loss, Reduce, Softmax, Transpose
from .images import Conv, Pool
from .int8 import Int8Recurrent
from .primitive import Primitive, Result
from .problem import Problem
from .sequences import Recurrent, SequencePool

__all__ = [
    "Activation",
    "Affine",
    "BatchNorm",
    "Binary",
    "Conv",
    "Dense",
    "Dropout",
    "Int8Recurrent",
    "Loss",
    "Pool",
    "Primitive",
    "Problem",
    "Recurrent",
    "Reduce",
    "Result",
    "SequencePool",
    "Softmax",
    "Transpose",
]
