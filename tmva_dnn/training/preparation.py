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
from ..records import Array
from ..runner import Runner
from ..transforms import Transform
from .sample import Sample, check_same_lengths


class Part(NamedTuple):
    """Some rows of a sample."""

    sample: Sample
    rows: Array


def split(blueprint: Blueprint, sample: Sample, validation: Any) -> tuple[Part, Part | None]:
    """The training and the validation events. A share is drawn at random, the same in every fit of a network."""
    everything = Part(sample, np.arange(len(sample)))
    if isinstance(validation, tuple | list) and 2 <= len(validation) <= 4:
        try:
            other = Sample.of(blueprint, sample.targets.shape[1:], *validation)
        except Error as error:
            raise type(error)(f"validation: {error}") from None
        check_same_lengths(sample, other)
        return everything, Part(other, np.arange(len(other)))
    if validation is None:
        return everything, None
    if not isinstance(validation, numbers.Real) or not 0 <= float(validation) < 1:
        raise OptionError("validation must be None, a share below 1, or a tuple (x, y[, sample_weight[, lengths]])")
    if not validation:
        return everything, None
    if len(sample) < 2:
        raise DataError("one event cannot be split for validation; pass validation=None")
    count = min(max(round(float(validation) * len(sample)), 1), len(sample) - 1)
    held = np.random.default_rng([blueprint.seed, 0]).permutation(len(sample)) < count
    return Part(sample, np.flatnonzero(~held)), Part(sample, np.flatnonzero(held))


def transform(blueprint: Blueprint, part: Part, placement: Placement) -> tuple[Blueprint, Sample]:
    """Transform the part's whole sample, first fitting on its rows the transforms that have not been fitted."""
    sample, rows = part

    def through(
        chain: Sequence[Transform], x: Array, lengths: Array | None = None
    ) -> tuple[tuple[Transform, ...], Array]:
        fitted = []
        for step in chain:
            if not step.fitted:
                step = step.fit(x[rows], sample.weights[rows], None if lengths is None else lengths[rows])
            graph = Graph()
            graph.outputs = [step.build(graph, "transform", graph.input("x", (EVENTS, *x.shape[1:]), blueprint.dtype))]
            (x,) = Runner(graph, placement).run([x])
            fitted.append(step)
        return tuple(fitted), x

    chains, inputs = {}, {}
    for name, x in sample.inputs.items():
        chains[name], inputs[name] = through(blueprint.transforms[name], x, sample.lengths.get(name))
    target_chain, targets = through(blueprint.target_transforms, sample.targets)
    return replace(blueprint, transforms=chains, target_transforms=target_chain), replace(
        sample, inputs=inputs, targets=targets
    )


def columns(sample: Sample, parts: Sequence[Part], batch: int) -> list[Array]:
    """The inputs of `Blueprint.objective`, in order.

    Weights are divided by two constants, the batch size and the part's mean absolute weight. So every event counts
    the same in whatever batch it falls, and negative weights cannot make a divisor vanish.
    """
    weights = np.zeros(len(sample), sample.targets.dtype)
    for part in parts:
        own = sample.weights[part.rows]
        if not own.any():
            raise DataError("sample_weight is zero for all training events or all validation events")
        weights[part.rows] = own / (np.abs(own).mean() * batch)
    return [*sample.inputs.values(), *sample.lengths.values(), sample.targets, weights]
