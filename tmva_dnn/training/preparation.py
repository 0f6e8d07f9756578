"""From a checked sample to the columns that a trainer reads: split, transformed and with normalised weights."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..backends.registry import Placement
from ..blueprint import Blueprint
from ..errors import DataError, Error, OptionError
from ..graph import EVENTS, Graph
from ..inputs import is_dataset
from ..records import Array
from ..runner import Runner
from ..transforms import Transform
from .sample import Sample, check_same_lengths


class Part(NamedTuple):
    """Some rows of a sample."""

    sample: Sample
    rows: Array


def split(blueprint: Blueprint, sample: Sample, validation: Any) -> tuple[Part, Part | None]:
    """The training and the validation events. A share or count is drawn at random, the same in every fit."""
    everything = Part(sample, np.arange(len(sample)))
    if is_dataset(validation):
        return everything, _separate(blueprint, sample, [validation, None])
    if isinstance(validation, tuple | list) and 2 <= len(validation) <= 4:
        return everything, _separate(blueprint, sample, validation)
    count = _held_out_count(validation, len(sample))
    if not count:
        return everything, None
    held = np.random.default_rng([blueprint.seed, 0]).permutation(len(sample)) < count
    return Part(sample, np.flatnonzero(~held)), Part(sample, np.flatnonzero(held))


def _separate(blueprint: Blueprint, training: Sample, given: Sequence[Any]) -> Part:
    x, y, weights, lengths = (*given, None, None)[:4]
    try:
        other = Sample.of(blueprint, training.targets.shape[1:], x, y, weights, lengths, labels=training.labels)
    except Error as error:
        raise type(error)(f"validation: {error}") from None
    check_same_lengths(training, other)
    return Part(other, np.arange(len(other)))


def _held_out_count(validation: Any, events: int) -> int:
    if validation is None or (isinstance(validation, numbers.Real) and not validation):
        return 0
    if isinstance(validation, numbers.Integral) and validation is not True and int(validation) > 0:
        count = int(validation)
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


def transform(
    blueprint: Blueprint, training: Part, validation: Part | None, placement: Placement
) -> tuple[Blueprint, Part, Part | None]:
    """Fit to the training events the transforms that have not been fitted, and send both parts through all."""
    blueprint, sample = _transformed(blueprint, training, placement)
    if validation:
        shared = validation.sample is training.sample
        validation = Part(sample if shared else _transformed(blueprint, validation, placement)[1], validation.rows)
    return blueprint, Part(sample, training.rows), validation


def _transformed(blueprint: Blueprint, part: Part, placement: Placement) -> tuple[Blueprint, Sample]:
    sample = part.sample

    def through(
        chain: Sequence[Transform], x: Array, lengths: Array | None = None
    ) -> tuple[tuple[Transform, ...], Array]:
        fitted = []
        for step in chain:
            if not step.fitted:
                step = step.fit(x, _fitting_weights(step, part, blueprint.task), lengths)
            graph = Graph()
            graph.outputs = [step.build(graph, "transform", graph.input("x", (EVENTS, *x.shape[1:]), blueprint.dtype))]
            (x,) = Runner(graph, placement).run([x])
            fitted.append(step)
        return tuple(fitted), x

    chains, inputs = {}, {}
    for name, x in sample.inputs.items():
        chains[name], inputs[name] = through(blueprint.transforms[name], x, sample.lengths.get(name))
    target_chain, targets = through(blueprint.target_transforms, sample.targets)
    fitted_blueprint = replace(blueprint, transforms=chains, target_transforms=target_chain)
    return fitted_blueprint, replace(sample, inputs=inputs, targets=targets)


def _fitting_weights(step: Transform, part: Part, task: str) -> Array:
    """Zero for the events that a transform must not see."""
    targets, weights = part.sample.targets, np.zeros(len(part.sample))
    weights[part.rows] = part.sample.weights[part.rows]
    if step.fit_class is not None:
        weights[(targets.argmax(1) if task == "multiclass" else targets[:, 0] > 0.5) != step.fit_class] = 0
    return weights


def columns(parts: Sequence[Part], batch: int) -> list[Array]:
    """The inputs of `Blueprint.objective`, in order, for parts of one sample.

    Weights are divided by two constants, the batch size and the part's mean absolute weight. So every event counts
    the same in whatever batch it falls, and negative weights cannot make a divisor vanish.
    """
    sample = parts[0].sample
    weights = np.zeros(len(sample), sample.targets.dtype)
    for part in parts:
        own = sample.weights[part.rows]
        if not own.any():
            raise DataError("sample_weight is zero for all training events or all validation events")
        weights[part.rows] = own / (np.abs(own).mean() * batch)
    return [*sample.inputs.values(), *sample.lengths.values(), sample.targets, weights]
