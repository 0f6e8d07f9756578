"""`Report`: how well a model does on test events."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import metrics
from ..backends.explanation import table
from ..errors import whole
from ..formats.atomic import replacing
from ..model import Model, Path
from ..network import Network
from ..training.history import History
from . import plots
from .features import features, importances
from .outcome import REJECTIONS, Outcome
from .page import page, shown

_MOST_SHOWN = 24


class Report:
    """`test` and `train` are each a Dataset, Events or a tuple (x, y[, weights[, lengths]]); see docs/report.md."""

    def __init__(
        self,
        model: Model,
        test: Any,
        train: Any = None,
        history: History | None = None,
        *,
        title: str = "Training report",
        seed: int = 0,
        memory: int | str | None = None,
    ) -> None:
        self._model, self._history, self._title, self._seed = model, history, title, whole("seed", seed, 0)
        self._test = Outcome.of(model, test, model.task if isinstance(model, Network) else None, memory)
        self._train = None if train is None else Outcome.of(model, train, self._test.task, memory)
        self._features = list(features(self._test, model.labels))
        numbers, labels = self._test.classes, model.labels
        unnamed = ["background", "signal"] if self._test.task == "binary" else [f"class {k}" for k in numbers]
        self._classes = _names([f"class {name}" if name.isdigit() else name for name in labels.classes], unnamed)
        if self._test.task == "binary" and labels.classes == ("0", "1"):
            self._classes = unnamed
        outputs = range(self._test.scores.shape[1])
        self._targets = _names([target.name for target in labels.targets], [f"y[{k}]" for k in outputs])
        self.metrics: dict[str, float] = self._metrics()

    @functools.cached_property
    def importance(self) -> dict[str, float]:
        """By variable, how much the test AUC or R² falls when it is shuffled."""
        drops = importances(self._model, self._test, self._features, self._seed)
        several = len({feature.name for feature in self._features}) < len(self._features)
        names = [f"{feature.input}: {feature.name}" if several else feature.name for feature in self._features]
        return dict(zip(names, drops.tolist(), strict=True))

    def figures(self) -> dict[str, Any]:
        """New matplotlib figures by name. Of many variables they show the 24 most important."""
        test, train, classes = self._test, self._train, self._classes
        if test.task == "regression":
            figures = {"residuals": plots.residuals(test, train, self._targets[:_MOST_SHOWN])}
        else:
            figures = {"roc": plots.roc(test, train, classes), "scores": plots.scores(test, train, classes)}
        if self._history:
            figures["loss"] = plots.loss(self._history)
        names, drops = list(self.importance), np.array(list(self.importance.values()))
        chosen = np.sort(np.argsort(-drops)[:_MOST_SHOWN])
        figures["importance"] = plots.importance([names[i] for i in chosen], drops[chosen], self._merit_name)
        captions = [self._features[i].caption for i in chosen]
        values = np.array([self._features[i].values(test) for i in chosen])
        figures["inputs"] = plots.inputs(test, captions, values, classes)
        if test.task == "binary":
            figures["rejection"] = plots.roc(test, train, classes, rejection=True)
        elif test.task == "multiclass":
            figures["confusion"] = plots.confusion(test, classes)
        if len(chosen) > 1:
            figures["correlations"] = plots.correlations(test, captions, values, classes)
        return figures

    def save(self, path: Path) -> None:
        """Write one self-contained HTML page."""
        model = self._model.summary() if isinstance(self._model, Network) else "imported from a file"
        text = page(self._title, self.metrics, self.figures(), model)
        with replacing(path) as temporary:
            temporary.write_text(text, encoding="utf-8")

    def __repr__(self) -> str:
        return table([(name, shown(value)) for name, value in self.metrics.items()])

    @property
    def _merit_name(self) -> str:
        return {"binary": "AUC", "multiclass": "mean AUC", "regression": "R²"}[self._test.task]

    def _metrics(self) -> dict[str, float]:
        test, train = self._test, self._train
        found = {f"test {self._merit_name}": test.merit()}
        if train:
            found[f"training {self._merit_name}"] = train.merit()
        if test.task == "binary":
            for rejection in REJECTIONS:
                if np.count_nonzero(test.y == 0) >= rejection:
                    efficiency = metrics.signal_efficiency(*test.against_rest()[1], rejection=rejection)
                    found[f"signal efficiency at rejection {rejection}"] = efficiency
        elif test.task == "multiclass":
            found["accuracy"] = float(test.mean(test.scores.argmax(axis=1) == test.y))
        else:
            errors = test.scores - test.y
            for name, bias, square in zip(self._targets, test.mean(errors), test.mean(errors**2), strict=True):
                found |= {f"mean error, {name}": float(bias), f"RMS error, {name}": float(np.sqrt(max(square, 0)))}
        for number in test.classes if train else ():
            (a, a_weights), (b, b_weights) = test.own_scores(number), (train or test).own_scores(number)
            if len(a) and len(b):
                comparison = metrics.kolmogorov_smirnov(a, b, a_weights, b_weights)
                found[f"overtraining p-value, {self._classes[number]}"] = comparison.p_value
        return found | {"test events": len(test)} | ({"training events": len(train)} if train else {})


def _names(known: Sequence[str], unnamed: list[str]) -> list[str]:
    return list(known) if len(set(known)) == len(known) == len(unnamed) else unnamed
