"""Every op, each with its equations, shape rule, NumPy definition and gradient rule."""

from .activation import IDENTITY, Activation, Softmax
from .arithmetic import Binary, Reduce
from .base import Call, Op, StepState
from .conv import Conv
from .dense import Affine, Dense
from .dropout import Dropout
from .interpolate import Interpolate
from .layout import Concat, Reshape, Transpose
from .loss import Loss
from .normalization import BatchNorm
from .pool import Pool
from .recurrent import Recurrent
from .sequence import Mask, SequencePool

__all__ = [
    "IDENTITY",
    "Activation",
    "Affine",
    "BatchNorm",
    "Binary",
    "Call",
    "Concat",
    "Conv",
    "Dense",
    "Dropout",
    "Interpolate",
    "Loss",
    "Mask",
    "Op",
    "Pool",
    "Recurrent",
    "Reduce",
    "Reshape",
    "SequencePool",
    "Softmax",
    "StepState",
    "Transpose",
]
