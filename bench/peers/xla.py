"""JAX. A whole epoch is one compiled scan. Its threads are limited only by the CPUs that the process keeps to."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import tmva_dnn as td

jax.config.update("jax_platforms", "cpu")

_ACTIVATIONS = {"identity": lambda x: x, "relu": jax.nn.relu, "tanh": jnp.tanh}


def _lstm_step(a, state, product, inner_bias):
    i, f, g, o = jnp.split(a + product, 4, 1)
    c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


def _gru_step(a, state, product, inner_bias):
    split = 2 * len(inner_bias)
    r, z = jnp.split(jax.nn.sigmoid(a[:, :split] + product[:, :split]), 2, 1)
    return (z * state[0] + (1 - z) * jnp.tanh(a[:, split:] + r * (product[:, split:] + inner_bias)),)


def _recurrent_layer(layer, x, input_weight, recurrent_weight, bias):
    """x is time-first."""
    cell, states = (_lstm_step, 2) if isinstance(layer, td.LSTM) else (_gru_step, 1)
    bias, inner_bias = jnp.split(bias, [input_weight.shape[1]])

    def step(state, a):
        state = cell(a, state, state[0] @ recurrent_weight, inner_bias)
        return state, state[0]

    return lax.scan(step, (jnp.zeros((x.shape[1], layer.units)),) * states, x @ input_weight + bias)[1]


def _apply(layer, w, x, training):
    """Images are channels-last."""
    match layer:
        case td.Dense():
            return _ACTIVATIONS[layer.activation.kind](x @ w["weight"] + w["bias"])
        case td.Conv2D():
            padding, axes = [(layer.padding,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
            z = lax.conv_general_dilated(x, w["weight"], (1, 1), padding, dimension_numbers=axes)
            return _ACTIVATIONS[layer.activation.kind](z + w["bias"])
        case td.BatchNorm():
            mean, variance = (x.mean((0, 1, 2)), x.var((0, 1, 2))) if training else (w["mean"], w["variance"])
            return (x - mean) * lax.rsqrt(variance + layer.epsilon) * w["gamma"] + w["beta"]
        case td.MaxPool2D():
            kernel, stride = layer.kernel, layer.stride or layer.kernel
            return lax.reduce_window(x, -jnp.inf, lax.max, (1, kernel, kernel, 1), (1, stride, stride, 1), "VALID")
        case td.Flatten():
            return (jnp.moveaxis(x, 3, 1) if x.ndim == 4 else x).reshape(len(x), -1)
        case td.LSTM() | td.GRU():
            x = x.swapaxes(0, 1)
            for i in range(layer.layers):
                names = ("input_weight", "recurrent_weight", "bias")
                x = _recurrent_layer(layer, x, *(w[f"{name}_{i}"][0] for name in names))
            return x.swapaxes(0, 1) if layer.return_sequences else x[-1]
    raise NotImplementedError(layer)


def _logits(workload, weights, x, *, training):
    x = jnp.moveaxis(x, 1, 3) if x.ndim == 4 else x
    for layer, own in zip(workload.layers, weights, strict=True):
        x = _apply(layer, own, x, training)
    return x


def _weights(workload):
    return jax.tree.map(jnp.asarray, [weights for _, weights in workload.parts()])


def predictor(workload, x, threads):
    weights = _weights(workload)
    compiled = jax.jit(lambda weights, x: jax.nn.sigmoid(_logits(workload, weights, x, training=False)))
    return lambda x: np.asarray(compiled(weights, x))


def trainer(workload, x, y, batch, threads):
    def loss(weights, x, y):
        z = _logits(workload, weights, x, training=True)[:, 0]
        return (jax.nn.softplus(z) - y * z).mean()

    def epoch(state, x, y, order):
        def step(state, rows):
            w, m, v, t = state
            value, g = jax.value_and_grad(loss)(w, x[rows], y[rows])
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
            rate, spread = 1e-3 / (1 - 0.9**t), 1 / (1 - 0.999**t)
            w = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v * spread) + 1e-8), w, m, v)
            return (w, m, v, t + 1), value

        return lax.scan(step, state, order)

    compiled, random = jax.jit(epoch, donate_argnums=0), np.random.default_rng(0)
    weights, x, y = _weights(workload), jnp.asarray(x), jnp.asarray(y)
    state = (weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.float32(1))

    def train(epochs):
        nonlocal state
        for _ in range(epochs):
            state, losses = compiled(state, x, y, random.permutation(len(x)).reshape(-1, batch))
        return float(np.mean(np.asarray(losses)))

    return train
