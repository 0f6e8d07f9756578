"""A model that is built from layers and can be trained."""

import functools
import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .backends.base import Objective
from .backends.explanation import Explanation, Text, table
from .backends.options import Options
from .blueprint import Blueprint, Description
from .errors import DataError, OptionError, ShapeError, nearest, whole
from .graph import Graph
from .inputs import converted, is_dataset, lengths_name, numbers, padded_inputs
from .labels import Labels
from .layers import Dense, Layer, Reshape
from .layers.base import flag
from .model import Model
from .records import Array
from .runner import Runner
from .training.history import Epoch, History
from .training.optimizers import Adam, Optimizer
from .training.strategy import Strategy
from .transforms import Transform

Auto = Literal["auto"]


class Network(Model):
    """Layers with their weights, transforms and task. docs/networks.md describes the arguments."""

    def __init__(
        self,
        layers: Sequence[Layer],
        input_shape: Sequence[int] | Mapping[str, Sequence[int]],
        task: str = "binary",
        transforms: Sequence[Transform] | Mapping[str, Sequence[Transform]] | None = None,
        architecture: str = "auto",
        dtype: Any = "float32",
        threads: int | None = None,
        seed: int = 0,
        *,
        target_transforms: Sequence[Transform] | None = None,
        loss: str | None = None,
        **options: Any,
    ) -> None:
        arguments: Any = (layers, input_shape, task, transforms, target_transforms, loss, dtype, seed)
        self._start(Blueprint(*arguments), {}, architecture, Options().changed(threads=threads, **options))
        self._warn_of_two_sigmoids()

    def _warn_of_two_sigmoids(self) -> None:
        last = self._reports[-1] if self._reports else None
        if last and self.task == "binary" and _activation(last.layer) == "sigmoid":
            warnings.warn(
                f"task='binary' adds a sigmoid to that of {last.name}, and with the sigmoid twice all scores lie "
                "between 0.5 and 0.73; leave the last layer without an activation",
                stacklevel=3,
            )

    def _start(
        self,
        blueprint: Blueprint,
        weights: dict[str, Array],
        architecture: str,
        options: Options,
        description: Description | None = None,
    ) -> None:
        self.blueprint, self._weights = blueprint, weights
        self._reports, self.output_shape, _ = description or blueprint.describe(weights)
        self.labels, self.strategy = Labels(), Strategy()
        self.steps_taken = 0
        self._trained_padded: tuple[str, ...] = ()
        self._place(architecture, options)

    @classmethod
    def from_tmva_options(
        cls,
        options: str,
        input_shape: Sequence[int] | None = None,
        task: str = "binary",
        *,
        outputs: int | None = None,
        variables: Sequence[str] = (),
        classes: Sequence[str] = (),
        architecture: str | None = None,
        seed: int | None = None,
        dtype: Any = "float32",
        **settings: Any,
    ) -> "Network":
        """A network from a MethodDL booking string, whose `fit` follows the TrainingStrategy; see docs/tmva.md."""
        from .formats.tmva.booking import Booking

        booking = Booking(options, input_shape, task, outputs, variables, classes)
        self = cls.__new__(cls)
        self._start(
            booking.blueprint(dtype, seed), {}, architecture or booking.architecture(), Options().changed(**settings)
        )
        self.labels, self.strategy = booking.labels, booking.strategy
        self._warn_of_two_sigmoids()
        return self

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.blueprint.layers

    @property
    def task(self) -> str:
        return self.blueprint.task

    def graph(self, lengths: Any = None) -> Graph:
        """The graph from raw inputs to outputs, as exports read it.

        `lengths` says which inputs come with lengths: True for every sequence, False for none, or their names.
        By default they are those that had lengths in the last `fit`.
        """
        return self._variant(padded_inputs(lengths, self._takes_lengths(), self._trained_padded))

    def fit(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        lengths: Any = None,
        epochs: int | Auto = "auto",
        batch_size: int | Auto = "auto",
        optimizer: Optimizer | Auto | None = "auto",
        validation: Any = "auto",
        patience: int | Auto | None = "auto",
        progress: bool = True,
        *,
        shuffle: bool = True,
        callbacks: Sequence[Callable[[Epoch], Any]] = (),
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_seconds: float | None = None,
        comm: Any = None,
        memory: int | str | None = None,
    ) -> History:
        """Train from the present weights with a fresh optimiser. docs/training.md describes the arguments.

        "auto" stands for 30 epochs, batches of 128, Adam(1e-3), a validation share of 0.2 and a patience of 10, or
        for what the TrainingStrategy of `from_tmva_options` says. docs/scale.md has `checkpoint` and `comm`.
        """
        from .training import start
        from .training.checkpoint import Checkpoint
        from .training.loop import Settings
        from .training.team import Team

        team = Team(comm)
        with team.guarded():
            with team.together():
                if isinstance(validation, tuple | list) and validation:
                    validation = (self._flattened(validation[0]), *validation[1:])
                given = {"epochs": epochs, "batch_size": batch_size, "patience": patience}
                strategy = self.strategy.overridden(validation, optimizer=optimizer or "auto", **given)
                if checkpoint is None and checkpoint_seconds is not None:
                    raise OptionError("checkpoint_seconds goes with checkpoint, the path of a file")
                file = None if checkpoint is None else Checkpoint(checkpoint, checkpoint_seconds, team)
                settings = Settings(
                    strategy, flag("progress", progress), flag("shuffle", shuffle), callbacks, file, team
                )
                width = _outputs_of(x, y, self.task) if strategy.open_outputs and not self.steps_taken else 0
            self._settle_outputs(max(team.gather(width)))
            return start.fit(self, (self._flattened(x), y, sample_weight, lengths), settings, memory)

    def get_weights(self) -> dict[str, Array]:
        """Copies of all weights and running statistics, by "layer.array"."""
        return {name: values.copy() for name, values in self._weights.items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Replace some or all of the arrays that `get_weights` lists. An error changes nothing."""
        if not isinstance(weights, Mapping):
            raise OptionError("set_weights takes a dict like that of get_weights")
        new = {}
        for name, given in weights.items():
            if name not in self._weights:
                raise OptionError(f"there is no weight {name!r}{nearest(name, self._weights)}")
            new[name] = converted(numbers(name, given), self.blueprint.dtype).copy()
            if new[name].shape != self._weights[name].shape:
                raise ShapeError(f"{name} must have the shape {self._weights[name].shape}, not {new[name].shape}")
            if not np.isfinite(new[name]).all():
                raise DataError(f"{name} holds NaN or infinity")
        self._weights = self._weights | new
        self._forget()

    def explain(self, events: int = 1, *, training: bool = False, **sizes: int) -> Explanation:  # type: ignore[override]
        """How `predict` runs on so many events or, with `training`, how a step runs on a batch of them.

        Transforms show once they are fitted.
        """
        events = whole("events", events)
        if not training:
            graph = self.blueprint.prediction(self._weights, self._trained_padded, transformed=self.blueprint.fitted)
            return Runner(graph, self._placement).explain(events, sizes)
        objective = Objective(self.blueprint.objective(self._weights, self._trained_padded), Adam().update(), events)
        trainer, passed_over = self._placement.build(math.inf, lambda backend: backend.trainer(objective))
        plan = trainer.explain()
        return Explanation(plan.architecture, plan.steps, plan.arena_bytes, passed_over)

    def summary(self) -> Text:
        """A table of the layers, their output shapes and the sizes of their weights."""
        rows: list[Sequence[object]] = [("layer", "kind", "output", "weights")]
        for name, shape in self.blueprint.inputs.items():
            rows.append(
                (name, " ".join(["input", *(type(t).__name__ for t in self.blueprint.transforms[name])]), shape, 0)
            )
        sizes: Counter[str] = Counter()
        for key, values in self._weights.items():
            sizes[key.rpartition(".")[0]] += values.size
        for name, layer, shape in self._reports:
            rows.append((name, f"{type(layer).__name__} {_activation(layer)}".strip(), shape, sizes[name]))
        total = sizes.total()
        return Text(f"{table(rows)}\n{self.task}, {self.blueprint.dtype}, {total:,} weights, on {self.architecture}")

    def __repr__(self) -> str:
        return self.summary()

    def _stored(self) -> dict[str, Any]:
        progress: dict[str, Any] = {"steps_taken": self.steps_taken, "padded": self._trained_padded}
        if self.strategy != Strategy():
            progress["strategy"] = self.strategy
        return {
            "kind": "network",
            "labels": self.labels,
            "blueprint": self.blueprint,
            "weights": self._weights,
            **progress,
        }

    @classmethod
    def _restored(cls, stored: Mapping[str, Any], architecture: str, **options: Any) -> "Network":
        self, weights, description = cls.__new__(cls), dict(stored["weights"]), stored["description"]
        self._start(stored["blueprint"], weights, architecture, Options().changed(**options), description)
        self.labels, self.steps_taken, self._trained_padded = stored["labels"], stored["steps_taken"], stored["padded"]
        self.strategy = stored.get("strategy", self.strategy)
        if self.blueprint.fitted:
            self._runners[self._trained_padded] = Runner(description.graph, self._placement)
        return self

    def _settle_outputs(self, width: int) -> None:
        """Give the last layer so many units, or with 0 leave it."""
        if not width:
            return
        *body, last = self.layers
        if isinstance(last, Dense) and width != last.units:
            blueprint = replace(self.blueprint, layers=(*body, replace(last, units=width)))
            weights = {key: w for key, w in self._weights.items() if key.rpartition(".")[0] != self._reports[-1].name}
            self._reports, self.output_shape, _ = blueprint.describe(weights)
            self.blueprint, self._weights = blueprint, weights
            self._forget()

    def _flattened(self, x: Any) -> Any:
        """A network that starts by reshaping a flat event, as those from TMVA do, also takes it in that shape."""
        first = self.layers[0] if self.layers else None
        if isinstance(first, Reshape) and isinstance(x, np.ndarray | list):
            events, (shape, *others) = numbers("x", x) if isinstance(x, list) else x, self.blueprint.inputs.values()
            if events.shape[1:] == first.shape and shape == (math.prod(first.shape),) and not others:
                return events.reshape(len(events), *shape)
        return x

    def _prepare(self, x: Any, lengths: Any) -> tuple[Runner, list[Any]]:
        return super()._prepare(self._flattened(x), lengths)

    def _adapted(self, shortcut: Any, x: Any) -> Any:
        return shortcut if self._flattened(x) is x else functools.partial(_as_rows, shortcut, np.shape(x)[1:])

    def _variant(self, padded: Sequence[str]) -> Graph:
        return self.blueprint.prediction(self._weights, padded)

    def _takes_lengths(self) -> list[str]:
        return self.blueprint.sequences

    def _padded(self, inputs: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(name for name in self._takes_lengths() if lengths_name(name) in inputs)


def _as_rows(shortcut: Any, shape: tuple[int, ...], x: Any) -> Any:
    return shortcut(x.reshape(-1, math.prod(shape)) if type(x) is np.ndarray and x.shape[1:] == shape else x)


def _activation(layer: Layer) -> str:
    """The name of a layer's activation, or nothing."""
    activation = getattr(layer, "activation", None) or getattr(layer, "function", None)
    return activation.kind if activation and activation.kind != "identity" else ""


def _outputs_of(x: Any, y: Any, task: str) -> int:
    """One for each class or target, or 0 if that cannot be told. What is wrong with y is reported later."""
    if y is None and is_dataset(x):
        if task == "multiclass":
            return len(x.classes)
        y = getattr(next(x._with({}).chunks(), None), "y", None)
    if y is None:
        return 0
    y = numbers("y", y)
    width = y.shape[1] if y.ndim == 2 else 1
    return max(len(np.unique(y)), 2) if task == "multiclass" and width == 1 else int(width)
