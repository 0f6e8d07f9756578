"""The loop over epochs: shuffling, validation, early stopping, progress and what happens when a fit is cut short."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends.base import Objective
from ..errors import DivergenceError, OptionError, whole
from ..records import Array
from . import preparation
from .diagnosis import first_non_finite
from .history import Epoch, History
from .optimizers import Optimizer
from .sample import Sample

if TYPE_CHECKING:
    from ..network import Network

_CHUNK_SECONDS = 0.1


@dataclass(frozen=True)
class Settings:
    epochs: int
    batch_size: int
    optimizer: Optimizer
    patience: int | None
    progress: bool
    shuffle: bool
    callbacks: Sequence[Callable[[Epoch], Any]]

    def __post_init__(self) -> None:
        whole("epochs", self.epochs)
        whole("batch_size", self.batch_size)
        if self.patience is not None:
            whole("patience", self.patience)
        if not isinstance(self.optimizer, Optimizer):
            raise OptionError(f"optimizer must be an object such as Adam(1e-3), not {self.optimizer!r}")
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise OptionError("callbacks must be a list of functions")


class Fit:
    """One call of `Network.fit`. The network changes only when there are finite weights to give it."""

    def __init__(self, network: "Network", sample: Sample, validation: Any, settings: Settings) -> None:
        self.network, self.settings, self.padded = network, settings, tuple(sample.lengths)
        graph = network.blueprint.objective(network._weights, self.padded)
        if not any(role != "statistic" for role in graph.roles.values()):
            raise OptionError("this network has no weights to train")
        self.training, self.validation = preparation.split(network.blueprint, sample, validation)
        self.batch = min(int(settings.batch_size), len(self.training.rows))
        self.steps_per_epoch = -(-len(self.training.rows) // self.batch)
        self.blueprint, transformed = preparation.transform(network.blueprint, self.training, network._placement)
        shared = self.validation is not None and self.validation.sample is sample
        parts = [self.training, self.validation] if shared and self.validation else [self.training]
        self.columns = preparation.columns(transformed, parts, self.batch)
        self.objective = Objective(
            graph, settings.optimizer.update(), self.batch, self.blueprint.seed, network.steps_taken
        )
        work = 3 * graph.work(len(self.training.rows)) * settings.epochs
        self.trainer, name = network._placement.build(
            work, lambda backend: (backend.trainer(self.objective), backend.name)
        )[0]
        self.history = History(architecture=name)
        self.loaded = self.held_out = self.trainer.load(self.columns)
        if self.validation and not shared:
            transformed = preparation.transform(self.blueprint, self.validation, network._placement)[1]
            self.held_out = self.trainer.load(preparation.columns(transformed, [self.validation], self.batch))
        self.initial = self.trainer.read()
        self.best: Array | None = None
        self._chunk = 1

    def run(self) -> History:
        try:
            with self._progress() as bar:
                for index in range(self.settings.epochs):
                    if self._epoch(index, bar):
                        self.history.stopped_early = index + 1 < self.settings.epochs
                        break
        except DivergenceError:
            self._commit(self.initial if self.best is None else self.best)
            raise
        except BaseException:
            self._finish()
            raise
        self._finish()
        return self.history

    def _epoch(self, index: int, bar: Any) -> bool:
        """Run one epoch and tell whether to stop."""
        start, history, settings = time.perf_counter(), self.history, self.settings
        order = self.training.rows
        if settings.shuffle:
            done = self.objective.first_step + self.trainer.steps
            order = np.random.default_rng([self.blueprint.seed, 1, done]).permutation(order)
        rates = settings.optimizer.rates(index + np.arange(self.steps_per_epoch) / self.steps_per_epoch)
        total = 0.0
        for steps, rows in self._chunks(order):
            total += self._finite(self.trainer.train(self.loaded, rows, rates[steps]), index, rows)
            if bar:
                bar.update(len(rates[steps]))
        flat = self.trainer.read()
        self._finite(float(flat.sum(dtype=np.float64)), index, order)
        history.loss.append(total * self.batch / len(order))
        history.learning_rate.append(float(rates[0]))
        held = self._validate(index, flat)
        history.seconds.append(time.perf_counter() - start)
        if bar:
            shown = f"epoch {index + 1}, loss {history.loss[-1]:.4f}" + (
                "" if held is None else f", validation {held:.4f}"
            )
            bar.set_postfix_str(shown, refresh=False)
        if settings.callbacks:
            self._commit(flat)
        answers = [callback(Epoch(index, history.loss[-1], held, self.network)) for callback in settings.callbacks]
        stale = 0 if history.best_epoch is None else index - history.best_epoch
        return any(answer is True or answer is np.True_ for answer in answers) or stale >= (
            settings.patience or math.inf
        )

    def _validate(self, index: int, flat: Array) -> float | None:
        if self.validation is None:
            return None
        history, order = self.history, self.validation.rows
        total = sum(self.trainer.evaluate(self.held_out, rows) for _, rows in self._chunks(order, adapt=False))
        loss = self._finite(total * self.batch / len(order), index, self.training.rows)
        history.validation_loss.append(loss)
        if history.best_epoch is None or loss < history.validation_loss[history.best_epoch]:
            history.best_epoch, self.best = index, flat
        return loss

    def _chunks(self, order: Array, *, adapt: bool = True) -> Iterator[tuple[slice, Array]]:
        """Runs of steps short enough to keep the progress bar and Ctrl-C alive. They do not affect the result."""
        first = 0
        while first * self.batch < len(order):
            count, start = self._chunk, time.perf_counter()
            rows = order[first * self.batch : (first + count) * self.batch]
            yield slice(first, first + count), rows
            first += count
            if adapt and len(rows) >= min(count * self.batch, len(order)):
                pace = (time.perf_counter() - start) * self.batch / len(rows)
                self._chunk = max(1, min(16 * count, int(_CHUNK_SECONDS / max(pace, 1e-7))))

    def _finite(self, value: float, index: int, rows: Array) -> float:
        if not math.isfinite(value):
            weights = self.trainer.parameters.views(self.trainer.read())
            where = first_non_finite(
                self.objective.graph, weights, [column[rows[: self.batch]] for column in self.columns]
            )
            kept = "it had before this fit" if self.best is None else "of its best epoch"
            raise DivergenceError(
                f"training diverged in epoch {index + 1}: the loss is not finite, starting at the layer {where}. "
                f"Lower the learning rate, set clip_norm or transform the inputs. The network keeps the weights {kept}."
            )
        return value

    def _finish(self) -> None:
        flat = self.best if self.best is not None and self.settings.patience is not None else self.trainer.read()
        self._commit(flat if np.isfinite(flat).all() else self.initial)

    def _commit(self, flat: Array) -> None:
        network = self.network
        network.blueprint, network._trained_padded = self.blueprint, self.padded
        network.steps_taken = self.objective.first_step + self.trainer.steps
        network.set_weights(self.trainer.parameters.views(flat))

    def _progress(self) -> Any:
        if not self.settings.progress:
            return contextlib.nullcontext()
        from tqdm.auto import tqdm

        return tqdm(total=self.settings.epochs * self.steps_per_epoch, desc="training", unit="step")
