"""From the bytes of a model file, and of the data files beside it, to messages and arrays."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]

from ...errors import FormatError, UnsupportedError
from ...graph import Tensor
from ...graph.tensor import DTYPES
from ...records import Array
from . import limits

CODES = {name: onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in DTYPES}
_NAMES: dict[int, str] = {code: name for name, code in CODES.items()}


def element_type(code: int) -> str:
    if code in _NAMES:
        return _NAMES[code]
    if code and code in onnx.TensorProto.DataType.values():
        raise UnsupportedError(f"the element type {onnx.TensorProto.DataType.Name(code).lower()} is not supported")
    raise FormatError(f"{code} is no element type")


def open_model(path: str | os.PathLike[str]) -> onnx.ModelProto:
    """The model, with its external data read in."""
    if os.path.getsize(path) > limits.FILE_BYTES:
        raise FormatError("it is larger than the 2 GiB that an ONNX file can hold")
    model = parse(np.fromfile(path, np.uint8).data)  # NumPy asks for huge pages, which saves page faults.
    external = [tensor for tensor in _tensors(model.graph) if tensor.data_location == onnx.TensorProto.EXTERNAL]
    if sum(_declared(tensor).nbytes(1) for tensor in external) > limits.EXTERNAL_BYTES:
        raise FormatError(f"its external data is past the limit of {limits.EXTERNAL_BYTES >> 30} GiB")
    if not external:
        return model
    folder = Path(path).absolute().parent.resolve()
    unread: dict[tuple[int, int], int] = {}
    for tensor in external:
        tensor.raw_data = _external_bytes(tensor, folder, unread)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model


def parse(data: bytes | memoryview) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise FormatError(f"it is damaged or no ONNX file ({error})") from None
    if not model.graph.output or not model.opset_import:
        raise FormatError("it is cut short or no ONNX model: it has no outputs or names no operator set")
    return model


def graphs(graph: onnx.GraphProto, depth: int = 0) -> Iterator[onnx.GraphProto]:
    """A graph and all that are nested in it."""
    if depth > limits.NESTING:
        raise FormatError(f"its subgraphs nest deeper than the limit of {limits.NESTING}")
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g, depth + 1)


def array(tensor: onnx.TensorProto) -> Array:
    declared = _declared(tensor)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise FormatError(f"the data of the tensor {tensor.name!r} is missing")
    try:
        values: Array = onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise FormatError(f"the tensor {tensor.name!r} does not hold the {declared} it declares ({error})") from None
    return values.view(np.uint8) != 0 if declared.dtype == "bool" else np.require(values, declared.dtype, "A")


def dense(sparse: onnx.SparseTensorProto) -> tuple[Tensor, Array, Array]:
    """The full type of a sparse tensor, its values, and their places in C order."""
    values, places = array(sparse.values), array(sparse.indices)
    tensor = Tensor(tuple(sparse.dims), values.dtype.name)
    limits.check_tensor(tensor)
    if places.ndim == 2:
        places = np.asarray(np.ravel_multi_index(tuple(places.T), tuple(sparse.dims)), np.int64)
    return tensor, values, places


def _declared(tensor: onnx.TensorProto) -> Tensor:
    declared = Tensor(tuple(tensor.dims), element_type(tensor.data_type))
    limits.check_tensor(declared)
    return declared


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    for part in graphs(graph):
        yield from part.initializer
        yield from (attribute.t for node in part.node for attribute in node.attribute if attribute.HasField("t"))


def _external_bytes(tensor: onnx.TensorProto, folder: Path, unread: dict[tuple[int, int], int]) -> bytes:
    """`unread` counts down how much more may be taken from each file, so that overlaps cannot multiply it."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, wanted = entries.get("location", ""), _declared(tensor).nbytes(1)
    what = f"the data file {location!r} of the tensor {tensor.name!r}"
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", wanted))
        path = Path(os.path.realpath(folder / location))
    except (ValueError, TypeError) as error:
        raise FormatError(f"{what} is wrongly described ({error})") from None
    if os.path.isabs(location) or not path.is_relative_to(folder):
        raise FormatError(f"{what} lies outside the model's folder")
    if not os.path.isfile(path):
        raise FormatError(f"{what} is missing; it belongs beside the model")
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        if length != wanted or not 0 <= offset <= status.st_size - length:
            raise FormatError(f"{what} does not hold {wanted} bytes at offset {offset}")
        key = status.st_dev, status.st_ino
        unread[key] = unread.get(key, limits.FOLDED_PER_STORED_BYTE * status.st_size) - length
        if unread[key] < 0:
            raise FormatError(f"{what} is read more than the limit of {limits.FOLDED_PER_STORED_BYTE} times over")
        file.seek(offset)
        return file.read(length)
