"""Training on a dataset that is larger than the memory it may take.

Its files are read once. The checked events go to temporary files, in which they are balanced and transformed, and
from which every epoch reads.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.background import ahead
from ..data.budget import most_events
from ..data.dataset import Dataset
from ..data.matching import TrainingEvents
from ..errors import OptionError
from ..labels import Labels
from . import preparation
from .feed import Feed
from .loop import Settings
from .sample import Sample, check_classes, check_same_lengths
from .scratch import OnDisk, Scratch, in_proportion

if TYPE_CHECKING:
    from ..network import Network

_WINDOWS_IN_A_RUN = 4


def feed(network: "Network", data: Dataset, settings: Settings, memory: Any) -> Feed | None:
    """None if the events of every rank fit into memory."""
    blueprint, team, validation = network.blueprint, settings.team, settings.strategy.validation
    with team.together():
        run = max(most_events(memory, [*blueprint.inputs.values(), network.output_shape], blueprint.dtype), 1)
        events = len(data)
        too_many = events + (len(validation) if isinstance(validation, Dataset) else 0) > run
    counts = team.gather(events)
    if not any(team.gather(too_many)):
        return None
    with team.together():
        if not settings.shuffle:
            raise OptionError("shuffle=False needs all events in memory; raise memory, or shuffle")
        held = preparation.held_out_count(validation, counts, team.rank)
        whole = _copied(network, data, network.labels, run, [blueprint.seed, 0, team.rank])
        training, held_out = _divided(whole, held)
        if preparation.is_separate(validation):
            held_out = _copied(network, validation, whole.scratch.like.labels, run, [blueprint.seed])
            check_same_lengths(whole.scratch.like, held_out.scratch.like)
    streams = [training, held_out] if any(team.gather(held_out.events > 0)) else [training]
    blueprint = preparation.fit_transforms(blueprint, training, network._placement, team)
    transformed = preparation.transformer(blueprint, network._placement)
    with team.together():
        for stream in streams:
            stream.weight = _rewritten(stream, transformed)
    like = whole.scratch.like
    fingerprint = hash(tuple((each.events, each.scratch.checksum, np.float32(each.weight)) for each in streams))
    return Feed(
        blueprint, like.labels, tuple(like.lengths), training, held_out if len(streams) > 1 else None, fingerprint
    )


def _copied(network: "Network", given: Any, labels: Labels, run: int, seed: list[int]) -> OnDisk:
    """The events of a Dataset or a tuple of arrays on disk, with balanced weights."""
    blueprint, outputs = network.blueprint, network.output_shape
    factors = None
    if isinstance(given, Dataset):
        events = TrainingEvents(given, labels, blueprint.inputs)
        with contextlib.closing(ahead(events.chunks())) as chunks:
            scratch = Scratch(_checked(network, chunks), run, seed)
        factors = events.class_factors()
    else:
        scratch = Scratch(iter([Sample.of(blueprint, outputs, *given, labels=labels)]), run, seed)
    counts = np.array(scratch.runs)
    stream = OnDisk(scratch, np.cumsum(counts) - counts, counts, max(run // _WINDOWS_IN_A_RUN, 1))
    if factors is not None:
        _rewritten(stream, lambda sample: replace(sample, weights=sample.weights * factors[sample.classes]))
    return stream


def _checked(network: "Network", chunks: Iterator[Any]) -> Iterator[Sample]:
    blueprint, outputs = network.blueprint, network.output_shape
    for events in chunks:
        if events.y is not None:
            check_classes(blueprint, outputs, events.labels)
        yield Sample.of(blueprint, outputs, events.x, events.y, events.weights, events.lengths, labels=events.labels)


def _divided(whole: OnDisk, held: int) -> tuple[OnDisk, OnDisk]:
    """As runs are in random order, their first events are a random sample for validation."""
    first = in_proportion(whole.counts, held)
    return (
        OnDisk(whole.scratch, whole.starts + first, whole.counts - first, whole.window),
        OnDisk(whole.scratch, whole.starts, first, whole.window),
    )


def _rewritten(stream: OnDisk, change: Callable[[Sample], Sample]) -> float:
    """Change all events in place, and return the sum of their absolute weights."""
    return sum(float(np.abs(stream.scratch.rewrite(span, change).weights).sum()) for span in stream.spans())
