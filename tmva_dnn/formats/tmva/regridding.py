"""Any piecewise linear table as a chain of TMVA's U transforms.

One U transform can bend only at the centres of 10,000 equal cells, which is too coarse for a table fitted to a narrow
peak or next to a sentinel. So each transform but the last works as a lens: it widens the cells in which the table
bends, and puts its own bends on the grid of the next. What remains of the table then lies nearer to that grid.
"""

import numpy as np

from ...errors import UnsupportedError
from ...records import Array
from .cumulative import CELLS, Histogram

_GOAL = 1e-7
_MOST_ERROR = 1e-6
_MOST_SHIFT = 1e-6
"""As a share of the range that the middle half of the knots span."""
_MOST_STAGES = 7


def regridded(knots: Array, values: Array) -> list[Histogram]:
    """Histograms whose U transforms, one after another, give the table. Its values must lie inside (0, 1)."""
    knots, first = np.unique(knots, return_index=True)
    values = values[first]
    cell = (knots[-1] - knots[0]) / (CELLS - 3) or max(abs(knots[0]), 1)
    start, places = knots[0] - 1.5 * cell, (knots - knots[0]) / cell + 1
    chain, results = [], values
    for stage in range(_MOST_STAGES):
        nearest = np.round(places)
        places = np.where(np.abs(places - nearest) < 1e-9, nearest, places)
        corners = np.unique([0, *np.floor(places), *np.ceil(places), CELLS - 1])
        at_corners = np.interp(corners, places, results)
        errors = np.abs(np.interp(places, corners, at_corners) - results)
        if errors.max() <= _GOAL or stage + 1 == _MOST_STAGES or len(corners) > CELLS // 2:
            chain.append(_histogram(start, cell, corners, at_corners))
            break
        targets = _lens(corners, at_corners, places, errors)
        chain.append(_histogram(start, cell, corners, (targets + 0.5) / CELLS))
        bends = np.union1d(corners, places)
        places, results = np.interp(bends, corners, targets), np.interp(bends, places, results)
        start, cell = 0.0, 1 / CELLS
    _verify(chain, knots, values)
    return chain


def _lens(corners: Array, at_corners: Array, places: Array, errors: Array) -> Array:
    """The cell of the next grid for each corner. Half of the cells follow the rise of the table, to keep its digits."""
    worst = np.zeros(len(corners) - 1)
    np.maximum.at(worst, np.minimum(np.searchsorted(corners, places, "right"), len(worst)) - 1, errors)
    rise, need = np.abs(np.diff(at_corners)), np.sqrt(worst * (worst > _GOAL / 2))
    shares = (rise / (rise.sum() or 1) + need / need.sum()) / 2
    return np.append(0, np.cumsum(1 + np.floor(shares * (CELLS - len(corners)))))


def _histogram(start: float, cell: float, corners: Array, values: Array) -> Histogram:
    """A bin for each corner's cell, and one between two corners."""
    edges = np.union1d(corners, corners + 1)
    return Histogram(start + edges * cell, np.interp((edges[1:] + edges[:-1] - 1) / 2, corners, values))


def _verify(chain: list[Histogram], knots: Array, values: Array) -> None:
    """Evaluate the chain as TMVA does, with float32 between the transforms.

    That rounding shows where the table is very steep, so a result may be that of a slightly shifted value.
    """
    points = np.union1d(knots, (knots[1:] + knots[:-1]) / 2).astype(np.float32).astype(np.float64)
    u = points
    for histogram in chain:
        u = np.interp(u, *histogram.samples()).astype(np.float32)
    shift = _MOST_SHIFT * (knots[len(knots) * 3 // 4] - knots[len(knots) // 4])
    low, high = (np.interp(points + side * shift, knots, values) for side in (-1, 1))
    if not ((low - _MOST_ERROR <= u) & (u <= high + _MOST_ERROR)).all():
        raise UnsupportedError(
            f"its values run from {knots[0]:g} to {knots[-1]:g}, and TMVA's grid of {CELLS} cells cannot resolve the "
            "bulk of them; clip the outliers or take a logarithm"
        )
