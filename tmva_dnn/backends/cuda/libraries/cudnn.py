"""cuDNN 9: its functions, the constants of its headers, and descriptors that release themselves."""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from typing import Any

from ....errors import ArchitectureError
from ..commands import LibraryCall, Ref
from ..driver import Device, DeviceMemoryError
from .loading import Library

DATA_TYPES = {"float32": 0, "float64": 1}
NCHW = 0
CROSS_CORRELATION = 1
PROPAGATE_NAN = 1
FMA_MATH, TF32_MATH = 3, 0
_OUT_OF_MEMORY = 4004
_DESCRIPTORS = ("Tensor", "Filter", "Convolution", "Pooling", "Activation", "RNN", "RNNData")


def _failure(function: str, status: int) -> Exception:
    if status == _OUT_OF_MEMORY:
        return DeviceMemoryError(f"the GPU is out of memory in {function}; free some, or lower batch_size")
    library, detail = LIBRARY.load(), ctypes.create_string_buffer(512)
    library.cudnnGetErrorString.restype = ctypes.c_char_p
    library.cudnnGetLastErrorString(detail, len(detail))
    return ArchitectureError(
        f"{function} failed with {library.cudnnGetErrorString(status).decode()} {detail.value.decode()}"
    )


LIBRARY = Library(
    "cudnn",
    "nvidia-cudnn-cu13",
    {
        **{f"{verb}{kind}Descriptor": "p" for verb in ("Create", "Destroy") for kind in _DESCRIPTORS},
        "Create": "p",
        "SetStream": "pp",
        "GetLastErrorString": "pz",
        "SetTensorNdDescriptor": "piipp",
        "SetFilterNdDescriptor": "piiip",
        "SetConvolutionNdDescriptor": "pipppii",
        "SetConvolutionGroupCount": "pi",
        "SetConvolutionMathType": "pi",
        "GetConvolutionForwardWorkspaceSize": "pppppip",
        "GetConvolutionBackwardDataWorkspaceSize": "pppppip",
        "GetConvolutionBackwardFilterWorkspaceSize": "pppppip",
        "ConvolutionForward": "pppppppipzppp",
        "ConvolutionBackwardData": "pppppppipzppp",
        "ConvolutionBackwardFilter": "pppppppipzppp",
        "SetPoolingNdDescriptor": "piiippp",
        "PoolingForward": "p" * 8,
        "PoolingBackward": "p" * 12,
        "BatchNormalizationForwardTraining": "pipppppppppdppdpp",
        "BatchNormalizationForwardInference": "pipppppppppppd",
        "BatchNormalizationBackward": "pi" + "p" * 14 + "dpp",
        "SetActivationDescriptor": "piid",
        "ActivationForward": "p" * 8,
        "ActivationBackward": "p" * 12,
        "SoftmaxForward": "piipppppp",
        "SoftmaxBackward": "piipppppppp",
        "SetRNNDescriptor_v8": "p" + "i" * 12 + "pu",
        "SetRNNDataDescriptor": "piiiiipp",
        "GetRNNTempSpaceSizes": "ppippp",
        "GetRNNWeightSpaceSize": "ppp",
        "GetRNNWeightParams": "ppizpipppp",
        "RNNForward": "ppi" + "p" * 11 + "zpzpzp",
        "RNNBackwardData_v8": "p" * 16 + "zpzpzp",
        "RNNBackwardWeights_v8": "ppi" + "p" * 7 + "zpzpzp",
    },
    _failure,
)


def version() -> str:
    number = LIBRARY.load().cudnnGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def handle(device: Device) -> Any:
    return device.kept("cudnn", lambda: LIBRARY.create("Create"))


class Descriptor:
    """Owns one descriptor, and stands for it as an argument. A tuple among the settings is passed as an int array."""

    def __init__(self, kind: str, setter: str | None = None, *settings: Any) -> None:
        self._as_parameter_ = LIBRARY.create(f"Create{kind}Descriptor")
        weakref.finalize(self, LIBRARY.status, f"Destroy{kind}Descriptor", self._as_parameter_).atexit = False
        if setter:
            LIBRARY(setter, self, *[(ctypes.c_int * len(s))(*s) if isinstance(s, tuple) else s for s in settings])


def tensor(dtype: str, sizes: Sequence[int], strides: Sequence[int]) -> Descriptor:
    return Descriptor("Tensor", "SetTensorNdDescriptor", DATA_TYPES[dtype], len(sizes), tuple(sizes), tuple(strides))


def image(dtype: str, shape: Sequence[int]) -> Descriptor:
    """A channels-last [events, *spatial, channels], with at least the two spatial axes that cuDNN wants."""
    shape = (shape[0], *[1] * (4 - len(shape)), *shape[1:])
    strides = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, strides[0] * size)
    return tensor(dtype, (shape[0], shape[-1], *shape[1:-1]), (strides[0], 1, *strides[1:-1]))


def command(device: Device, function: str, *arguments: Any, written: Sequence[Ref | None]) -> LibraryCall:
    """A call whose first argument, the handle, is left out."""
    return LibraryCall("cudnn", functools.partial(_on_stream, device, function), arguments, written)


def _on_stream(device: Device, function: str, stream: Any, *arguments: Any) -> None:
    LIBRARY("SetStream", own := handle(device), int(stream))
    LIBRARY(function, own, *arguments)
