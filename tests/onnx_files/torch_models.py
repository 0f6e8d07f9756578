"""Small PyTorch models of the kinds that physicists export, with inputs for any batch size and sequence length."""

import warnings

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

FEATURES = 6


class Model(nn.Module):
    """`open_axes` names the open axes of each input."""

    open_axes = (("x", ("batch", "steps")),)

    def inputs(self, batch, steps):
        return {"x": torch.randn(batch, steps, FEATURES)}


class Padded(Model):
    open_axes = (("x", ("batch", "steps")), ("lengths", ("batch",)))

    def inputs(self, batch, steps):
        lengths = torch.randint(1, steps + 1, (batch,))
        lengths[0] = steps
        return {**super().inputs(batch, steps), "lengths": lengths}


class Masked(Model):
    open_axes = (("x", ("batch", "steps")), ("mask", ("batch", "steps")))

    def inputs(self, batch, steps):
        return {**super().inputs(batch, steps), "mask": torch.arange(steps) < torch.randint(1, steps + 1, (batch, 1))}


class Mlp(Model):
    open_axes = (("x", ("batch",)),)

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.BatchNorm1d(FEATURES), nn.Linear(FEATURES, 40), nn.GELU(), nn.Dropout(), nn.Linear(40, 9), nn.SiLU()),
            *(nn.PReLU(), nn.Linear(9, 9), nn.ReLU6(), nn.Softplus(), nn.Linear(9, 3), nn.LogSoftmax(1)),
        )

    def inputs(self, batch, steps):
        return {"x": torch.randn(batch, FEATURES)}

    def forward(self, x):
        return self.layers(x)


class Cnn(Model):
    open_axes = (("x", ("batch",)),)

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(4), nn.MaxPool2d(2))
        self.residual = nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular", groups=2)
        self.last = nn.Sequential(nn.ConvTranspose2d(4, 3, 3, 2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1))
        self.out = nn.Linear(3, 1)

    def inputs(self, batch, steps):
        return {"x": torch.randn(batch, 2, 8, 10)}

    def forward(self, x):
        x = self.first(x)
        x = self.last(x + self.residual(x))
        return self.out(x.view(x.size(0), -1)).sigmoid().squeeze(-1)


class SequenceCnn(Model):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(FEATURES, 5, 3, padding=1)

    def forward(self, x):
        return self.conv(x.transpose(1, 2)).relu().mean(2)


class LastStep(Model):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(FEATURES, 7, 2, batch_first=True)
        self.out = nn.Linear(7, 1)

    def forward(self, x):
        return self.out(self.rnn(x)[0][:, -1])


class FinalStates(Model):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(FEATURES, 7, 2, batch_first=True, bidirectional=True)
        self.out = nn.Linear(14, 1)

    def forward(self, x):
        h = self.rnn(x)[1]
        return self.out(torch.cat([h[-2], h[-1]], 1))


class StepsFirst(Model):
    """PyTorch's default order of axes, with a learnt initial state."""

    open_axes = (("x", ("steps", "batch")),)

    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(FEATURES, 7, 2, nonlinearity="relu")
        self.start = nn.Parameter(torch.randn(2, 1, 7))

    def inputs(self, batch, steps):
        return {"x": torch.randn(steps, batch, FEATURES)}

    def forward(self, x):
        return self.rnn(x, self.start.expand(-1, x.shape[1], -1).contiguous())[0]


class Packed(Padded):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(FEATURES, 7, batch_first=True, bidirectional=True)
        self.out = nn.Linear(14, 1)

    def forward(self, x, lengths):
        y, (h, _) = self.rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        y = pad_packed_sequence(y, batch_first=True)[0]
        return self.out(y.sum(1) + torch.cat([h[0], h[1]], 1))


class LastRealStep(Padded):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(FEATURES, 7, batch_first=True)

    def forward(self, x, lengths):
        return self.rnn(x)[0][torch.arange(x.shape[0]), lengths - 1]


class DeepSets(Padded):
    def __init__(self):
        super().__init__()
        self.phi = nn.Sequential(nn.Linear(FEATURES, 8), nn.ReLU(), nn.Linear(8, 8))
        self.rho = nn.Linear(16, 2)

    def forward(self, x, lengths):
        mask = (torch.arange(x.shape[1])[None] < lengths[:, None]).unsqueeze(-1)
        z = self.phi(x)
        mean = (z * mask).sum(1) / mask.sum(1).clamp(min=1)
        return self.rho(torch.cat([mean, z.masked_fill(~mask, -torch.inf).max(1).values], 1)).softmax(-1)


class Transformer(Masked):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(FEATURES, 8)
        self.positions = nn.Parameter(torch.randn(1, 64, 8))
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x, mask):
        x = self.embed(x) + self.positions[:, : x.shape[1]]
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)
        mask = torch.cat([torch.ones_like(mask[:, :1]), mask], 1)
        return self.encoder(x, src_key_padding_mask=~mask)[:, 0]


def export(model, path, *, dynamo, open_sizes=True, batch=3, **options):
    """Export a model that has seen a batch of events with 5 steps."""
    inputs = model.inputs(batch, 5)
    axes = {name: dict(enumerate(sizes)) for name, sizes in model.open_axes}
    if dynamo and isinstance(model, LastRealStep):
        del axes["x"][1]  # torch.export cannot leave its steps open.
    if open_sizes:
        options["dynamic_shapes" if dynamo else "dynamic_axes"] = axes
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": list(inputs), "output_names": ["y"]}
        torch.onnx.export(model.eval(), tuple(inputs.values()), path, dynamo=dynamo, verbose=False, **names, **options)
