"""Our ops in PyTorch's terms. Each function takes the op and its inputs, with lengths as a tensor or None."""

import math

import torch
from torch.nn import functional
from torch.nn.utils import rnn

from tmva_dnn.graph import ops

from ..contract.sketch import STATE

_FUNCTIONS = {
    "identity": lambda x, a, b: x,
    "symmetric_relu": lambda x, a, b: x.abs(),
    "gauss": lambda x, a, b: (-x.square()).exp(),
    "leaky_relu": lambda x, a, b: functional.leaky_relu(x, a),
    "elu": lambda x, a, b: functional.elu(x, a),
    "selu": lambda x, a, b: functional.selu(x) if a > 1 else b * functional.elu(x, a),
    "gelu_tanh": lambda x, a, b: functional.gelu(x, approximate="tanh"),
    "softplus": lambda x, a, b: functional.softplus(x, threshold=50),
    "affine": lambda x, a, b: a * x + b,
    "thresholded_relu": lambda x, a, b: functional.threshold(x, a, 0),
    "scaled_tanh": lambda x, a, b: a * (b * x).tanh(),
    "hard_sigmoid": lambda x, a, b: functional.hardtanh(a * x + b, 0, 1),
}


def _activation(op, x):
    if op.kind in _FUNCTIONS:
        return _FUNCTIONS[op.kind](x, *op.constants)
    return (getattr(torch, op.kind, None) or getattr(functional, op.kind))(x)


def _padded(x, windows, value=0.0):
    return functional.pad(x, [n for window in reversed(windows) for n in (window.before, window.after)], value=value)


def _each(op, name):
    return [getattr(window, name) for window in op.windows]


def _conv(op, x, weight, bias):
    convolve = getattr(functional, f"conv{len(op.windows)}d")
    weight = weight.permute(-1, -2, *range(len(op.windows)))
    return convolve(_padded(x, op.windows), weight, bias, _each(op, "stride"), 0, _each(op, "dilation"), op.groups)


def _pool(op, x):
    """PyTorch pads evenly and by at most half a window. Other padding is added beforehand."""
    native = all(window.before == window.after <= window.kernel // 2 for window in op.windows)
    if native and len(set(_each(op, "ceil"))) == 1:
        return _slide(op, x, _each(op, "before"), op.windows[0].ceil)
    if op.kind == "max":
        y = _slide(op, _padded(x, op.windows, -math.inf), 0, ceil=True)
    else:
        counted = _padded(torch.ones_like(x), op.windows, float(op.count_padding))
        y = _slide(op, _padded(x, op.windows), 0, ceil=True) / _slide(op, counted, 0, ceil=True).clamp(min=1e-9)
    for axis, window in enumerate(op.windows, 2):
        room = (x.shape[axis] + window.before + window.after - window.extent) / window.stride
        inside = math.ceil(room) * window.stride < x.shape[axis] + window.before
        y = y.narrow(axis, 0, (math.ceil(room) if window.ceil and inside else math.floor(room)) + 1)
    return y


def _slide(op, x, padding, ceil):
    kernel, stride, axes = _each(op, "kernel"), _each(op, "stride"), len(op.windows)
    if op.kind == "max":
        return getattr(functional, f"max_pool{axes}d")(x, kernel, stride, padding, _each(op, "dilation"), ceil)
    return getattr(functional, f"avg_pool{axes}d")(x, kernel, stride, padding, ceil, op.count_padding)


def _batch_norm(op, x, gamma, beta, mean, variance, lengths=None, *, training):
    def normalised(rows):
        momentum = op.momentum * min(len(x) / STATE.batch, 1)
        return functional.batch_norm(rows, mean, variance, gamma, beta, training, momentum, op.epsilon)

    if lengths is None:
        return normalised(x.movedim(op.axis, 1)).movedim(1, op.axis)
    real = torch.arange(x.shape[1]) < lengths[:, None]
    return torch.zeros_like(x).index_put((real,), normalised(x[real]))


def _loss(op, z, targets, weights):
    z = z.detach().requires_grad_()
    if op.kind == "squared_error":
        losses = functional.mse_loss(z, targets, reduction="none").mean(1)
    elif op.kind == "binary_cross_entropy":
        losses = functional.binary_cross_entropy_with_logits(z, targets, reduction="none").mean(1)
    else:
        losses = functional.cross_entropy(z, targets, reduction="none")
    return weights * losses, *torch.autograd.grad(losses, z, weights)


def _sequence_pool(op, x, lengths):
    reduce = {"sum": lambda s: s.sum(0), "mean": lambda s: s.mean(0), "max": lambda s: s.max(0).values}[op.kind]
    events = x if lengths is None else [event[:length] for event, length in zip(x, lengths, strict=True)]
    return torch.stack([reduce(steps) if len(steps) else x.new_zeros(x.shape[2]) for steps in events])


def _recurrent_module(op, features, weights):
    """One of PyTorch's modules as a function of packed events and states. `weights` are per layer and direction."""
    make = getattr(torch.nn, op.cell.upper())
    options = {"nonlinearity": op.activations[0].kind} if op.cell == "rnn" else {}
    module = make(features, op.hidden, len(weights), bidirectional=len(weights[0]) == 2, device="meta", **options)
    parameters, columns = {}, op.gates * op.hidden
    for layer, sides in enumerate(weights):
        for suffix, (input_weight, recurrent_weight, bias) in zip(("", "_reverse"), sides, strict=False):
            inner = functional.pad(bias[columns:], (2 * columns - len(bias), 0))
            own = {
                "weight_ih": input_weight.T,
                "weight_hh": recurrent_weight.T,
                "bias_ih": bias[:columns],
                "bias_hh": inner,
            }
            parameters |= {f"{name}_l{layer}{suffix}": values for name, values in own.items()}
    return lambda x, states: torch.func.functional_call(module, parameters, (x, states))


def _recurrent_stack(op, x, lengths, states, weights):
    """PyTorch refuses events without steps, so those get one, whose effect is then undone."""
    real, some = torch.arange(x.shape[1]) < lengths[:, None], (lengths > 0)[:, None, None]
    packed = rnn.pack_padded_sequence(x.where(real[..., None], 0), lengths.clamp(min=1), True, enforce_sorted=False)
    initial = tuple(state.transpose(0, 1) for state in states)
    y, final = _recurrent_module(op, x.shape[2], weights)(packed, initial if op.cell == "lstm" else initial[0])
    y = rnn.pad_packed_sequence(y, True, total_length=x.shape[1])[0]
    final = final if op.cell == "lstm" else (final,)
    return y * some, [new.transpose(0, 1).where(some, old) for new, old in zip(final, states, strict=True)]


def _reversed(x, lengths):
    return torch.stack([torch.cat([e[:n].flip(0), e[n:]]) for e, n in zip(x, lengths, strict=True)])


def _recurrent(op, x, lengths, h0, c0, *arrays):
    lengths = torch.full((len(x),), x.shape[1]) if lengths is None else lengths.long()
    zeros = x.new_zeros(len(x), op.layers * op.directions, op.hidden)
    states = [zeros if state is None else state for state in (h0, c0)[: op.states]]
    weights = [list(zip(*arrays[3 * layer : 3 * layer + 3], strict=True)) for layer in range(op.layers)]
    if op.direction == "reverse":
        y, final = _recurrent_stack(op, _reversed(x, lengths), lengths, states, weights)
        y = _reversed(y, lengths)
    elif op.direction == "bidirectional_sum":
        y, parts = x, []
        for layer in range(op.layers):
            own = [state[:, 2 * layer : 2 * layer + 2] for state in states]
            y, part = _recurrent_stack(op, y, lengths, own, weights[layer : layer + 1])
            y = sum(y.chunk(2, 2))
            parts.append(part)
        final = [torch.cat(layers, 1) for layers in zip(*parts, strict=True)]
    else:
        y, final = _recurrent_stack(op, x, lengths, states, weights)
    last = final[0][:, -op.directions :]
    return y if op.sequence else last.flatten(1) if op.direction == "bidirectional" else last.sum(1), *final


_OPS = {
    ops.Activation: _activation,
    ops.Softmax: lambda op, x: x.softmax(op.axis),
    ops.Dense: lambda op, x, weight, bias: functional.linear(x, weight.T, bias),
    ops.Conv: _conv,
    ops.Pool: _pool,
    ops.Loss: _loss,
    ops.Recurrent: _recurrent,
    ops.SequencePool: _sequence_pool,
    ops.Binary: lambda op, a, b: getattr(torch, op.kind)(a, b),
    ops.Reduce: lambda op, x: getattr(torch, op.kind)(x, op.axes, keepdim=True),
    ops.Transpose: lambda op, x: x.permute(op.order),
    ops.Reshape: lambda op, x: x.reshape(len(x), *op.shape[1:]),
    ops.Concat: lambda op, *parts: torch.cat(parts, op.axis),
}


def run(graph, values, *, training):
    """The outputs of a graph whose inputs and arrays are the tensors in `values`."""
    values = {None: None, **values}
    for node in graph.nodes:
        inputs = [values[name] for name in node.inputs]
        if isinstance(node.op, ops.BatchNorm):
            results = _batch_norm(node.op, *inputs, training=training)
        else:
            results = _OPS[type(node.op)](node.op, *inputs)
        values.update(zip(node.outputs, results if isinstance(results, tuple) else (results,), strict=True))
    return [values[name] for name in graph.outputs]
