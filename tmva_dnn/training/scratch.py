"""Events in temporary files, as shuffled runs from which well-mixed windows can be read in long pieces.

A run is a stretch of the dataset in random order. A window takes from every run in proportion to its length, so it is
a stratified random sample of the whole, however the files are sorted.
"""

import contextlib
import math
import tempfile
import weakref
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import IO

import numpy as np

from ..data.background import ahead
from ..records import Array
from .feed import Part
from .sample import Sample


class Scratch:
    """One file for each array of a sample. The files have no names, so not even a killed job leaves them behind."""

    def __init__(self, samples: Iterator[Sample], run: int, seed: Sequence[int]) -> None:
        """`runs` gets the number of events in each run, and `checksum` one of all events."""
        self._files: list[IO[bytes]] = []
        weakref.finalize(self, _close, self._files)
        self.runs: list[int] = []
        self.checksum = 0
        random, filled, buffers = np.random.default_rng(seed), 0, list[Array]()
        for sample in samples:
            if not buffers:
                self.like = _like(sample, [array[:0].copy() for array in _arrays(sample)])
                self._files += [tempfile.TemporaryFile() for _ in _arrays(sample)]  # noqa: SIM115
                buffers = self._empty(run)
            first = 0
            while count := min(len(sample) - first, run - filled):
                for buffer, array in zip(buffers, _arrays(sample), strict=True):
                    buffer[filled : filled + count] = array[first : first + count]
                first, filled = first + count, filled + count
                if filled == run:
                    self._add_run(buffers, random.permutation(run))
                    filled = 0
        if filled:
            self._add_run(buffers, random.permutation(filled))

    def read(self, spans: Sequence[range]) -> Sample:
        arrays = self._empty(sum(map(len, spans)))
        for file, array in zip(self._files, arrays, strict=True):
            size, rest = _event_bytes(array), array.data.cast("B")
            for span in spans:
                file.seek(span.start * size)
                if file.readinto(rest[: len(span) * size]) != len(span) * size:  # type: ignore[attr-defined]
                    raise OSError("a temporary file of events has been cut short")
                rest = rest[len(span) * size :]
        return _like(self.like, arrays)

    def rewrite(self, span: range, change: Callable[[Sample], Sample]) -> Sample:
        """Change some events in place, and return them."""
        old = self.read([span])
        new = change(old)
        for file, before, after in zip(self._files, _arrays(old), _arrays(new), strict=True):
            if after is not before:
                _write(file, span.start, after)
        return new

    def _add_run(self, buffers: Sequence[Array], order: Array) -> None:
        for file, buffer in zip(self._files, buffers, strict=True):
            _write(file, sum(self.runs), array := buffer[order])
            self.checksum = zlib.crc32(array.data, self.checksum)
        self.runs.append(len(order))

    def _empty(self, events: int) -> list[Array]:
        return [np.empty((events, *array.shape[1:]), array.dtype) for array in _arrays(self.like)]


class OnDisk:
    """A stream of `counts[r]` events from `starts[r]` on, for each run r, in windows of so many events."""

    weight = 0.0

    def __init__(self, scratch: Scratch, starts: Array, counts: Array, window: int) -> None:
        self.scratch, self.starts, self.counts, self.window = scratch, starts, counts, window
        self.events = int(counts.sum())

    def spans(self) -> Iterator[range]:
        """All events as they lie, at most a window at a time."""
        for start, count in zip(self.starts.tolist(), self.counts.tolist(), strict=True):
            whole = range(start, start + count)
            yield from (whole[first : first + self.window] for first in range(0, count, self.window))

    def parts(self, seed: Sequence[int] | None) -> Generator[Part, None, None]:
        if seed is None:
            return ahead(Part(self.scratch.read([span]), np.arange(len(span))) for span in self.spans())
        return ahead(self._windows(np.random.default_rng(seed)))

    def _windows(self, random: np.random.Generator) -> Iterator[Part]:
        """Each run is gone through as a ring from a random place, so other events meet in every epoch."""
        places, left = random.integers(np.maximum(self.counts, 1)), self.counts.copy()
        while events := min(int(left.sum()), self.window):
            taken, spans = in_proportion(left, events), []
            for run in np.flatnonzero(taken):
                start, count, place, stop = self.starts[run], self.counts[run], places[run], places[run] + taken[run]
                spans += [range(start + place, start + min(stop, count)), range(start, start + stop - count)]
                places[run] = stop % count
            left -= taken
            yield Part(self.scratch.read(list(filter(None, spans))), random.permutation(events))


def in_proportion(counts: Array, total: int) -> Array:
    """Whole numbers that sum to `total`, each within one of its share by `counts`."""
    edges = np.cumsum(counts).astype(object) * total // int(counts.sum())
    return np.asarray(np.diff(edges, prepend=0), np.int64)


def _arrays(sample: Sample) -> list[Array]:
    return [*sample.inputs.values(), *sample.lengths.values(), sample.targets, sample.weights]


def _like(sample: Sample, arrays: Iterable[Array]) -> Sample:
    rest = iter(arrays)
    inputs, lengths = ({name: next(rest) for name in group} for group in (sample.inputs, sample.lengths))
    return Sample(inputs, lengths, next(rest), next(rest), sample.labels)


def _event_bytes(array: Array) -> int:
    return math.prod(array.shape[1:]) * array.itemsize


def _write(file: IO[bytes], first: int, array: Array) -> None:
    try:
        file.seek(first * _event_bytes(array))
        file.write(array.data)
        file.flush()
    except OSError as error:
        raise OSError(
            f"cannot keep the events in {tempfile.gettempdir()} ({error}); set TMPDIR to a folder with more room"
        ) from error


def _close(files: Iterable[IO[bytes]]) -> None:
    for file in files:
        with contextlib.suppress(OSError):  # a full disk has been reported where it was met
            file.close()
