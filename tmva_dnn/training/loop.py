"""The loop over epochs: early stopping, callbacks, progress, checkpoints and what happens when a fit is cut short."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_type_hints

import numpy as np

from ..errors import DivergenceError, FormatError, OptionError
from ..records import Array, check_fields
from .checkpoint import Checkpoint, Position
from .feed import FORESEEN_PASSES, Cursor, Feed, InMemory
from .history import Epoch, History
from .stepping import Stepper
from .strategy import Phase, Strategy
from .team import Team

if TYPE_CHECKING:
    from ..network import Network

_MANY_EVENTS = 10_000  # whose shuffling takes longer than starting a thread
_RUN_SECONDS = 0.1
"""Runs of steps are this short to keep the progress bar and Ctrl-C alive. Their length does not affect the weights."""


@dataclass(frozen=True)
class Settings:
    strategy: Strategy
    progress: bool
    shuffle: bool
    callbacks: Sequence[Callable[[Epoch], Any]]
    checkpoint: Checkpoint | None
    team: Team

    def __post_init__(self) -> None:
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise OptionError("callbacks must be a list of functions")


class Fit:
    """One call of `Network.fit`. The network changes only when there are finite weights to give it.

    `identity` is what a checkpoint must have in common with this fit, and `weights` are those to start from.
    """

    stepper: Stepper

    def __init__(
        self, network: "Network", weights: dict[str, Array], feed: Feed, settings: Settings, identity: dict[str, Any]
    ) -> None:
        self.network, self.weights, self.feed, self.settings = network, weights, feed, settings
        self.team, self.checkpoint, self.identity = settings.team, settings.checkpoint, identity
        self.at = Position(first_step=self.team.first(network.steps_taken))
        self.history = History()
        self.best: Array | None = None
        self._run_steps = 1

    @property
    def phase(self) -> Phase:
        return self.settings.strategy.phases[self.at.phase]

    def run(self, saved: Any = None) -> History:
        """`saved` is the state of the fit in a checkpoint."""
        if saved:
            self._resume(saved)
        else:
            self._begin()
        with self._progress() as self.bar, self.checkpoint.listening() if self.checkpoint else contextlib.nullcontext():
            self._train()
            while not self.at.halted and self.at.phase + 1 < len(self.settings.strategy.phases):
                self.at = Position(self.at.phase + 1, len(self.history), self.network.steps_taken)
                self.weights = self.network._weights
                self._begin()
                self._train()
            if self.bar is not None:
                self.bar.total = self.bar.n
        return self.history

    def _begin(self) -> None:
        """Make a trainer for the phase."""
        graph = self.feed.blueprint.objective(self.weights, self.feed.padded)
        self.stepper = Stepper(graph, self.feed, self.phase, self.at.first_step, self.network._placement, self.team)
        self.trainer, self.history.architecture = self.stepper.trainer, self.stepper.architecture
        self._run_steps = 1

    @property
    def initial(self) -> Array:
        """The flat parameters that the phase started from."""
        return self.trainer.parameters.flatten(self.trainer.objective.graph.arrays)

    def _train(self) -> None:
        """Run the rest of a phase."""
        at, before = self.at, self.network._weights
        try:
            self._save()
            while at.epoch < self.phase.epochs and not (at.stale or at.halted):
                self._epoch()
            self._save()
        except DivergenceError:
            if self.best is not None or self.network._weights is not before:
                self._commit(self.initial if self.best is None else self.best)
            raise
        except BaseException:
            if self.team.size == 1 and self.trainer.steps:
                self._commit(self._result(self.trainer.read()))
            raise
        finally:
            self.stepper.close()
        self.history.stopped_early |= at.epoch < self.phase.epochs
        self._commit(self._result(self.stepper.common()))

    def _epoch(self) -> None:
        at, history, stepper = self.at, self.history, self.stepper
        self._clock = time.perf_counter() - at.seconds
        rates = self.phase.optimizer.rates(at.epoch + np.arange(stepper.steps) / stepper.steps)
        self._steps(rates)
        flat = functools.cache(stepper.common)  # Most epochs need not fetch the parameters, which is slow from a GPU.
        if self.team.size > 1:
            stepper.adopt(flat())
        self._finite(stepper.trainer.checksum())
        epoch = Epoch(len(history), stepper.mean(at.loss), self._validation_loss(), self.network)
        history.loss.append(epoch.loss)
        history.learning_rate.append(float(rates[0]))
        history.seconds.append(time.perf_counter() - self._clock)
        at.epoch, at.step, at.loss, at.seconds = at.epoch + 1, 0, 0.0, 0.0
        at.stale = self._judge(epoch, flat)
        if self.bar is not None:
            self.bar.set_postfix_str(str(epoch), refresh=False)
        if any(self.team.gather(bool(self.settings.callbacks))):
            self._commit(flat())
            at.halted = any(self.team.gather(self._call_back(epoch)))

    def _steps(self, rates: Array) -> None:
        """Take the remaining steps of the epoch."""
        at, stepper, stream, shuffle = self.at, self.stepper, self.feed.training, self.settings.shuffle
        seed, *later_seeds = (
            [self.feed.blueprint.seed, 1, at.first_step + epoch * stepper.steps, self.team.rank]
            for epoch in range(at.epoch, min(at.epoch + 1 + FORESEEN_PASSES, self.phase.epochs))
        )
        cursor = Cursor(stream, seed if shuffle else None, int(stepper.edges[at.step]))
        with contextlib.closing(cursor):
            ahead = shuffle and stepper.trainer.leaves_host_idle and later_seeds
            if ahead and isinstance(stream, InMemory) and at.step < stepper.steps and cursor.at_hand() > _MANY_EVENTS:
                stream.foresee(later_seeds)
            while at.step < stepper.steps:
                start = time.perf_counter()
                count, loss = stepper.train(cursor, at.step, rates[at.step : at.step + self._run_steps])
                now = time.perf_counter()
                fitting = int(_RUN_SECONDS * count / max(now - start, 1e-7))
                self._run_steps = self.team.first(max(1, min(16 * self._run_steps, fitting)))
                at.loss += self._finite(sum(self.team.gather(loss)))
                at.step, at.seconds = at.step + count, now - self._clock
                if self.bar is not None:
                    self.bar.update(count)
                self._heed()

    def _validation_loss(self) -> float | None:
        if self.feed.validation is None:
            return None
        total = sum(self.team.gather(self.stepper.validate(lambda: self.checkpoint and self.checkpoint.signal)))
        self._heed()
        return self.stepper.mean(self._finite(total, "validation loss"), validation=True)

    def _judge(self, epoch: Epoch, flat: Callable[[], Array]) -> bool:
        """Record the validation loss, keep the weights if they are the best, and tell whether patience has run out."""
        history, phase = self.history, self.phase
        if epoch.validation_loss is None:
            return False
        history.validation_loss.append(epoch.validation_loss)
        if self.at.epoch % phase.check_every and self.at.epoch < phase.epochs:
            return False
        if history.best_epoch is None or epoch.validation_loss < history.validation_loss[history.best_epoch]:
            history.best_epoch, self.best = epoch.index, flat()
        return epoch.index - max(history.best_epoch, self.at.first_epoch - 1) >= (phase.patience or math.inf)

    def _call_back(self, epoch: Epoch) -> bool:
        try:
            answers = [callback(epoch) for callback in self.settings.callbacks]
        except BaseException:
            if self.team.size == 1:
                self._save()
            raise
        return any(answer is True or answer is np.True_ for answer in answers)

    def _finite(self, value: float, what: str = "loss") -> float:
        if not math.isfinite(value):
            kept = "its earlier weights" if self.best is None else "the weights of its best epoch"
            raise self.team.shared(
                DivergenceError(
                    f"training diverged in epoch {len(self.history) + 1}: the {what} is not finite, starting at the "
                    f"layer {self.stepper.culprit()}. Lower the learning rate, set clip_norm, or transform the inputs "
                    f"and targets. The network keeps {kept}."
                )
            )
        return value

    def _result(self, flat: Array) -> Array:
        """The weights that the network gets if the fit ends with these."""
        if self.best is not None and self.phase.patience is not None:
            return self.best
        return flat if np.isfinite(flat).all() else self.initial

    def _commit(self, flat: Array) -> None:
        network, feed = self.network, self.feed
        network.blueprint, network._trained_padded, network.labels = feed.blueprint, feed.padded, feed.labels
        network.steps_taken = self.at.first_step + self.trainer.steps
        network.set_weights(self.trainer.parameters.views(flat))

    def _heed(self) -> None:
        """Write the checkpoint if it is time to or a signal has come to any rank, and then obey the signal."""
        if self.checkpoint:
            number, due = map(max, zip(*self.team.gather((self.checkpoint.signal, self.checkpoint.due)), strict=True))
            if number or due:
                self._save()
            if number:
                self.checkpoint.leave(number)

    def _save(self) -> None:
        if not self.checkpoint:
            return
        flat, state = self.stepper.common(), self.trainer.state()
        self._finite(float(flat.sum(dtype=np.float64)))
        self._commit(self._result(flat))
        fit = {
            "identity": self.identity,
            "position": dataclasses.asdict(self.at),
            "history": dataclasses.asdict(self.history),
            "state": state,
            "statistics": self.team.gather(state[0][self.trainer.parameters.trained :]),
            "best": self.best,
        }
        self.checkpoint.write(self.network._stored() | {"fit": fit})

    def _resume(self, saved: Any) -> None:
        assert self.checkpoint
        try:
            self.at = at = Position(**saved["position"])
            fields: Any = {key: list(v) if isinstance(v, tuple) else v for key, v in saved["history"].items()}
            self.history = History(**fields)
            check_fields("its position", saved["position"], get_type_hints(Position))
            check_fields("its history", saved["history"], get_type_hints(History))
            self._begin()
            state, trained = self.trainer.state(), self.trainer.parameters.trained
            for own, stored in zip(state, saved["state"], strict=True):
                own[...] = stored.reshape(own.shape)
            state[0][trained:] = saved["statistics"][self.team.rank]
            if saved["best"] is not None:
                self.best = saved["best"].reshape(state[0].shape)
            judged = self.history.best_epoch in (None, *range(len(self.history.validation_loss)))
            if not judged or min(at.phase, at.epoch, at.step, at.first_step) < 0 or at.step > self.stepper.steps:
                raise ValueError("a count is out of range")
            self.trainer.restore(state, at.epoch * self.stepper.steps + at.step)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise FormatError(f"the checkpoint {self.checkpoint.path} is damaged ({error!r})") from error

    def _progress(self) -> Any:
        phases = self.settings.strategy.phases
        events = sum(self.team.gather(self.feed.training.events))
        if not self.settings.progress or self.team.rank:
            return contextlib.nullcontext()
        from tqdm.auto import tqdm

        total = sum(phase.epochs * -(-events // phase.batch_size) for phase in phases[self.at.phase :])
        return tqdm(total=total, initial=min(self.trainer.steps, total), desc="training", unit="step")
