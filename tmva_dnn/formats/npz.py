"""Our own model file: a .npz of plain arrays, one of which holds a JSON description. docs/files.md has the format."""

import json
import math
import os
import re
import zipfile
from typing import Any

import numpy as np

from ..errors import FormatError, UnsupportedError
from ..records import Array, describe, restore
from .atomic import replacing

VERSION = 1
_MOST_DESCRIPTION_BYTES = 64 << 20
_FREE_BYTES, _MOST_INFLATION = 64 << 20, 100
# Version 1.0 of the .npy format. NumPy's own reader compiles this text as Python, which takes longer than all the rest.
_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00(..)\{'descr': '([<>|][biuf]\d\d?)', 'fortran_order': (True|False), "
    rb"'shape': \(([\d, ]{0,999})\),? ?\} *\n",
    re.DOTALL,
)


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
    """An array over the member's own bytes, so that its header cannot ask for more memory than those."""
    with archive.open(member) as file:
        data = file.read(member.file_size)
    if header := _HEADER.match(data):
        length, code, fortran, sizes = header.groups()
        shape, dtype, start = [*map(int, sizes.replace(b",", b" ").split())], np.dtype(code.decode()), header.end()
        if start == header.end(1) + int.from_bytes(length, "little") == len(data) - math.prod(shape) * dtype.itemsize:
            values = np.ndarray(shape, dtype, data, start, order="F" if fortran == b"True" else "C")
            fit = dtype.isnative and values.flags.c_contiguous and values.flags.aligned
            return values if fit else values.astype(dtype.newbyteorder("="), order="C")
    raise FormatError(f"the array {member.filename} is damaged")
