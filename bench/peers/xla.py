"""JAX. A whole epoch is one compiled scan. Only the process's CPUs limit its threads.

Inside a loop, XLA's convolutions take several times as long on the CPU. There, images go through short scans that are
unrolled, which is faster than a call for each step too.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import tmva_dnn as td

jax.config.update("jax_platforms", "cpu")

_UNROLLED_STEPS = 2
_ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "elu": jax.nn.elu,
}
_OUTPUTS = {"binary": jax.nn.sigmoid, "multiclass": jax.nn.softmax, "regression": lambda z: z}
_LOSSES = {
    "binary": lambda z, y: jax.nn.softplus(z[:, 0]) - y * z[:, 0],
    "multiclass": lambda z, y: -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], 1),
    "regression": lambda z, y: jnp.square(z - y),
}


def _rnn_step(a, state, product, inner_bias):
    return (jnp.tanh(a + product),)


def _lstm_step(a, state, product, inner_bias):
    i, f, g, o = jnp.split(a + product, 4, 1)
    c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def _gru_step(a, state, product, inner_bias):
    split = 2 * len(inner_bias)
    r, z = jnp.split(jax.nn.sigmoid(a[:, :split] + product[:, :split]), 2, 1)
    return (z * state[0] + (1 - z) * jnp.tanh(a[:, split:] + r * (product[:, split:] + inner_bias)),)


_CELLS = {td.RNN: (_rnn_step, 1), td.LSTM: (_lstm_step, 2), td.GRU: (_gru_step, 1)}


def _direction(layer, x, real, reverse, input_weight, recurrent_weight, bias):
    """The final h and all steps' h. x and the mask `real` are time-first."""
    cell, states = _CELLS[type(layer)]
    bias, inner_bias = jnp.split(bias, [input_weight.shape[1]])

    def step(state, given):
        a, real = given
        new = cell(a, state, state[0] @ recurrent_weight, inner_bias)
        new = new if real is None else jax.tree.map(lambda new, old: jnp.where(real, new, old), new, state)
        return new, new[0]

    start = (jnp.zeros((x.shape[1], layer.units)),) * states
    final, steps = lax.scan(step, start, (x @ input_weight + bias, real), reverse=reverse)
    return final[0], steps


def _recurrent(layer, w, x, real):
    x, real = jax.tree.map(lambda array: array.swapaxes(0, 1), (x, real))
    for i in range(layer.layers):
        arrays = zip(*(w[f"{name}_{i}"] for name in ("input_weight", "recurrent_weight", "bias")), strict=True)
        results = [_direction(layer, x, real, bool(second), *own) for second, own in enumerate(arrays)]
        final, x = (jnp.concatenate(parts, -1) for parts in zip(*results, strict=True))
    return x.swapaxes(0, 1) if layer.return_sequences else final


def _pooled(layer, x, start, reduce):
    kernel, stride = ((1, *[size] * layer.axes, 1) for size in (layer.kernel, layer.stride or layer.kernel))
    return lax.reduce_window(x, start, reduce, kernel, stride, "VALID")


def _apply(layer, w, x, real, key):
    """Images are channels-last. There is a random `key` in training only."""
    match layer:
        case td.Dense():
            return _ACTIVATIONS[layer.activation.kind](x @ w["weight"] + w["bias"])
        case td.Conv1D() | td.Conv2D():
            window = [layer.stride] * layer.axes, [(layer.padding,) * 2] * layer.axes
            axes = ("NHWC", "HWIO", "NHWC") if layer.axes == 2 else ("NWC", "WIO", "NWC")
            z = lax.conv_general_dilated(x, w["weight"], *window, None, None, axes, layer.groups)
            return _ACTIVATIONS[layer.activation.kind](z + w["bias"])
        case td.BatchNorm():
            axes = tuple(range(x.ndim - 1))
            mean, variance = (w["mean"], w["variance"]) if key is None else (x.mean(axes), x.var(axes))
            return (x - mean) * lax.rsqrt(variance + layer.epsilon) * w["gamma"] + w["beta"]
        case td.Dropout():
            return x if key is None else x * jax.random.bernoulli(key, 1 - layer.rate, x.shape) / (1 - layer.rate)
        case td.MaxPool1D() | td.MaxPool2D():
            return _pooled(layer, x, -jnp.inf, lax.max)
        case td.AveragePool2D():
            return _pooled(layer, x, 0.0, lax.add) / layer.kernel**2
        case td.GlobalPool("average"):
            return x.mean(tuple(range(1, x.ndim - 1)))
        case td.SequencePool("sum"):
            return x.sum(1, where=real)
        case td.Flatten():
            return x.reshape(len(x), -1)
        case td.RNN() | td.LSTM() | td.GRU():
            return _recurrent(layer, w, x, real)
    raise NotImplementedError(layer)


def _logits(workload, weights, x, lengths, key=None):
    real = None if lengths is None else (jnp.arange(x.shape[1]) < lengths[:, None])[..., None]
    x = jnp.moveaxis(x, 1, -1) if workload.images else x
    for i, (layer, own) in enumerate(zip(workload.layers, weights, strict=True)):
        x = jnp.moveaxis(x, -1, 1) if workload.images and isinstance(layer, td.Flatten) else x
        x = _apply(layer, own, x, real, None if key is None else jax.random.fold_in(key, i))
    return x


def _updated(rule, t, w, m, v, g):
    """A weight and its two state values after step t."""
    rate = rule.learning_rate
    match rule:
        case td.Adam():
            m, v = rule.beta1 * m + (1 - rule.beta1) * g, rule.beta2 * v + (1 - rule.beta2) * g * g
            rate, spread = rate / (1 - rule.beta1**t), 1 / (1 - rule.beta2**t)
            return w - rate * m / (jnp.sqrt(v * spread) + rule.epsilon), m, v
        case td.SGD():
            m = rule.momentum * m + g
            return w - rate * m, m, v
        case td.Adagrad() | td.RMSProp():
            v = v + g * g if isinstance(rule, td.Adagrad) else rule.rho * v + (1 - rule.rho) * g * g
            return w - rate * g / (jnp.sqrt(v) + rule.epsilon), m, v
        case td.Adadelta():
            v = rule.rho * v + (1 - rule.rho) * g * g
            u = g * jnp.sqrt(m + rule.epsilon) / jnp.sqrt(v + rule.epsilon)
            return w - rate * u, rule.rho * m + (1 - rule.rho) * u * u, v
    raise NotImplementedError(rule)


def _weights(workload):
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    return jax.tree.map(jnp.asarray, [weights for _, weights in workload.parts()])


def predictor(workload, x, threads):
    weights, lengths = _weights(workload), workload.lengths(len(x))
    compiled = jax.jit(lambda x, lengths: _OUTPUTS[workload.task](_logits(workload, weights, x, lengths)))
    return lambda x: np.asarray(compiled(x, lengths))


def trainer(workload, x, y, batch, threads, *, validation=None, unrolled=1):
    unroll = workload.images and jax.default_backend() == "cpu"

    def loss(weights, x, y, lengths=None, key=None):
        return _LOSSES[workload.task](_logits(workload, weights, x, lengths, key), y).mean()

    def step(state, columns, rows):
        w, m, v, t = state
        key = jax.random.fold_in(jax.random.key(0), t.astype(int))
        value, g = jax.value_and_grad(loss)(w, *jax.tree.map(lambda column: column[rows], columns), key)
        new = jax.tree.map(lambda *arrays: _updated(workload.optimizer, t, *arrays), w, m, v, g)
        return (*jax.tree.transpose(jax.tree.structure(w), None, new), t + 1), value

    def epoch(state, columns, order):
        return lax.scan(lambda state, rows: step(state, columns, rows), state, order, unroll=unroll or unrolled)

    compiled = jax.jit(epoch, donate_argnums=0)
    evaluate, random, weights = jax.jit(loss), np.random.default_rng(0), jax.tree.map(jnp.copy, _weights(workload))
    columns, validation = jax.tree.map(jnp.asarray, ((x, y, workload.lengths(len(x))), validation))
    state = (weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.ones((), workload.dtype))

    def train(epochs):
        nonlocal state
        for _ in range(epochs):
            order, losses = random.permutation(len(x)).reshape(-1, batch), []
            for rows in np.split(order, range(_UNROLLED_STEPS, len(order), _UNROLLED_STEPS)) if unroll else [order]:
                state, value = compiled(state, columns, rows)
                losses.append(value)
            assert validation is None or np.isfinite(evaluate(state[0], *validation))
        return float(np.concatenate(losses).mean())

    return train
