"""The host's side of the GPU kernels: each books its memory and describes its step as commands."""

from . import cudnn_layers, indexing, pointwise, strided
from .base import Int8
from .chain import ChainKernel
from .conv import Conv
from .cudnn_recurrent import CudnnRecurrent
from .dense import Dense, MatMul
from .narrow import NarrowDense
from .norm import BatchNorm
from .pool import Pool, WholePool
from .recurrent import Recurrent

OURS = (
    ChainKernel,
    NarrowDense,
    Dense,
    MatMul,
    Conv,
    WholePool,
    Pool,
    Recurrent,
    BatchNorm,
    pointwise.Activation,
    pointwise.ActivatedDropout,
    pointwise.Dropout,
    pointwise.Interpolate,
    pointwise.Loss,
    pointwise.Mask,
    pointwise.SequencePool,
    pointwise.Softmax,
    strided.Binary,
    strided.Cast,
    strided.Compare,
    strided.Concat,
    strided.Expand,
    strided.Reduce,
    strided.Reshape,
    strided.Slice,
    strided.Transpose,
    strided.Where,
    indexing.Gather,
    indexing.Scatter,
    indexing.TopK,
    Int8,
)
CUDNN = (
    CudnnRecurrent,
    cudnn_layers.Activation,
    cudnn_layers.BatchNorm,
    cudnn_layers.Dropout,
    cudnn_layers.Pool,
    cudnn_layers.Softmax,
)
