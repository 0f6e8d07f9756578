"""Turns the LSTM and GRU nodes of a graph into int8 ones."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..errors import DataError, UnsupportedError
from ..records import Array
from . import ops
from .graph import Graph, Node
from .ops.sequence import real_steps

_CENTRE, _REACH = 128, 127  # a range is coded as 128 +- 127
_FEW_CODES, _SAMPLED_STEPS = 12, 4096


def coding(low: Array, high: Array) -> Array:
    """The scales and shifts [2, features] that spread each range over the codes 1 to 255.

    A feature that never varied gets the range of +-1 around its value, or of +- that value if it is larger.
    """
    centre, reach = (np.float64(high) + low) / 2, (np.float64(high) - low) / 2
    scale = _REACH / np.where(reach > 1e-30, reach, np.maximum(np.abs(centre), 1))
    return np.stack([scale, _CENTRE - centre * scale]).astype(np.float32)


def int8_arrays(grid: ops.Recurrent, weights: Sequence[Array], inputs: Array, state_bound: float = 1) -> list[Array]:
    """The arrays of `Int8Recurrent(grid)`, from the grid's own, the coding of its input and a bound on |h|."""
    arrays: list[Array] = []
    scalings: list[Array] = []
    each, columns = len(weights) // grid.layers, grid.gates * grid.hidden
    bounds = np.full(grid.hidden, state_bound)
    merged = np.full(grid.width, state_bound * grid.directions * grid.hidden / grid.width)
    for layer in range(grid.layers):
        weight, recurrent, bias, *peepholes = weights[layer * each : (layer + 1) * each]
        codings = coding(-merged, merged) if layer else inputs, coding(-bounds, bounds)
        integers, scales, corrections = zip(*map(_rounded, (weight, recurrent), codings), strict=True)
        bias = bias.astype(np.float64)
        bias[:, :columns] += corrections[0]
        # A linear GRU's candidate has a bias of its own for the recurrent product.
        shared = columns - grid.linear_before_reset * grid.hidden
        bias[:, :shared] += corrections[1][:, :shared]
        bias[:, columns:] += corrections[1][:, shared:]
        arrays += [*integers, bias.astype(np.float32), *peepholes]
        scalings += [np.stack(scales), *codings]
    return arrays + scalings


def _rounded(weight: Array, coding: Array) -> tuple[Array, Array, Array]:
    """For [directions, rows, columns]: integers, their scales, and what codes(x) times them lacks of x weight."""
    scale, shift = coding.astype(np.float64)
    per_code = weight / scale[:, None]
    scales = np.maximum(np.abs(per_code).max(1) / _REACH, np.finfo(np.float32).tiny).astype(np.float32)
    integers = np.rint(per_code / scales[:, None])
    return integers.astype(np.int8), scales, (_CENTRE - shift) @ per_code - _CENTRE * integers.sum(1) * scales


def candidates(graph: Graph) -> list[Node]:
    """The nodes to quantise; at least one."""
    nodes = [node for node in graph.nodes if isinstance(node.op, ops.Recurrent) and node.op.cell != "rnn"]
    if not nodes:
        raise UnsupportedError("quantize works on float32 LSTM and GRU layers, and this model has none")
    for node in nodes:
        assert isinstance(node.op, ops.Recurrent)
        if graph.types[str(node.inputs[0])].dtype != "float32":
            raise UnsupportedError(f"{node.name}: quantize works on float32 only")
        if not replace(node.op, clip=None, peepholes=False, coupled=False).plain:
            raise UnsupportedError(f"{node.name}: quantize needs the usual activations, which keep the state bounded")
        if any(name not in graph.arrays for name in node.inputs[4:]):
            raise UnsupportedError(f"{node.name}: quantize needs constant weights")
    return nodes


def observed(graph: Graph) -> list[str]:
    """The values that `quantized` must see for some events."""
    return list(dict.fromkeys(name for node in candidates(graph) for name in node.inputs[:3] if name))


def _warn_if_coarse(name: str, steps: Array, inputs: Array) -> None:
    """A far value such as -999 takes up a feature's range, and leaves few codes for all its other values."""
    ordered = np.sort(steps, 0)
    values, codes = (np.count_nonzero(np.diff(a, axis=0), 0) + 1 for a in (ordered, np.rint(ordered * inputs[0])))
    if coarse := np.flatnonzero((codes < _FEW_CODES) & (values > 8 * _FEW_CODES)).tolist():
        warnings.warn(
            f"{name}: outliers or sentinels leave the features {coarse[:10]} fewer than {_FEW_CODES} of the 255 codes; "
            "pass lengths for padding, or train with a Gaussianize transform",
            stacklevel=5,
        )


def quantized(graph: Graph, values: Mapping[str, Array]) -> Graph:
    """A copy that codes each candidate's input over the range that it has in `values`."""
    result, chosen = graph.blank(), set(candidates(graph))
    for node in graph.nodes:
        if node in chosen and isinstance(node.op, ops.Recurrent):
            x, lengths, h0 = (values.get(str(name)) for name in node.inputs[:3])
            assert x is not None
            steps = x[real_steps(x, lengths)[:, :, 0]]
            bound = 1.0 if h0 is None else float(np.abs(h0).max(initial=1))
            if not len(steps) or not np.isfinite(steps).all() or not np.isfinite(bound):
                raise DataError(f"{node.name}: calibration needs at least one step, and no NaN or infinity")
            weights = [graph.arrays[str(name)] for name in node.inputs[4:]]
            inputs = coding(steps.min(0), steps.max(0))
            _warn_if_coarse(node.name, steps[:: len(steps) // _SAMPLED_STEPS + 1], inputs)
            arrays = int8_arrays(node.op, weights, inputs, bound)
            names = [result.array(f"{node.name}.int8", array) for array in arrays]
            node = replace(node, op=ops.Int8Recurrent(node.op), inputs=(*node.inputs[:4], *names))
        result.append(node)
    return result
