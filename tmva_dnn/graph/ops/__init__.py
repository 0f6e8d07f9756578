"""Every op, each with its equations, shape rule, NumPy definition and gradient rule."""

from .activation import IDENTITY, Activation, Softmax
from .arithmetic import Binary, Reduce
from .base import Call, Op, StepState
from .conv import Conv
from .dense import Affine, Dense
from .dropout import Dropout
from .indexing import Gather, InRange, Scatter, Slice, TopK
from .interpolate import Interpolate
from .layout import Concat, Expand, Reshape, Transpose
from .logic import Cast, Compare, Where
from .loss import Loss
from .matmul import MatMul
from .normalization import BatchNorm
from .pool import Pool
from .quantized import Dequantize, Int8Recurrent, Quantize
from .recurrent import Recurrent
from .sequence import Mask, SequencePool
from .sources import Deferred, Random, Range

__all__ = [
    "IDENTITY",
    "Activation",
    "Affine",
    "BatchNorm",
    "Binary",
    "Call",
    "Cast",
    "Compare",
    "Concat",
    "Conv",
    "Deferred",
    "Dense",
    "Dequantize",
    "Dropout",
    "Expand",
    "Gather",
    "InRange",
    "Int8Recurrent",
    "Interpolate",
    "Loss",
    "Mask",
    "MatMul",
    "Op",
    "Pool",
    "Quantize",
    "Random",
    "Range",
    "Recurrent",
    "Reduce",
    "Reshape",
    "Scatter",
    "SequencePool",
    "Slice",
    "Softmax",
    "StepState",
    "TopK",
    "Transpose",
    "Where",
]
