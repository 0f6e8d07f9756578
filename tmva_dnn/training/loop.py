"""The loop over epochs: shuffling, validation, early stopping, progress and what happens when a fit is cut short."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends.base import Objective, Trainer
from ..errors import DivergenceError, OptionError
from ..records import Array
from . import preparation
from .diagnosis import first_non_finite
from .history import Epoch, History
from .sample import Sample
from .strategy import Phase, Strategy

if TYPE_CHECKING:
    from ..network import Network

_CHUNK_SECONDS = 0.1
_LOSS_DIGITS = 10
"""Losses are summed over chunks whose size follows the clock, so their last bits would differ from run to run."""


@dataclass(frozen=True)
class Settings:
    strategy: Strategy
    progress: bool
    shuffle: bool
    callbacks: Sequence[Callable[[Epoch], Any]]

    def __post_init__(self) -> None:
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise OptionError("callbacks must be a list of functions")


class Fit:
    """One call of `Network.fit`. The network changes only when there are finite weights to give it."""

    trainer: Trainer

    def __init__(self, network: "Network", sample: Sample, settings: Settings) -> None:
        self.network, self.settings, self.sample = network, settings, sample
        self.padded = tuple(sample.lengths)
        self.graph = network.blueprint.objective(network._weights, self.padded)
        if all(role == "statistic" for role in self.graph.roles.values()):
            raise OptionError("this network has no weights to train")
        training, validation = preparation.split(network.blueprint, sample, settings.strategy.validation)
        self.blueprint, self.training, self.validation = preparation.transform(
            network.blueprint, training, validation, network._placement
        )
        self.history = History()
        self.best: Array | None = None
        self._halted = False

    def run(self) -> History:
        with self._progress() as bar:
            for number, phase in enumerate(self.settings.strategy.phases):
                if number:
                    self.graph = self.blueprint.objective(self.network._weights, self.padded)
                self._begin(phase)
                self._train(bar)
                if self._halted:
                    break
            if bar is not None:
                bar.total = bar.n
        return self.history

    def _begin(self, phase: Phase) -> None:
        """Make a trainer for the phase and hand it the events."""
        self.phase, self.first_epoch = phase, len(self.history)
        training, validation = self.training, self.validation
        self.batch = min(phase.batch_size, len(training.rows))
        shared = validation is not None and validation.sample is training.sample
        self.columns = preparation.columns([training, validation] if validation and shared else [training], self.batch)
        self.objective = Objective(
            phase.adapt(self.graph), phase.optimizer.update(), self.batch, self.blueprint.seed, self.network.steps_taken
        )
        work = 3 * self.graph.work(len(training.rows)) * phase.epochs
        self.trainer, self.history.architecture = self.network._placement.build(
            work, lambda backend: (backend.trainer(self.objective), backend.name)
        )[0]
        self.loaded = self.held_out = self.trainer.load(self.columns)
        if validation and not shared:
            self.held_out = self.trainer.load(preparation.columns([validation], self.batch))
        self.initial = self.trainer.read()
        self._chunk = 1

    def _train(self, bar: Any) -> None:
        try:
            for index in range(self.phase.epochs):
                if self._epoch(index, bar):
                    self.history.stopped_early |= index + 1 < self.phase.epochs
                    break
        except DivergenceError:
            self._commit(self.initial if self.best is None else self.best)
            raise
        except BaseException:
            self._finish()
            raise
        self._finish()

    def _epoch(self, index: int, bar: Any) -> bool:
        """Run one epoch of the phase and tell whether it was the last."""
        start, history, phase = time.perf_counter(), self.history, self.phase
        order, steps = self.training.rows, self._steps(phase)
        if self.settings.shuffle:
            done = self.objective.first_step + self.trainer.steps
            order = np.random.default_rng([self.blueprint.seed, 1, done]).permutation(order)
        rates = phase.optimizer.rates(index + np.arange(steps) / steps)
        total = 0.0
        for chunk, rows in self._chunks(order):
            total += self._finite(self.trainer.train(self.loaded, rows, rates[chunk]), rows)
            if bar is not None:
                bar.update(len(rates[chunk]))
        flat = self.trainer.read()
        self._finite(float(flat.sum(dtype=np.float64)), order)
        epoch = Epoch(len(history), self._mean(total, order), self._validation_loss(), self.network)
        history.loss.append(epoch.loss)
        history.learning_rate.append(float(rates[0]))
        history.seconds.append(time.perf_counter() - start)
        stale = self._judge(epoch, flat, checked=(index + 1) % phase.check_every == 0 or index + 1 == phase.epochs)
        if bar is not None:
            bar.set_postfix_str(str(epoch), refresh=False)
        if self.settings.callbacks:
            self._commit(flat)
            answers = [callback(epoch) for callback in self.settings.callbacks]
            self._halted = any(answer is True or answer is np.True_ for answer in answers)
        return self._halted or stale

    def _validation_loss(self) -> float | None:
        if self.validation is None:
            return None
        order, total = self.validation.rows, 0.0
        for _, rows in self._chunks(order, adapt=False):
            total += self.trainer.evaluate(self.held_out, rows)
        return self._mean(self._finite(total, self.training.rows, "validation loss"), order)

    def _judge(self, epoch: Epoch, flat: Array, *, checked: bool) -> bool:
        """Record the validation loss, keep the weights if they are the best, and tell whether patience has run out."""
        history = self.history
        if epoch.validation_loss is None:
            return False
        history.validation_loss.append(epoch.validation_loss)
        if not checked:
            return False
        if history.best_epoch is None or epoch.validation_loss < history.validation_loss[history.best_epoch]:
            history.best_epoch, self.best = epoch.index, flat
        return epoch.index - max(history.best_epoch, self.first_epoch - 1) >= (self.phase.patience or math.inf)

    def _steps(self, phase: Phase) -> int:
        return -(-len(self.training.rows) // phase.batch_size)

    def _mean(self, total: float, rows: Array) -> float:
        return float(f"{total * self.batch / len(rows):.{_LOSS_DIGITS}g}")

    def _chunks(self, order: Array, *, adapt: bool = True) -> Iterator[tuple[slice, Array]]:
        """Runs of steps short enough to keep the progress bar and Ctrl-C alive. They do not affect the weights."""
        first = 0
        while first * self.batch < len(order):
            count, start = self._chunk, time.perf_counter()
            rows = order[first * self.batch : (first + count) * self.batch]
            yield slice(first, first + count), rows
            first += count
            if adapt and len(rows) >= min(count * self.batch, len(order)):
                pace = (time.perf_counter() - start) * self.batch / len(rows)
                self._chunk = max(1, min(16 * count, int(_CHUNK_SECONDS / max(pace, 1e-7))))

    def _finite(self, value: float, rows: Array, what: str = "loss") -> float:
        if not math.isfinite(value):
            weights = self.trainer.parameters.views(self.trainer.read())
            where = first_non_finite(self.graph, weights, [column[rows[: self.batch]] for column in self.columns])
            kept = "it had before this fit" if self.best is None else "of its best epoch"
            raise DivergenceError(
                f"training diverged in epoch {len(self.history) + 1}: the {what} is not finite, starting at the layer "
                f"{where}. Lower the learning rate, set clip_norm, or transform the inputs and targets. "
                f"The network keeps the weights {kept}."
            )
        return value

    def _finish(self) -> None:
        flat = self.best if self.best is not None and self.phase.patience is not None else self.trainer.read()
        self._commit(flat if np.isfinite(flat).all() else self.initial)

    def _commit(self, flat: Array) -> None:
        network = self.network
        network.blueprint, network._trained_padded, network.labels = self.blueprint, self.padded, self.sample.labels
        network.steps_taken = self.objective.first_step + self.trainer.steps
        network.set_weights(self.trainer.parameters.views(flat))

    def _progress(self) -> Any:
        if not self.settings.progress:
            return contextlib.nullcontext()
        from tqdm.auto import tqdm

        total = sum(phase.epochs * self._steps(phase) for phase in self.settings.strategy.phases)
        return tqdm(total=total, desc="training", unit="step")
