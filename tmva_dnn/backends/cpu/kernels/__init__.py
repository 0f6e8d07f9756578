"""The Python side of the CPU kernels: each books its memory and describes its step to the Cython side."""

from . import arithmetic, planes, pointwise, quantized, strided
from .conv import Conv
from .dense import Dense
from .fallback import Fallback
from .layer_norm import LayerNorm
from .norm import BatchNorm
from .pool import Depthwise, Pool
from .recurrent import Recurrent
from .time_first import TimeFirst

KERNELS = (
    Dense,
    Depthwise,
    Conv,
    Pool,
    planes.PlaneConv,
    planes.PlaneAverage,
    planes.PlanePool,
    planes.PlaneNorm,
    planes.PlaneSoftmax,
    Recurrent,
    TimeFirst,
    BatchNorm,
    LayerNorm,
    pointwise.Activation,
    pointwise.Dropout,
    pointwise.Interpolate,
    pointwise.Loss,
    pointwise.Mask,
    pointwise.SequencePool,
    pointwise.Softmax,
    quantized.Dequantize,
    quantized.Int8Recurrent,
    quantized.Quantize,
    arithmetic.Binary,
    strided.Concat,
    strided.Expand,
    arithmetic.Reduce,
    strided.Reshape,
    strided.Slice,
    strided.Transpose,
    strided.Cast,
    strided.Compare,
    strided.Gather,
    strided.MatMul,
    strided.TopK,
    strided.Where,
    Fallback,
)
