"""PyTorch in eager mode, with fused Adam."""

import numpy as np
import torch
from torch import nn

import tmva_dnn as td

_ACTIVATIONS = {"relu": lambda: nn.ReLU(inplace=True), "tanh": nn.Tanh}


class _Recurrent(nn.Module):
    def __init__(self, layer, weights):
        super().__init__()
        kind = nn.LSTM if isinstance(layer, td.LSTM) else nn.GRU
        self.cell = kind(weights["input_weight_0"].shape[1], layer.units, layer.layers, batch_first=True)
        self.all_steps = layer.return_sequences
        for i in range(layer.layers):
            columns = weights[f"input_weight_{i}"].shape[2]
            bias, inner = np.split(weights[f"bias_{i}"][0], [columns])
            arrays = {
                f"weight_ih_l{i}": weights[f"input_weight_{i}"][0].T,
                f"weight_hh_l{i}": weights[f"recurrent_weight_{i}"][0].T,
                f"bias_ih_l{i}": bias,
                f"bias_hh_l{i}": np.pad(inner, (columns - len(inner), 0)),
            }
            _filled(self.cell, **arrays)

    def forward(self, x):
        y = self.cell(x)[0]
        return y if self.all_steps else y[:, -1]


def _filled(module, **arrays):
    for name, values in arrays.items():
        getattr(module, name).data.copy_(torch.from_numpy(values))
    return module


def _module(layer, w):
    match layer:
        case td.Dense():
            return _filled(nn.Linear(*w["weight"].shape), weight=w["weight"].T, bias=w["bias"])
        case td.Conv2D():
            conv = nn.Conv2d(*w["weight"].shape[2:], layer.kernel, padding=layer.padding)
            return _filled(conv, weight=w["weight"].transpose(3, 2, 0, 1), bias=w["bias"])
        case td.BatchNorm():
            norm = nn.BatchNorm2d(len(w["gamma"]))
            return _filled(norm, weight=w["gamma"], bias=w["beta"], running_mean=w["mean"], running_var=w["variance"])
        case td.MaxPool2D():
            return nn.MaxPool2d(layer.kernel, layer.stride)
        case td.Flatten():
            return nn.Flatten()
        case td.LSTM() | td.GRU():
            return _Recurrent(layer, w)
    raise NotImplementedError(layer)


def network(workload, *, channels_last=False):
    """From events to logits."""
    model = nn.Sequential()
    for layer, weights in workload.parts():
        model.append(_module(layer, weights))
        if hasattr(layer, "activation") and layer.activation.kind != "identity":
            model.append(_ACTIVATIONS[layer.activation.kind]())
    return model.to(memory_format=torch.channels_last) if channels_last else model


def predictor(workload, x, threads, *, channels_last=False, int8=False):
    torch.set_num_threads(threads)
    model = network(workload, channels_last=channels_last).eval()
    if int8:
        model = torch.ao.quantization.quantize_dynamic(model, {nn.LSTM, nn.GRU}, torch.qint8)

    @torch.inference_mode()
    def predict(x):
        return model(torch.from_numpy(x)).sigmoid_().numpy()

    return predict


def trainer(workload, x, y, batch, threads, *, channels_last=False):
    torch.set_num_threads(threads)
    model = network(workload, channels_last=channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    x, y = torch.from_numpy(x), torch.from_numpy(y[:, None])
    if channels_last:
        x = x.contiguous(memory_format=torch.channels_last)

    def train(epochs):
        for _ in range(epochs):
            losses = []
            for rows in torch.randperm(len(x)).split(batch):
                optimizer.zero_grad()
                loss = nn.functional.binary_cross_entropy_with_logits(model(x[rows]), y[rows])
                loss.backward()
                optimizer.step()
                losses.append(loss.detach())
        return float(torch.stack(losses).mean())

    return train
