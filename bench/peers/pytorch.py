"""PyTorch, eager or compiled, with a fused optimiser where it has one."""

import numpy as np
import pytest
import torch
from torch import nn

import tmva_dnn as td

_ACTIVATIONS = {"relu": lambda: nn.ReLU(inplace=True), "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "elu": nn.ELU}
_OUTPUTS = {"binary": torch.Tensor.sigmoid_, "multiclass": lambda z: z.softmax(1), "regression": lambda z: z}
_LOSSES = {
    "binary": nn.functional.binary_cross_entropy_with_logits,
    "multiclass": nn.functional.cross_entropy,
    "regression": nn.functional.mse_loss,
}


class _Recurrent(nn.Module):
    """Ragged events are either `packed`, or run through all steps and read at their last real one."""

    def __init__(self, layer, weights, packed):
        super().__init__()
        kind, features = getattr(nn, type(layer).__name__), weights["input_weight_0"].shape[1]
        both = layer.direction == "bidirectional"
        self.cell = kind(features, layer.units, layer.layers, batch_first=True, bidirectional=both)
        self.all_steps, self.packed = layer.return_sequences, packed
        for i in range(layer.layers):
            for direction, suffix in enumerate((f"l{i}", f"l{i}_reverse")[: 1 + both]):
                columns = weights[f"input_weight_{i}"].shape[2]
                bias, inner = np.split(weights[f"bias_{i}"][direction], [columns])
                arrays = {
                    f"weight_ih_{suffix}": weights[f"input_weight_{i}"][direction].T,
                    f"weight_hh_{suffix}": weights[f"recurrent_weight_{i}"][direction].T,
                    f"bias_ih_{suffix}": bias,
                    f"bias_hh_{suffix}": np.pad(inner, (columns - len(inner), 0)),
                }
                _filled(self.cell, **arrays)
                # Training a second bias that is only added to the first would double its steps.
                getattr(self.cell, f"bias_hh_{suffix}").requires_grad_(bool(len(inner)))

    def forward(self, x, lengths=None):
        if self.packed:
            x = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        y, final = self.cell(x)
        if self.all_steps:
            return y
        if lengths is not None and not self.packed:
            return y[torch.arange(len(y)), lengths - 1]
        h = final[0] if isinstance(final, tuple) else final
        return torch.cat([h[-2], h[-1]], 1) if self.cell.bidirectional else h[-1]


class _SumOverSteps(nn.Module):
    def forward(self, x, lengths=None):
        if lengths is not None:
            x = x * (torch.arange(x.shape[1], device=x.device) < lengths[:, None])[..., None]
        return x.sum(1)


class _Ragged(nn.Sequential):
    def forward(self, x, lengths):
        for module in self:
            x = module(x, lengths) if isinstance(module, _Recurrent | _SumOverSteps) else module(x)
        return x


def _filled(module, **arrays):
    for name, values in arrays.items():
        getattr(module, name).data = torch.from_numpy(values.copy())
    return module


def _module(layer, w, image_axes, packed):
    match layer:
        case td.Dense():
            return _filled(nn.Linear(*w["weight"].shape), weight=w["weight"].T, bias=w["bias"])
        case td.Conv1D() | td.Conv2D():
            sizes = w["weight"].shape[-2] * layer.groups, layer.filters, layer.kernel, layer.stride, layer.padding
            conv = getattr(nn, f"Conv{layer.axes}d")(*sizes, groups=layer.groups)
            return _filled(conv, weight=np.moveaxis(w["weight"], (-1, -2), (0, 1)), bias=w["bias"])
        case td.BatchNorm():
            norm = (nn.BatchNorm2d if image_axes == 2 else nn.BatchNorm1d)(len(w["gamma"]))
            return _filled(norm, weight=w["gamma"], bias=w["beta"], running_mean=w["mean"], running_var=w["variance"])
        case td.MaxPool1D() | td.MaxPool2D():
            return getattr(nn, f"MaxPool{layer.axes}d")(layer.kernel, layer.stride)
        case td.AveragePool2D():
            return nn.AvgPool2d(layer.kernel, layer.stride)
        case td.GlobalPool("average"):
            return nn.Sequential(getattr(nn, f"AdaptiveAvgPool{image_axes}d")(1), nn.Flatten())
        case td.SequencePool("sum"):
            return _SumOverSteps()
        case td.Dropout():
            return nn.Dropout(layer.rate)
        case td.Flatten():
            return nn.Flatten()
        case td.RNN() | td.LSTM() | td.GRU():
            return _Recurrent(layer, w, packed)
    raise NotImplementedError(layer)


def network(workload, *, channels_last=False, packed=False):
    """From events, and their lengths if they are ragged, to logits."""
    if workload.ragged and workload.recurrent and workload.hidden[0].direction != "forward" and not packed:
        pytest.skip("the reverse direction needs packed sequences")
    model = _Ragged() if workload.ragged else nn.Sequential()
    for layer, weights in workload.parts():
        module = _module(layer, weights, len(workload.shape) - 1, packed)
        model.append(module)
        if hasattr(layer, "activation") and layer.activation.kind != "identity" and not isinstance(module, _Recurrent):
            model.append(_ACTIVATIONS[layer.activation.kind]())
    return model.to(memory_format=torch.channels_last) if channels_last else model


def _optimizer(rule, parameters):
    rate = rule.learning_rate
    match rule:
        case td.Adam():
            return torch.optim.Adam(parameters, rate, fused=True)
        case td.SGD():
            return torch.optim.SGD(parameters, rate, rule.momentum, fused=True)
        case td.Adagrad():
            return torch.optim.Adagrad(parameters, rate, fused=True)
        case td.RMSProp():
            return torch.optim.RMSprop(parameters, rate, rule.rho, foreach=True)
        case td.Adadelta():
            return torch.optim.Adadelta(parameters, rate, rule.rho, foreach=True)
    raise NotImplementedError(rule)


def _compiled(function, **options):
    torch.compiler.reset()  # Or a later network would count as a recompilation, and in the end stay eager.
    torch._dynamo.config.allow_rnn = True
    return torch.compile(function, dynamic=False, options={"cpp_wrapper": True, **options})


def _lengths(workload, count):
    return [torch.from_numpy(workload.lengths(count)).long()] if workload.ragged else []


def predictor(workload, x, threads, *, compiled=False, int8=False, **layout):
    torch.set_num_threads(threads)
    model, output, lengths = network(workload, **layout).eval(), _OUTPUTS[workload.task], _lengths(workload, len(x))
    if int8:
        model = torch.ao.quantization.quantize_dynamic(model, {nn.LSTM, nn.GRU}, torch.qint8)
    model = _compiled(model, freezing=True) if compiled else model

    @torch.inference_mode()
    def predict(x):
        return output(model(torch.from_numpy(x), *lengths)).numpy()

    return predict


def trainer(workload, x, y, batch, threads, *, compiled=False, validation=None, **layout):
    if compiled:
        layout["channels_last"] = len(workload.shape) == 3
    torch.set_num_threads(threads)
    model, loss_of, lengths = network(workload, **layout), _LOSSES[workload.task], _lengths(workload, len(x))
    optimizer = _optimizer(workload.optimizer, model.parameters())

    def tensors(x, y):
        x, y = torch.from_numpy(x), torch.from_numpy(y[:, None] if workload.task == "binary" else y)
        return x.contiguous(memory_format=torch.channels_last) if layout.get("channels_last") else x, y

    def objective(x, y, *lengths):
        return loss_of(model(x, *lengths), y)

    columns, objective = [*tensors(x, y), *lengths], _compiled(objective) if compiled else objective
    held_out = [column.split(max(batch, 256)) for column in tensors(*validation)] if validation else []

    def train(epochs):
        for _ in range(epochs):
            losses = []
            for rows in torch.randperm(len(x)).split(batch):
                optimizer.zero_grad()
                loss = objective(*(column[rows] for column in columns))
                loss.backward()
                optimizer.step()
                losses.append(loss.detach())
            if held_out:
                model.eval()
                with torch.no_grad():
                    assert sum(map(objective, *held_out)).isfinite()
                model.train()
        return float(torch.stack(losses).mean())

    return train
