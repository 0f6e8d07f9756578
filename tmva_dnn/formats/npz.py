"""Our own model file: a .npz of plain arrays, one of which holds a JSON description. docs/files.md has the format."""

import json
import math
import os
import zipfile
from typing import Any

import numpy as np

from ..errors import FormatError
from ..records import Array, describe, restore
from .atomic import replacing

VERSION = 1
_MOST_BYTES = 1 << 33


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}
    text = json.dumps({"format": "tmva_dnn", "version": VERSION, "content": describe(content, arrays)})
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, description=np.frombuffer(text.encode(), np.uint8), **arrays)


def read(path: str | os.PathLike[str]) -> Any:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
            raise FormatError(f"it unpacks to more than the limit of {_MOST_BYTES >> 30} GiB")
        if "description.npy" not in archive.namelist():
            raise FormatError("it holds arrays, but no model of tmva_dnn")
        arrays = {member.filename.removesuffix(".npy"): _array(archive, member) for member in archive.infolist()}
    header = json.loads(arrays["description"].tobytes())
    if header["format"] != "tmva_dnn" or header["version"] != VERSION:
        raise FormatError(
            f"it has format version {header['version']}, and this tmva_dnn reads version {VERSION}; upgrade"
        )
    return restore(header["content"], arrays)


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    """Read an array, once its header is known not to ask for more memory than the member holds."""
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise FormatError(f"the array {member.filename} is damaged")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)
