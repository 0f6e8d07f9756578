"""Scores the files of a dataset on a Dask cluster, one task for each."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .data import scoring
from .data.dataset import Dataset
from .data.matching import aligned
from .data.writing import check_outputs
from .errors import OptionError, require
from .model import Model, Path
from .records import Array

__all__ = ["predict", "write_scores"]


def predict(client: Any, model: Model, data: Dataset, *, threads: int = 1) -> Array:
    """What `model.predict(data)` gives. `threads` is for each task, of which a worker runs several at once."""
    return np.concatenate(_run(client, _predict, model, threads, _files(model, data)))


def write_scores(
    client: Any,
    model: Model,
    data: Dataset,
    folder: Path,
    *,
    tree: str | None = None,
    branch: str = "score",
    threads: int = 1,
) -> list[scoring.Written]:
    """The workers write a friend tree for each file: those of a/x.root and b/x.root go to folder/a and folder/b."""
    files = _files(model, data)
    outputs = [os.path.join(os.path.abspath(folder), name) for name in _friend_names(files)]
    for output in outputs:
        os.makedirs(os.path.dirname(output), exist_ok=True)
    check_outputs(outputs, data.paths)
    return _run(client, scoring.write_scores, model, threads, files, outputs, tree=tree, branch=branch)


def _files(model: Model, data: Dataset) -> list[Dataset]:
    if not isinstance(data, Dataset):
        raise OptionError(f"data must be a Dataset, not {type(data).__name__}")
    return aligned(data, model.labels, "prediction")._by_file()


def _friend_names(files: Sequence[Dataset]) -> list[str]:
    """Paths from the folder that the files have in common. They name the tree if a file gives several."""
    if not all(file.paths for file in files):
        raise OptionError("write_scores needs files, not tables in memory; use predict for those")
    paths = [os.path.normpath(os.sep + file.paths[0].split("://")[-1].lstrip(os.sep)) for file in files]
    top, counts = os.path.commonpath([os.path.dirname(path) for path in paths]), Counter(paths)
    names = []
    for path, file in zip(paths, files, strict=True):
        tree = file._origins[0].tree if counts[path] > 1 else None
        stem = os.path.relpath(path, top).removesuffix(".root")
        names.append(".".join([stem, *([tree.replace("/", "_")] if tree else []), "scores.root"]))
    return names


def _predict(model: Model, data: Dataset) -> Any:
    return model.predict(data)


def _run(client: Any, task: Callable[..., Any], model: Model, threads: int, *lists: Any, **options: Any) -> list[Any]:
    """The model is one task's result, so that it travels once to each worker and outlives the loss of any."""
    if not isinstance(client, require("distributed", "dask").Client):
        raise OptionError(f"client must be a distributed.Client, not {type(client).__name__}")
    sent = copy.copy(model)
    sent.to(sent._placement.requested, threads=threads)
    shared = client.submit(_itself, sent, pure=False)
    futures = client.map(task, [shared] * len(lists[0]), *lists, pure=False, **options)
    try:
        return list(client.gather(futures))
    finally:
        client.cancel(futures)


def _itself(model: Model) -> Model:
    return model
