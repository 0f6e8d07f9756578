"""Writes a model's scores for the events of a dataset, one row for each, in order."""

import math
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..errors import OptionError
from ..labels import Labels
from ..model import Model, Path
from .dataset import Dataset
from .writing import Chunk, check_outputs, write


class Written(NamedTuple):
    """`unscored` counts the events whose score is NaN."""

    path: str
    events: int
    unscored: int


def write_scores(
    model: Model,
    data: Dataset,
    path: Path,
    *,
    tree: str | None = None,
    branch: str = "score",
    progress: bool = False,
) -> Written:
    """Write a friend tree, or a .parquet or .csv file, in memory that does not grow with the events."""
    from tqdm.auto import tqdm

    if not isinstance(data, Dataset):
        raise OptionError(f"data must be a Dataset, not {type(data).__name__}")
    for option, name in (("branch", branch), ("tree", "scores" if tree is None else tree)):
        if not isinstance(name, str) or not name.isidentifier():
            raise OptionError(f"the name of the {option} takes letters, digits and underscores, not {name!r}")
    check_outputs([path], data.paths)
    events = unscored = 0

    def chunks() -> Iterator[Chunk]:
        nonlocal events, unscored
        total = len(data) if progress else None
        with tqdm(total=total, desc="scoring", unit=" events", unit_scale=True, disable=not progress, delay=0.5) as bar:
            for scores in model._scores(data):
                scores = scores.reshape(len(scores), math.prod(scores.shape[1:]))
                yield dict(zip(_branches(branch, model.labels, scores.shape[1]), scores.T, strict=True))
                events, unscored = events + len(scores), unscored + int(np.isnan(scores).any(axis=1).sum())
                bar.update(len(scores))

    write(os.fspath(path), chunks(), tree)
    return Written(os.fspath(path), events, unscored)


def _branches(stem: str, labels: Labels, outputs: int) -> list[str]:
    if outputs == 1:
        return [stem]
    names = [re.sub(r"\W+", "_", name) for name in [target.name for target in labels.targets] or labels.classes]
    return [f"{stem}_{name}" for name in (names if len(set(names)) == len(names) == outputs else range(outputs))]
