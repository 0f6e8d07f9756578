"""One phase's trainer at work: runs of steps and validation passes, in one process or in step with other ranks."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backends.base import Objective
from ..backends.registry import Placement
from ..errors import DataError
from ..graph import Graph
from ..records import Array
from .diagnosis import first_non_finite
from .feed import Cursor, Feed, Part, Stream, copied
from .sample import Sample
from .strategy import Phase
from .team import Team, dealt

_LOSS_DIGITS = 10
"""Losses are summed over runs whose length follows the clock, so their last bits would differ from fit to fit."""
_VALIDATION_WORK, _VALIDATION_BATCHES = 1 << 31, 1 << 10  # multiply-adds and batches between two chances to stop
_RANK_SEED_STEP = 0x9E3779B9


class Stepper:
    """`edges[k]` is the number of this rank's events that the first k steps of an epoch take.

    Weights are divided by two constants, the batch size and the mean absolute weight of the training events. So every
    event counts the same in whatever batch it falls, and negative weights cannot make a divisor vanish.
    """

    def __init__(
        self, graph: Graph, feed: Feed, phase: Phase, first_step: int, placement: Placement, team: Team
    ) -> None:
        self.graph, self.feed, self.team, self.first_step = graph, feed, team, first_step
        counts = team.gather(feed.training.events)
        events, batch = sum(counts), min(phase.batch_size, sum(counts))
        self.steps = -(-events // batch)
        self.edges = np.minimum(np.arange(self.steps + 1) * batch, events)
        if team.size > 1:
            self.edges = dealt(counts, team.rank, self.edges)
        self.batch = int(np.diff(self.edges).max())
        self._weights = [self._weight(stream) for stream in (feed.training, feed.validation) if stream is not None]
        self._divisor = self._weights[0] / events * batch
        seed = feed.blueprint.seed + _RANK_SEED_STEP * team.rank
        objective = Objective(phase.adapt(graph), phase.optimizer.update(), self.batch, seed, first_step)
        neighbours = team.neighbours() if team.size > 1 else None
        with team.together():
            self.trainer, self.architecture = placement.build(
                3 * graph.work(events) * phase.epochs,
                lambda backend: (
                    (backend.for_rank(*neighbours) if neighbours else backend).trainer(objective),
                    backend.name,
                ),
            )[0]
        batches = min(_VALIDATION_WORK // max(graph.work(self.batch), 1), _VALIDATION_BATCHES)
        self._validation_rows = self.batch * max(batches, 1)
        self._loaded: list[tuple[weakref.ref[Sample], Any]] = []
        self._recent: Sample | None = None

    def train(self, cursor: Cursor, first: int, rates: Array) -> tuple[int, float]:
        """Take up to a step for each rate, from step `first` of the epoch. Returns how many, and this rank's loss."""
        sizes = np.diff(self.edges[first : first + len(rates) + 1])
        if self.team.size > 1:
            return len(rates), sum(map(self._joint_step, [cursor] * len(rates), sizes.tolist(), rates.tolist()))
        count = len(rates) if sizes.sum() <= cursor.at_hand() else max(cursor.at_hand() // self.batch, 1)
        part = cursor.take(int(sizes[:count].sum()))
        return count, self._watched(part, self.trainer.train(self._load(part.sample), part.rows, rates[:count]))

    def validate(self, interrupted: Callable[[], Any]) -> float:
        """The sum of this rank's validation losses, unless it is interrupted."""
        assert self.feed.validation is not None
        total, left = 0.0, self.feed.validation.events
        with contextlib.closing(Cursor(self.feed.validation, None)) as cursor:
            while left and not interrupted():
                part = cursor.take(min(cursor.at_hand(), self._validation_rows))
                total += self._watched(part, self.trainer.evaluate(self._load(part.sample), part.rows))
                left -= len(part.rows)
                del part
        return total

    def mean(self, total: float, *, validation: bool = False) -> float:
        """The weighted mean loss, from the sum over all ranks."""
        return float(f"{total * self._divisor / self._weights[validation]:.{_LOSS_DIGITS}g}")

    def common(self) -> Array:
        """The flat parameters of rank 0, with running statistics averaged over the ranks by their numbers of events."""
        flat, trained = self.trainer.read(), self.trainer.parameters.trained
        if self.team.size > 1:
            statistics, counts = zip(*self.team.gather((flat[trained:], self.feed.training.events)), strict=True)
            flat[trained:] = np.average(statistics, 0, counts)
            flat = self.team.first(flat)
        return flat

    def adopt(self, flat: Array) -> None:
        """Go on from the common parameters, as processors of different kinds round an update differently."""
        self.trainer.restore([flat, *self.trainer.state()[1:]], self.trainer.steps)

    def culprit(self) -> str:
        """The layer at which values stop being finite."""
        batch = None if self._recent is None else self._columns(self._recent)
        return first_non_finite(self.graph, self.trainer.parameters.views(self.trainer.read()), batch)

    def _joint_step(self, cursor: Cursor, size: int, rate: float) -> float:
        trainer = self.trainer
        if size:
            part = cursor.take(size)
            loss, gradient = trainer.gradient(self._load(part.sample), part.rows)
            self._watched(part, loss)
        else:
            loss, gradient = 0.0, np.zeros(trainer.parameters.trained, trainer.parameters.dtype)
        self.team.add(gradient)
        trainer.update(gradient, rate)
        return loss

    def _watched(self, part: Part, loss: float) -> float:
        """Keep a batch of events whose loss is not finite, for `culprit`."""
        if self._recent is None and not np.isfinite(loss):
            self._recent = copied(Part(part.sample, part.rows[: self.batch]))
        return loss

    def _weight(self, stream: Stream) -> float:
        weight = sum(self.team.gather(stream.weight))
        if not weight:
            raise self.team.shared(DataError("sample_weight is zero for all training events or all validation events"))
        return weight

    def _load(self, sample: Sample) -> Any:
        """The trainer's copy of a sample, which lasts as long as the sample does."""
        for known, loaded in self._loaded:
            if known() is sample:
                return loaded
        entries = self._loaded

        def forget(dead: object) -> None:
            entries[:] = [entry for entry in entries if entry[0] is not dead]

        loaded = self.trainer.load(self._columns(sample))
        entries.append((weakref.ref(sample, forget), loaded))
        return loaded

    def close(self) -> None:
        self._loaded.clear()
        self.trainer.release()

    def _columns(self, sample: Sample) -> list[Array]:
        """The inputs of `Blueprint.objective`, in order."""
        weights = (sample.weights / self._divisor).astype(sample.targets.dtype)
        return [*sample.inputs.values(), *sample.lengths.values(), sample.targets, weights]
