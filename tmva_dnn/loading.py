"""`load`: opens a model file of any supported format."""

import os
import zipfile
import zlib
from pathlib import PurePath
from typing import Any

from .backends.options import Options
from .backends.registry import Placement
from .errors import Error, FormatError
from .formats import npz
from .formats.stored import checked
from .model import Model, Path
from .network import Network
from .quantized import Quantized

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError, RuntimeError)


def load(path: Path, architecture: str = "auto", threads: int | None = None, **options: Any) -> Model:
    """Open a TMVA .xml, an .onnx or, under any other name, a file that `save` wrote."""
    Placement(architecture, Options().changed(threads=threads, **options))
    suffix = PurePath(path).suffix.lower()
    if suffix == ".onnx":
        from .formats import onnx

        graph, labels = onnx.read(path)
        model = Model(graph, architecture, threads, **options)
        model.labels = labels
        return model
    if suffix == ".xml":
        from .formats import tmva

        return _restored(tmva.read(path), architecture, threads=threads, **options)
    try:
        return _restored(checked(npz.read(path)), architecture, threads=threads, **options)
    except _DAMAGE as error:
        reason = error if isinstance(error, Error) else f"it is damaged or no model file ({error!r})"
        raise FormatError(f"cannot load {os.fspath(path)}: {reason}") from error


def _restored(stored: Any, architecture: str, **options: Any) -> Model:
    kinds: dict[str, type[Model]] = {"graph": Model, "network": Network, "quantized": Quantized}
    return kinds[stored["kind"]]._restored(stored, architecture, **options)
