"""The figures. They are made without pyplot, so they open no window and leave no global state."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import metrics
from ..errors import require
from ..records import Array
from ..training.history import History
from .outcome import Outcome

_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_BLUE, _RED = _COLOURS[1], _COLOURS[0]
_PANEL = (4.8, 3.5)


def loss(history: History) -> Any:
    figure, (axes,) = _panels()
    for name, values, colour in (("training", history.loss, _BLUE), ("validation", history.validation_loss, _RED)):
        if values:
            axes.plot(np.arange(len(values)) + 1, values, color=colour, label=name, marker="." * (len(values) < 60))
    if history.best_epoch is not None:
        axes.axvline(history.best_epoch + 1, color="grey", linestyle=":", label="best epoch")
    axes.xaxis.get_major_locator().set_params(integer=True)
    losses = [*history.loss, *history.validation_loss]
    axes.set(xlabel="epoch", ylabel="loss", yscale="log" if 0 < 20 * min(losses) < max(losses) else "linear")
    _legend(axes)
    return figure


def roc(test: Outcome, train: Outcome | None, classes: Sequence[str], *, rejection: bool = False) -> Any:
    """Against the signal's efficiency: 1 minus the background's or, with `rejection`, its inverse."""
    figure, (axes,) = _panels()
    curves = [(classes[number], _colour(number), "-", arguments) for number, arguments in test.against_rest().items()]
    if test.task == "binary":
        curves = [
            ("test", _BLUE, "-", curves[0][3]),
            *([("training", _RED, "--", train.against_rest()[1])] if train else []),
        ]
    for name, colour, style, arguments in curves:
        background, signal, _ = metrics.roc_curve(*arguments)
        kept = np.unique(
            np.concatenate([np.linspace(0, len(signal) - 1, 1000), np.geomspace(1, len(signal) - 1, 1000)]).astype(int)
        )
        kept = kept[background[kept] > 0] if rejection else kept
        label = f"{_plain(name)}, AUC {metrics.auc(*arguments):.4f}"
        axes.plot(
            signal[kept], 1 / background[kept] if rejection else 1 - background[kept], style, color=colour, label=label
        )
    if rejection:
        axes.set(yscale="log", ylabel="rejection: 1 / background efficiency")
    else:
        axes.plot([0, 1], [1, 0], ":", color="grey", linewidth=1)
        axes.set(ylabel="1 \N{MINUS SIGN} background efficiency")
    axes.set(xlabel="signal efficiency")
    _legend(axes)
    return figure


def scores(test: Outcome, train: Outcome | None, classes: Sequence[str]) -> Any:
    """Test events as areas and training events as points, as in TMVA's overtraining check."""
    figure, (axes,) = _panels()
    edges = np.linspace(min(test.scores.min(), 0), max(test.scores.max(), 1), 41)
    for number in reversed(test.classes) if test.task == "binary" else test.classes:
        name, colour = _plain(classes[number]), _colour(number)
        _area(axes, _density(*test.own_scores(number), edges)[0], edges, colour, f"{name}, test")
        if train:
            density, error = _density(*train.own_scores(number), edges)
            centres = (edges[1:] + edges[:-1]) / 2
            axes.errorbar(centres, density, error, fmt=".", color=colour, linewidth=1, label=f"{name}, training")
    axes.set(xlabel="score" if test.task == "binary" else "score for the event's own class", ylabel="density")
    axes.set_ylim(top=axes.get_ylim()[1] * 1.25)
    _legend(axes, ncols=2, loc="upper center")
    return figure


def confusion(test: Outcome, classes: Sequence[str]) -> Any:
    figure, (axes,) = _panels()
    matrix = metrics.confusion_matrix(test.y, test.scores, test.weights)
    totals = matrix.sum(axis=1, keepdims=True)
    _matrix(axes, matrix / np.where(totals > 0, totals, np.inf), classes, "Blues", 0)
    axes.set(xlabel="class with the highest score", ylabel="true class")
    return figure


def residuals(test: Outcome, train: Outcome | None, targets: Sequence[str]) -> Any:
    figure, panels = _panels(2 * len(targets), columns=2)
    for index, name in enumerate(map(_plain, targets)):
        left, right = panels[2 * index : 2 * index + 2]
        label = f"predicted \N{MINUS SIGN} true {name}"
        errors = (test.scores - test.y)[:, index]
        edges = _edges(errors)
        _area(left, _density(errors, test.weights, edges)[0], edges, _BLUE, "test")
        if train:
            density = _density((train.scores - train.y)[:, index], train.weights, edges)[0]
            left.stairs(density, edges, color=_RED, linestyle="--", label="training")
        left.set(xlabel=label, ylabel="density")
        _legend(left)
        truth_edges = _edges(test.y[:, index])
        cells = np.histogram2d(test.y[:, index], errors, (truth_edges, edges), weights=test.weights)[0]
        right.pcolormesh(truth_edges, edges, cells.T, cmap="Blues", vmin=0, rasterized=True)
        right.axhline(0, color="grey", linestyle=":")
        right.set(xlabel=f"true {name}", ylabel=label)
    return figure


def inputs(test: Outcome, names: Sequence[str], values: Array, classes: Sequence[str]) -> Any:
    """`values` is [variables, events]."""
    figure, panels = _panels(len(names), columns=4, size=(2.5, 1.9 if len(names) > 4 else 3.5))
    for axes, name, column in zip(panels, names, values, strict=True):
        edges = _edges(column)
        for label, colour, rows in _groups(test, classes):
            _area(axes, _density(column[rows], test.weights[rows], edges)[0], edges, colour, label)
        axes.set(xlabel=_plain(name), yticks=[])
    if classes:
        _legend(panels[0])
    return figure


def correlations(test: Outcome, names: Sequence[str], values: Array, classes: Sequence[str]) -> Any:
    groups = _groups(test, classes)[:6]
    columns = 4 if len(groups) > 2 and len(names) <= 5 else 2
    figure, panels = _panels(len(groups), columns, (9.6 / columns, 3.9 if columns == 2 else 2.8))
    for axes, (label, _, rows) in zip(panels, groups, strict=True):
        own, weights = values[:, rows], test.weights[rows]
        centred = own - np.average(own, axis=1, weights=weights)[:, None]
        covariance = (centred * weights) @ centred.T
        spread = np.sqrt(
            np.where((np.ptp(own, axis=1) > 0) & (covariance.diagonal() > 0), covariance.diagonal(), np.inf)
        )
        _matrix(axes, covariance / np.outer(spread, spread), names, "RdBu_r", -1)
        axes.set_title(label, fontsize="medium")
    return figure


def importance(names: Sequence[str], drops: Array, merit: str) -> Any:
    figure, (axes,) = _panels(size=(_PANEL[0], max(_PANEL[1], 0.2 * len(names))))
    order = np.argsort(drops)
    axes.barh(np.arange(len(names)), drops[order], color=_BLUE, tick_label=[_plain(names[i]) for i in order])
    axes.set(xlabel=f"fall in {merit} when shuffled")
    return figure


def _panels(count: int = 1, columns: int = 1, size: tuple[float, float] = _PANEL) -> tuple[Any, list[Any]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = require("matplotlib.figure", "plot").Figure((size[0] * columns, size[1] * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _legend(axes: Any, **options: Any) -> None:
    axes.legend(frameon=False, fontsize="small", **options)


def _area(axes: Any, density: Array, edges: Array, colour: str, label: str) -> None:
    axes.stairs(density, edges, fill=True, facecolor=f"{colour}40", edgecolor=colour, linewidth=1, label=label)


def _matrix(axes: Any, cells: Array, names: Sequence[str], colours: str, lowest: float) -> None:
    image = axes.imshow(cells, cmap=colours, vmin=lowest, vmax=1)
    labels, size = list(map(_plain, names)), "small" if len(names) <= 12 else "xx-small"
    axes.set_xticks(range(len(names)), labels, rotation=45, horizontalalignment="right", fontsize=size)
    axes.set_yticks(range(len(names)), labels, fontsize=size)
    axes.spines[:].set_visible(False)
    if len(names) > 8:
        axes.figure.colorbar(image)
        return
    for (row, column), value in np.ndenumerate(cells):
        colour = "white" if abs(value) > 0.6 else "black"
        axes.text(column, row, f"{value:z.2f}", color=colour, fontsize="x-small", ha="center", va="center")


def _groups(test: Outcome, classes: Sequence[str]) -> list[tuple[str, str, Array]]:
    """The name, colour and rows of each class that has events; for regression, of all events."""
    groups = [(_plain(classes[k]), _colour(k), test.y == k) for k in test.classes if (test.y == k).any()]
    return groups or [("", _BLUE, np.ones(len(test), bool))]


def _edges(values: Array) -> Array:
    """Bins that leave out the far tails."""
    low, high = np.quantile(values, [0.002, 0.998])
    margin = 0 if high - low > 1e-9 * abs(high) else max(0.5, 1e-6 * abs(high))
    return np.linspace(low - margin, high + margin, 41)


def _density(values: Array, weights: Array, edges: Array) -> tuple[Array, Array]:
    """A normalised histogram and its statistical error."""
    scale = (weights.sum() or 1) * np.diff(edges)
    sums, squares = (np.histogram(values, edges, weights=given)[0] for given in (weights, weights**2))
    return sums / scale, np.sqrt(np.abs(squares)) / np.abs(scale)


def _colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def _plain(text: str) -> str:
    """A user's text, shortened, in which matplotlib sees no formula."""
    return (text if len(text) <= 28 else text[:27] + "\N{HORIZONTAL ELLIPSIS}").replace("$", r"\$")
