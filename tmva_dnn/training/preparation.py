"""From events in memory to a feed: split into training and validation, and sent through fitted transforms."""

import numbers
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..backends.registry import Placement
from ..blueprint import Blueprint
from ..errors import DataError, Error, OptionError
from ..graph import EVENTS, Graph
from ..inputs import is_dataset
from ..records import Array
from ..runner import Runner
from ..transforms import Transform
from .feed import Feed, InMemory, Part, Stream
from .sample import Sample, check_same_lengths
from .team import Team, dealt


def feed(
    blueprint: Blueprint, sample: Sample, validation: Any, placement: Placement, team: Team, *, fingerprinted: bool
) -> Feed:
    """The events of this rank, ready for the loop."""
    counts = team.gather(len(sample))
    with team.together():
        training, held_out = _split(blueprint, sample, validation, held_out_count(validation, counts, team.rank))
    if any(team.gather(held_out is not None)):
        held_out = held_out or Part(sample, np.arange(0))
    blueprint = fit_transforms(blueprint, InMemory(training), placement, team)
    transformed = transformer(blueprint, placement)
    parts = [Part(transformed(sample), training.rows)]
    if held_out:
        parts.append(
            Part(parts[0].sample if held_out.sample is sample else transformed(held_out.sample), held_out.rows)
        )
    return Feed(
        blueprint,
        sample.labels,
        tuple(sample.lengths),
        InMemory(parts[0]),
        InMemory(parts[1]) if held_out else None,
        _fingerprint(training, held_out) if fingerprinted else 0,
    )


def _split(blueprint: Blueprint, sample: Sample, validation: Any, count: int) -> tuple[Part, Part | None]:
    """The training and the validation events. `count` of them are drawn at random, the same in every fit."""
    if not count:
        separate = _separate(blueprint, sample, validation) if is_separate(validation) else None
        return Part(sample, np.arange(len(sample))), separate
    held = np.random.default_rng([blueprint.seed, 0]).permutation(len(sample)) < count
    return Part(sample, np.flatnonzero(~held)), Part(sample, np.flatnonzero(held))


def _separate(blueprint: Blueprint, training: Sample, validation: Any) -> Part:
    given = [validation] if is_dataset(validation) else validation
    try:
        other = Sample.of(blueprint, training.targets.shape[1:], *given, labels=training.labels)
    except Error as error:
        raise type(error)(f"validation: {error}") from None
    check_same_lengths(training, other)
    return Part(other, np.arange(len(other)))


def is_separate(validation: Any) -> bool:
    """Whether validation has events of its own."""
    return is_dataset(validation) or (isinstance(validation, tuple | list) and 2 <= len(validation) <= 4)


def held_out_count(validation: Any, counts: list[int], rank: int) -> int:
    """How many of this rank's events are for validation, given those of every rank. A count is for all together."""
    events = counts[rank]
    if validation is None or is_separate(validation) or (isinstance(validation, numbers.Real) and not validation):
        return 0
    if isinstance(validation, numbers.Integral) and validation is not True and int(validation) > 0:
        count = int(validation)
        if count < sum(counts):
            count = int(dealt(counts, rank, np.array(count)))
    elif isinstance(validation, numbers.Real) and 0 < float(validation) < 1:
        count = max(min(round(float(validation) * events), events - 1), 1)
    else:
        raise OptionError(
            "validation must be None, a share below 1, a number of events, a dataset, "
            "or a tuple (x, y[, sample_weight[, lengths]])"
        )
    if count >= events:
        raise DataError(
            f"validation takes {count} of {events} events and leaves none to train on; lower it or pass None"
        )
    return count


def fit_transforms(blueprint: Blueprint, stream: Stream, placement: Placement, team: Team) -> Blueprint:
    """Fit the transforms that have not been fitted, each in one pass over the raw events of all ranks."""

    def summary(step: Transform, earlier: Sequence[Transform], name: str | None) -> Any:
        total, through = None, None
        for part in stream.parts(None):
            x = part.sample.targets if name is None else part.sample.inputs[name]
            through = through or _through(earlier, x.shape[1:], blueprint.dtype, placement)
            lengths = None if name is None else part.sample.lengths.get(name)
            own = step.summary(through(x), _fitting_weights(step, part), lengths)
            total = total + own if total and own else total or own
            del part, x
        return total

    def fitted(chain: Sequence[Transform], name: str | None) -> tuple[Transform, ...]:
        done: list[Transform] = []
        for step in chain:
            if not step.fitted:
                with team.together():
                    own = summary(step, done, name)
                summaries = team.gather(own)
                with team.together():
                    step = step if team.rank else step.fitted_to(*summaries)
                step = team.first(step)
            done.append(step)
        return tuple(done)

    chains = {name: fitted(chain, name) for name, chain in blueprint.transforms.items()}
    return replace(blueprint, transforms=chains, target_transforms=fitted(blueprint.target_transforms, None))


def transformer(blueprint: Blueprint, placement: Placement) -> Callable[[Sample], Sample]:
    """A function that sends a sample's inputs and targets through the fitted transforms."""
    chains = {
        name: _through(blueprint.transforms[name], shape, blueprint.dtype, placement)
        for name, shape in blueprint.inputs.items()
    }

    def transformed(sample: Sample) -> Sample:
        targets = _through(blueprint.target_transforms, sample.targets.shape[1:], blueprint.dtype, placement)
        inputs = {name: chains[name](x) for name, x in sample.inputs.items()}
        return replace(sample, inputs=inputs, targets=targets(sample.targets))

    return transformed


def _through(
    chain: Sequence[Transform], shape: tuple[int, ...], dtype: str, placement: Placement
) -> Callable[[Array], Any]:
    if not chain:
        return lambda x: x
    graph = Graph()
    value = graph.input("x", (EVENTS, *shape), dtype)
    for step in chain:
        value = step.build(graph, "transform", value)
    graph.outputs = [value]
    runner = Runner(graph, placement)
    return lambda x: runner.run([x])[0]


def _fitting_weights(step: Transform, part: Part) -> Array:
    """Zero for the events that a transform must not see."""
    weights = np.zeros(len(part.sample))
    weights[part.rows] = part.sample.weights[part.rows]
    if step.fit_class is not None:
        weights[part.sample.classes != step.fit_class] = 0
    return weights


def _fingerprint(training: Part, held_out: Part | None) -> int:
    checksum = zlib.crc32(training.rows.data)
    samples = {id(part.sample): part.sample for part in (training, held_out) if part}
    for sample in samples.values():
        for array in (*sample.inputs.values(), *sample.lengths.values(), sample.targets, sample.weights):
            checksum = zlib.crc32(array.data, checksum)
    return checksum
