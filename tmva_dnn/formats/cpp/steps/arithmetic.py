"""Element-wise ops, reductions and what normalises."""

import numpy as np

from ....graph import FLOATS, Node, ops
from ....graph.sizes import product
from ..loops import Fold, Formula, View, compute, copy, reduce, value, whole
from ..program import Program, writes
from ..text import ctype, literal

BINARY = {
    "add": Formula("plus({0}, {1})", "{0} + {1}"),
    "sub": Formula("minus({0}, {1})", "{0} - {1}"),
    "mul": Formula("times({0}, {1})", "{0} * {1}"),
    "div": Formula("over({0}, {1})", "{0} / {1}"),
    "pow": Formula("power({0}, {1})"),
    "max": Formula("larger({0}, {1})", "v_max_or_nan({0}, {1})"),
    "min": Formula("smaller({0}, {1})", "v_min_or_nan({0}, {1})"),
}
_DOUBLE = Formula("static_cast<double>({0})")


def fold(kind: str, dtype: str) -> Fold:
    """The reduction by "add", "mul", "max" or "min"."""
    if dtype in FLOATS:
        least, most = -np.inf, np.inf
    else:
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Fold(BINARY[kind], literal({"add": 0, "mul": 1, "max": least, "min": most}[kind], dtype), kind == "add")


def function_type(activation: ops.Activation) -> str:
    return activation.kind.title().replace("_", "")


def function(p: Program, activation: ops.Activation, dtype: str) -> str:
    """An object of functions.h."""
    p.use("functions", dtype)
    constants = (literal(constant, dtype) for constant in (activation.alpha, activation.beta) if constant is not None)
    return f"{function_type(activation)}{{{', '.join(constants)}}}"


def _elementwise(p: Program, node: Node, formula: Formula) -> None:
    y = p.type(node.output)
    compute(p, y.shape, y.dtype, formula, *(value(p, name, y.rank) for name in (node.output, *node.inputs)))


@writes(ops.Activation)
def activation(p: Program, node: Node, op: ops.Activation) -> None:
    y = p.type(node.output)
    p.call("activate", function(p, op, y.dtype), product(y.shape), p.pointer(node.inputs[0]), p.pointer(node.output))


@writes(ops.Binary)
def binary(p: Program, node: Node, op: ops.Binary) -> None:
    _elementwise(p, node, BINARY[op.kind])


@writes(ops.Compare)
def compare(p: Program, node: Node, op: ops.Compare) -> None:
    _elementwise(p, node, Formula(f"is_{op.kind}({{0}}, {{1}})"))


@writes(ops.Where)
def where(p: Program, node: Node, op: ops.Where) -> None:
    _elementwise(p, node, Formula("{0} ? {1} : {2}"))


@writes(ops.Cast)
def cast(p: Program, node: Node, op: ops.Cast) -> None:
    _elementwise(p, node, Formula(f"converted<{ctype(op.dtype)}>({{0}})"))


@writes(ops.Reduce)
def reduction(p: Program, node: Node, op: ops.Reduce) -> None:
    x, y, tensor = value(p, node.inputs[0]), value(p, node.output), p.type(node.output)
    inner = tuple(p.shape(node.inputs[0])[axis] for axis in op.axes)
    x = x._replace(strides=(*x.strides, *(x.strides[axis] for axis in op.axes)))
    kind = {"sum": "add", "mean": "add", "prod": "mul"}.get(op.kind, op.kind)
    count, element = p.size(product(inner)), ctype(tensor.dtype)
    if op.kind == "mean" and tensor.dtype not in FLOATS:
        sums = whole(p.scratch(f"{node.name}.sums", tensor.shape, "float64"), tensor.shape)
        reduce(p, tensor.shape, inner, "float64", fold(kind, "float64")._replace(is_sum=False), sums, x, term=_DOUBLE)
        compute(p, tensor.shape, tensor.dtype, Formula(f"converted<{element}>({{0}} / double({count}))"), y, sums)
        return
    reduce(p, tensor.shape, inner, tensor.dtype, fold(kind, tensor.dtype), y, x)
    if op.kind == "mean":
        compute(p, tensor.shape, tensor.dtype, Formula(*[f"{{0}} / static_cast<{element}>({count})"] * 2), y, y)


@writes(ops.Softmax)
def softmax(p: Program, node: Node, op: ops.Softmax) -> None:
    y = p.type(node.output)
    assert op.axis == y.rank - 1
    p.use("softmax", y.dtype)
    p.call("softmax", product(y.shape[:-1]), y.shape[-1], p.pointer(node.inputs[0]), p.pointer(node.output))


@writes(ops.Interpolate)
def interpolate(p: Program, node: Node, op: ops.Interpolate) -> None:
    columns, points = p.type(node.inputs[1]).sized(1)
    p.use("interpolate")
    pointers = map(p.pointer, (*node.inputs, node.output))
    p.call(f"interpolate<{columns}, {points}>", product(p.shape(node.output)[:-1]), *pointers)


@writes(ops.BatchNorm)
def batch_norm(p: Program, node: Node, op: ops.BatchNorm) -> None:
    x, gamma, beta, mean, variance, lengths = (*node.inputs, None)[:6]
    y, channels = p.type(node.output), p.shape(gamma)
    assert op.axis == y.rank - 1
    gains, spreads = p.graph.constant(gamma), p.graph.constant(variance)
    if gains is None or spreads is None:
        scale = p.scratch(f"{node.name}.scale", channels, y.dtype)
        epsilon = literal(op.epsilon, y.dtype).replace("{", "{{").replace("}", "}}")
        formula = Formula(None, f"{{0}} / v_sqrt({{1}} + {epsilon})")
        compute(p, channels, y.dtype, formula, whole(scale, channels), value(p, gamma), value(p, variance))
    else:
        with np.errstate(all="ignore"):
            scale = p.constant(f"{node.name}.scale", (gains / np.sqrt(spreads + op.epsilon)).astype(y.dtype))
    operands: list[View] = [value(p, name, y.rank) for name in (node.output, x, mean, beta)]
    compute(p, y.shape, y.dtype, Formula(None, "v_fma({0} - {1}, {3}, {2})"), *operands, whole(scale, channels, y.rank))
    if lengths:
        _clear_padding(p, node, lengths)


@writes(ops.Mask)
def mask(p: Program, node: Node, op: ops.Mask) -> None:
    y = p.type(node.output)
    copy(p, y.shape, y.dtype, value(p, node.output), value(p, node.inputs[0]))
    _clear_padding(p, node, node.inputs[1])


def _clear_padding(p: Program, node: Node, lengths: str | None) -> None:
    y = p.type(node.output)
    p.use("sequence", y.dtype)
    p.call("clear_padding", *y.shape, p.pointer(lengths), p.pointer(node.output))


@writes(ops.SequencePool)
def sequence_pool(p: Program, node: Node, op: ops.SequencePool) -> None:
    x, lengths = (*node.inputs, None)[:2]
    p.use("sequence", p.type(x).dtype)
    p.call(f"pool_steps<Pooling::{op.kind}>", *p.shape(x), *map(p.pointer, (lengths, x, node.output)))
