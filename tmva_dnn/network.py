"""A model that is built from layers and can be trained."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .backends.base import Objective
from .backends.explanation import Explanation, Text, table
from .backends.options import Options
from .blueprint import Blueprint
from .errors import DataError, OptionError, ShapeError, nearest, whole
from .graph import Graph
from .inputs import converted, lengths_name, named_lengths, numbers
from .labels import Labels
from .layers import Layer
from .model import Model
from .records import Array
from .runner import Runner
from .training.history import Epoch, History
from .training.loop import Fit, Settings
from .training.optimizers import Adam, Optimizer
from .training.sample import Sample
from .transforms import Transform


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

    def _start(self, blueprint: Blueprint, weights: dict[str, Array], architecture: str, options: Options) -> None:
        self.blueprint, self._weights = blueprint, weights
        self._reports, self.output_shape = blueprint.describe(weights)
        self.labels = Labels()
        self.steps_taken = 0
        self._trained_padded: tuple[str, ...] = ()
        self._place(architecture, options)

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
        padded = (
            self._trained_padded if lengths is None else self._takes_lengths() if lengths is True else lengths or ()
        )
        return self.blueprint.prediction(self._weights, named_lengths(dict.fromkeys(padded), self._takes_lengths()))

    def fit(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        lengths: Any = None,
        epochs: int = 30,
        batch_size: int = 128,
        optimizer: Optimizer | None = None,
        validation: Any = 0.2,
        patience: int | None = 10,
        progress: bool = True,
        *,
        shuffle: bool = True,
        callbacks: Sequence[Callable[[Epoch], Any]] = (),
    ) -> History:
        """Train from the present weights with a fresh optimiser. docs/training.md describes the arguments."""
        settings = Settings(
            epochs, batch_size, Adam() if optimizer is None else optimizer, patience, progress, shuffle, callbacks
        )
        sample = Sample.of(self.blueprint, self.output_shape, x, y, sample_weight, lengths)
        return Fit(self, sample, validation, settings).run()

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
            fitted = all(
                t.fitted
                for chain in (*self.blueprint.transforms.values(), self.blueprint.target_transforms)
                for t in chain
            )
            graph = self.blueprint.prediction(self._weights, self._trained_padded, transformed=fitted)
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
        for name, layer, shape in self._reports:
            activation = getattr(layer, "activation", None) or getattr(layer, "function", None)
            kind = type(layer).__name__ + (
                f" {activation.kind}" if activation and activation.kind != "identity" else ""
            )
            rows.append(
                (name, kind, shape, sum(w.size for key, w in self._weights.items() if key.rpartition(".")[0] == name))
            )
        total = sum(values.size for values in self._weights.values())
        return Text(f"{table(rows)}\n{self.task}, {self.blueprint.dtype}, {total:,} weights, on {self.architecture}")

    def __repr__(self) -> str:
        return self.summary()

    def _stored(self) -> dict[str, Any]:
        progress = {"steps_taken": self.steps_taken, "padded": self._trained_padded}
        return {
            "kind": "network",
            "labels": self.labels,
            "blueprint": self.blueprint,
            "weights": self._weights,
            **progress,
        }

    @classmethod
    def _restored(cls, stored: Mapping[str, Any], architecture: str, **options: Any) -> "Network":
        self, weights = cls.__new__(cls), dict(stored["weights"])
        self._start(stored["blueprint"], weights, architecture, Options().changed(**options))
        for name in weights.keys() - stored["weights"].keys():
            raise KeyError(name)
        self.labels, self.steps_taken, self._trained_padded = stored["labels"], stored["steps_taken"], stored["padded"]
        return self

    def _takes_lengths(self) -> list[str]:
        return [name for name, shape in self.blueprint.inputs.items() if len(shape) == 2]

    def _padded(self, inputs: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(name for name in self._takes_lengths() if lengths_name(name) in inputs)
