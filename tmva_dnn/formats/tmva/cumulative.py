"""TMVA's cumulative distributions, which its G and U transforms evaluate on a grid of 10,000 equal cells."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...errors import FormatError
from ...graph.ops.functions import erfc
from ...records import Array
from ...transforms.quantiles import normal_quantile, simplified

CELLS = 10_000
_LEAST_SAMPLE = 1e-12
_LEAST_SHARE = {False: 1e-9, True: 5e-9}
_TOLERANCE = {False: 1e-7, True: 5e-7}
"""For a uniform and for a Gaussian result."""
_GAUSS_STEP = 1e-3
_MOST_POINTS = 50_000


class Histogram(NamedTuple):
    edges: Array
    contents: Array

    def samples(self) -> tuple[Array, Array]:
        """The centres of the cells and TMVA's values there, between which it interpolates."""
        edges, contents = self.edges, self.contents.astype(np.float32).astype(np.float64)
        centres = edges[0] + (np.arange(CELLS) + 0.5) * ((edges[-1] - edges[0]) / CELLS)
        shares = _extended(centres, (edges[1:] + edges[:-1]) / 2, contents)
        own_bin = contents[np.clip(np.searchsorted(edges, centres, "right") - 1, 0, len(contents) - 1)]
        shares = np.where(shares > _LEAST_SAMPLE, shares, np.maximum(own_bin, _LEAST_SAMPLE))
        return centres, shares.astype(np.float32).astype(np.float64)

    def table(self, *, gauss: bool) -> tuple[Array, Array]:
        """Knots that are exact in float32, and the transform's values there."""
        centres, shares = self.samples()
        least = _LEAST_SHARE[gauss]
        ends = [_limit(centres[index], shares[index], least) for index in ([1, 0], [-2, -1])]
        x = np.array([ends[0], *centres, ends[1]])
        u = np.clip(_extended(x, centres, shares), least, 1 - least)
        rounded = np.clip(_refined(x, u)[0] if gauss else x, -1e38, 1e38).astype(np.float32)
        outside = np.nextafter(rounded[[0, -1]], np.array([-np.inf, np.inf], np.float32))
        knots = np.union1d(rounded, outside).astype(np.float64)
        u = np.clip(_extended(knots, centres, shares), least, 1 - least)
        values = normal_quantile(u) if gauss else u
        kept = simplified(knots, values, _TOLERANCE[gauss])
        return knots[kept], values[kept]

    def target_table(self, *, gauss: bool) -> tuple[Array, Array]:
        """A table that, read backwards, is TMVA's inverse: that runs on below the first cell and stops at the last."""
        centres, shares = self.samples()
        cell = centres[1] - centres[0]
        below = np.array([0.0]) if gauss else np.append(-np.logspace(3, -3, 7), 0)
        x = np.concatenate([centres[0] - cell + cell * below / shares[0], centres[:-1]])
        u = np.maximum.accumulate(np.concatenate([below, shares[:-1]]))
        if gauss:
            x, u = _refined(x, np.clip(u, _LEAST_SAMPLE, 1 - _LEAST_SAMPLE))
        return np.append(np.maximum(x, -1e38), x[-1] + cell * shares[-2]), np.append(u, u[-1])


def _extended(x: Array, knots: Array, values: Array) -> Any:
    """Linear interpolation in which the first and last segments run on."""
    segment = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    return values[segment] + (x - knots[segment]) * (np.diff(values) / np.diff(knots))[segment]


def _limit(x: Array, u: Array, least: float) -> float:
    """Where the line from the first point through the second leaves the allowed shares."""
    if u[0] == u[1]:
        return float(x[1])
    room = (1 - least if u[1] > u[0] else least) - u[1]
    return float(x[1] + (x[1] - x[0]) * max(room / (u[1] - u[0]), 0))


def _refined(x: Array, u: Array) -> tuple[Array, Array]:
    """Points on the polygon through (x, u), so close that the Gaussian values z are linear in x, and those z."""
    z = normal_quantile(u)
    parts = np.maximum(np.ceil(np.abs(np.diff(z)) / _GAUSS_STEP), 1).astype(np.int64)
    if parts.sum() > _MOST_POINTS:
        raise FormatError("a cumulative distribution goes up and down")
    segment = np.repeat(np.arange(len(parts)), parts)
    part = np.arange(len(segment)) - (np.cumsum(parts) - parts)[segment]
    fine = z[segment] + np.diff(z)[segment] * part / parts[segment]
    rise = np.diff(u)[segment]
    way = np.divide(erfc(-fine / math.sqrt(2)) / 2 - u[segment], rise, out=np.zeros_like(fine), where=part > 0)
    between = x[segment] + np.clip(way, 0, 1) * np.diff(x)[segment]
    return np.maximum.accumulate(np.append(between, x[-1])), np.append(fine, z[-1])
