"""How the loop gets its events: in parts that may all lie in memory, or come from disk one after another."""

import functools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..blueprint import Blueprint
from ..errors import DataError
from ..labels import Labels
from ..records import Array
from .sample import Sample

FORESEEN_PASSES = 2
"""With large batches a GPU gets through an epoch faster than one thread shuffles it."""


class Part(NamedTuple):
    """Some rows of a sample, in the order in which to use them. The sample does not change while it exists."""

    sample: Sample
    rows: Array


class Stream(Protocol):
    """The transformed training or validation events, with their number and the sum of their absolute weights."""

    events: int
    weight: float

    def parts(self, seed: Sequence[int] | None) -> Generator[Part, None, None]:
        """Each event once: shuffled in a way that depends on the seed alone or, without one, as they lie."""


@dataclass(frozen=True)
class Feed:
    """`blueprint` has the fitted transforms. A checkpoint tells by the `fingerprint` whether the events are its own."""

    blueprint: Blueprint
    labels: Labels
    padded: tuple[str, ...]
    training: Stream
    validation: Stream | None
    fingerprint: int = 0


class InMemory:
    """A stream of one part."""

    def __init__(self, part: Part) -> None:
        self.part, self.events = part, len(part.rows)
        self.weight = float(np.abs(part.sample.weights[part.rows]).sum())
        self._foreseen: dict[tuple[int, ...], Callable[[], Array]] = {}

    def foresee(self, seeds: Sequence[Sequence[int]]) -> None:
        """Shuffle for later passes on other threads, which pays while the host only waits for a GPU."""
        self._foreseen = {
            seed: self._foreseen.get(seed) or self._helper.submit(self._shuffled, seed).result
            for seed in map(tuple, seeds)
        }

    @functools.cached_property
    def _helper(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(FORESEEN_PASSES)

    def parts(self, seed: Sequence[int] | None) -> Generator[Part, None, None]:
        foreseen = self._foreseen.pop(tuple(seed or ()), None)
        yield Part(self.part.sample, foreseen() if foreseen else self._shuffled(seed))

    def _shuffled(self, seed: Sequence[int] | None) -> Array:
        return self.part.rows if seed is None else np.random.default_rng(seed).permutation(self.part.rows)


class Cursor:
    """Takes the events of one pass over a stream in any amounts, and holds no more than one of its parts."""

    def __init__(self, stream: Stream, seed: Sequence[int] | None, skip: int = 0) -> None:
        self._parts = stream.parts(seed)
        self._rest: Part | None = None
        self._skip = skip

    def close(self) -> None:
        self._rest = None
        self._parts.close()

    def at_hand(self) -> int:
        """How many events can be taken without a copy. There must be one left."""
        while self._rest is None or not len(self._rest.rows):
            self._rest = None
            self._rest = next(self._parts, None)
            if self._rest is None:
                raise DataError("there are fewer events than when the fit began")
            skipped = min(self._skip, len(self._rest.rows))
            self._skip -= skipped
            self._rest = Part(self._rest.sample, self._rest.rows[skipped:])
        return len(self._rest.rows)

    def take(self, count: int) -> Part:
        if count <= self.at_hand():
            assert self._rest is not None
            sample, rows = self._rest
            self._rest = Part(sample, rows[count:])
            return Part(sample, rows[:count])
        pieces: list[Sample] = []
        while missing := count - sum(map(len, pieces)):
            pieces.append(copied(self.take(min(missing, self.at_hand()))))
        return Part(_joined(pieces), np.arange(count))


def copied(part: Part) -> Sample:
    """The part's events alone."""
    sample, rows = part
    inputs, lengths = ({name: x[rows] for name, x in group.items()} for group in (sample.inputs, sample.lengths))
    return Sample(inputs, lengths, sample.targets[rows], sample.weights[rows])


def _joined(pieces: Sequence[Sample]) -> Sample:
    return Sample(
        {name: np.concatenate([piece.inputs[name] for piece in pieces]) for name in pieces[0].inputs},
        {name: np.concatenate([piece.lengths[name] for piece in pieces]) for name in pieces[0].lengths},
        np.concatenate([piece.targets for piece in pieces]),
        np.concatenate([piece.weights for piece in pieces]),
    )
