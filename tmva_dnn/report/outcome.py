"""A sample beside a model's outputs for it, and the figures of merit that follow."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import metrics
from ..data.budget import most_events
from ..data.events import Events
from ..data.matching import for_evaluation
from ..data.splitting import Share
from ..errors import DataError, OptionError
from ..inputs import by_name, is_dataset, named_lengths, numbers
from ..model import Model
from ..records import Array

REJECTIONS = (10, 100, 1000)


@dataclass(frozen=True)
class Outcome:
    """`x` and `lengths` are by input name. `y` holds class numbers, or targets [events, outputs] like `scores`."""

    task: str
    x: dict[str, Array]
    lengths: dict[str, Array]
    y: Array
    weights: Array
    scores: Array

    def __len__(self) -> int:
        return len(self.y)

    @staticmethod
    def of(model: Model, given: Any, task: str | None, memory: int | str | None) -> "Outcome":
        shapes, events = model._event_shapes(), _events(model, given, memory)
        x = dict(zip(shapes, by_name("x", events.x, list(shapes)), strict=True))
        lengths = named_lengths(events.lengths, model._takes_lengths())
        lengths = {name: numbers("lengths", values) for name, values in lengths.items()}
        scores = _scores(model, x, lengths)
        y = numbers("y", events.y)
        weights = np.ones(len(scores)) if events.weights is None else numbers("weights", events.weights)
        if y.shape[:1] != (len(scores),) or weights.shape != (len(scores),):
            raise DataError(f"y and weights must have a row for each of the {len(scores):,} events")
        y = y.reshape(len(y), -1)
        task = task or _likely_task(y, scores)
        if task != "multiclass" and y.shape != scores.shape:
            raise DataError(f"y has {y.shape[1]} columns, and the model {scores.shape[1]} outputs")
        if task == "binary" and scores.shape[1] > 1:
            raise OptionError("a report needs a binary classifier to have one output")
        if task != "regression":
            y = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0]
            if not np.isin(y, range(classes := max(scores.shape[1], 2))).all():
                raise DataError(f"y must hold class numbers from 0 to {classes - 1}, as the model is a classifier")
        return Outcome(task, x, lengths, y, weights, scores)

    def rescored(self, model: Model, x: dict[str, Array]) -> "Outcome":
        return dataclasses.replace(self, x=x, scores=_scores(model, x, self.lengths))

    def subset(self, rows: Array) -> "Outcome":
        x, lengths = ({name: array[rows] for name, array in arrays.items()} for arrays in (self.x, self.lengths))
        return Outcome(self.task, x, lengths, self.y[rows], self.weights[rows], self.scores[rows])

    @property
    def classes(self) -> range:
        return range(0 if self.task == "regression" else max(self.scores.shape[1], 2))

    def against_rest(self) -> dict[int, tuple[Array, Array, Array]]:
        """The arguments of a ROC curve for the signal or, among several classes, for each one that has events."""
        if self.task == "binary":
            return {1: (self.y, self.scores[:, 0], self.weights)}
        return {k: (self.y == k, self.scores[:, k], self.weights) for k in self.classes if (self.y == k).any()}

    def own_scores(self, number: int) -> tuple[Array, Array]:
        """The scores and weights of one class's events; among several classes, the score for that class."""
        rows = self.y == number
        return self.scores[rows, 0 if self.task == "binary" else number], self.weights[rows]

    def mean(self, values: Array) -> Array:
        mean: Array = np.average(values, axis=0, weights=self.weights)
        return mean

    def merit(self) -> float:
        """The AUC, averaged over classes; for regression R², averaged over targets."""
        if self.task != "regression":
            return float(np.mean([metrics.auc(*arguments) for arguments in self.against_rest().values()]))
        spread = self.mean((self.y - self.mean(self.y)) ** 2)
        return float(np.mean(1 - self.mean((self.scores - self.y) ** 2) / np.where(spread > 0, spread, np.inf)))


def _events(model: Model, given: Any, memory: int | str | None) -> Events:
    if isinstance(given, tuple) and 2 <= len(given) <= 4:
        given = Events(*given)
    if is_dataset(given):
        given = for_evaluation(_fitting(model, given, memory), model.labels, model._event_shapes())
    elif not isinstance(given, Events):
        raise OptionError("a report takes a Dataset, Events or a tuple (x, y[, weights[, lengths]])")
    elif model._is_table(given.x):
        table = for_evaluation(given.x, model.labels, model._event_shapes())
        given = dataclasses.replace(given, x=table.x, lengths=table.lengths)
    if given.y is None:
        raise DataError("a report needs the truth: sources by class, a label or targets")
    events: Events = given
    return events


def _fitting(model: Model, data: Any, memory: int | str | None) -> Any:
    """The dataset or, if it is too large, a random part. Curves and tests need about as much again as 32 inputs."""
    shapes = [tuple(size for size in shape if isinstance(size, int)) for shape in model._event_shapes().values()]
    parts = -(-len(data) // max(most_events(memory, [*shapes, (32,)], "float32"), 1))
    if parts <= 1 or not data.paths:
        return data
    warnings.warn(f"to keep within its memory, the report uses one in {parts:,} of {len(data):,} events", stacklevel=5)
    return data._narrowed(Share(0, parts))


def _scores(model: Model, x: dict[str, Array], lengths: dict[str, Array]) -> Array:
    scores = np.asarray(model.predict(x, lengths or None), np.float64)
    if not len(scores):
        raise DataError("there are no events")
    scores = scores.reshape(len(scores), -1)
    for row in np.flatnonzero(~np.isfinite(scores).all(axis=1)):
        raise DataError(f"row {row} gets no finite score; cut away events whose variables are missing")
    return scores


def _likely_task(y: Array, scores: Array) -> str:
    """For models that do not record it, such as those from ONNX files."""
    if scores.shape[1] > 1 and y.shape[1] == 1:
        return "multiclass"
    return "binary" if scores.shape[1] == 1 and np.isin(y, (0, 1)).all() else "regression"
