"""Our own model file: a .npz of plain arrays, one of which holds a JSON description. docs/files.md has the format."""

import json
import math
import os
import tokenize
import zipfile
from typing import Any

import numpy as np

from ..errors import FormatError, UnsupportedError
from ..records import Array, describe, restore
from .atomic import replacing

VERSION = 1
_MOST_DESCRIPTION_BYTES = 64 << 20
_FREE_BYTES, _MOST_INFLATION = 64 << 20, 100


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}
    text = json.dumps({"format": "tmva_dnn", "version": VERSION, "content": describe(content, arrays)}).encode()
    if len(text) > _MOST_DESCRIPTION_BYTES:
        raise UnsupportedError(f"the description is longer than the limit of {_MOST_DESCRIPTION_BYTES >> 20} MiB")
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, description=np.frombuffer(text, np.uint8), **arrays)


def read(path: str | os.PathLike[str]) -> Any:
    """What `write` was given. Whether it is a model is for `stored.checked` to tell."""
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        _check_sizes(members, os.path.getsize(path))
        header = json.loads(_array(archive, members.pop("description")).tobytes())
        if header["format"] != "tmva_dnn":
            raise FormatError("it holds no model of tmva_dnn")
        if header["version"] != VERSION:
            raise FormatError(
                f"it has format version {header['version']}, and this tmva_dnn reads version {VERSION}; upgrade"
            )
        return restore(header["content"], {name: _array(archive, member) for name, member in members.items()})


def _check_sizes(members: dict[str, zipfile.ZipInfo], file_bytes: int) -> None:
    if "description" not in members:
        raise FormatError("it holds no model of tmva_dnn")
    if members["description"].file_size > _MOST_DESCRIPTION_BYTES + 1024:
        raise FormatError(f"its description is longer than the limit of {_MOST_DESCRIPTION_BYTES >> 20} MiB")
    if sum(member.file_size for member in members.values()) > max(_FREE_BYTES, _MOST_INFLATION * file_bytes):
        raise FormatError(f"it unpacks to more than the limit of {_MOST_INFLATION} times its size")
    for member in members.values():
        known = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if not known or not 0 <= member.header_offset <= file_bytes - member.compress_size:
            raise FormatError(f"the array {member.filename} is damaged")


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    """Read an array, once its header is known not to ask for more memory than the member holds."""
    with archive.open(member) as file:
        np.lib.format.read_magic(file)
        try:
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        except (SyntaxError, tokenize.TokenError) as error:
            raise FormatError(f"the array {member.filename} is damaged") from error
        nbytes = math.prod(shape) * dtype.itemsize
        if dtype.kind not in "biuf" or nbytes != member.file_size - file.tell():
            raise FormatError(f"the array {member.filename} is damaged")
        values = np.frombuffer(file.read(nbytes), dtype).reshape(shape, order="F" if fortran else "C")
    return values.astype(dtype.newbyteorder("="), order="C", copy=False)
