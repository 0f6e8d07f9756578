"""PyTorch models of kinds that our layers cannot build, and that physicists bring as ONNX files."""

import itertools

import torch
from torch import nn


def _mlp(*widths, activation=nn.ReLU, norm=None):
    layers = []
    for before, after in itertools.pairwise(widths):
        layers += [nn.Linear(before, after), *([norm(after)] if norm else []), activation()]
    return nn.Sequential(*layers)


def _real(x):
    """Particles that are padding have a first feature below -1."""
    return x[:, :, 0] > -1


class NormedMlp(nn.Module):
    shape = (37,)

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(37, 160), nn.Linear(160, 5)
        self.blocks = nn.ModuleList(_mlp(160, 160, activation=nn.GELU, norm=nn.LayerNorm) for _ in range(3))

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.last(x).softmax(1)


class DeepSets(nn.Module):
    shape = (45, 13)

    def __init__(self):
        super().__init__()
        self.phi, self.rho = _mlp(13, 100, 100, 128), _mlp(256, 100, 3, activation=nn.SiLU)

    def forward(self, x):
        z, real = self.phi(x), _real(x)[..., None]
        return self.rho(torch.cat([(z * real).sum(1), z.masked_fill(~real, -1e9).amax(1)], 1))


class Transformer(nn.Module):
    shape = (40, 17)

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(96, 6, 192, activation="gelu", batch_first=True, norm_first=True)
        self.embed, self.last = nn.Linear(17, 96), nn.Linear(96, 4)
        self.encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)

    def forward(self, x):
        return self.last(self.encoder(self.embed(x), src_key_padding_mask=~_real(x)).mean(1)).softmax(1)


class EdgeConv(nn.Module):
    """As in ParticleNet: convolutions over the differences to each particle's nearest neighbours."""

    shape, neighbours = (50, 9), 7

    def __init__(self):
        super().__init__()
        layers = [[nn.Conv2d(n, 48, 1), nn.BatchNorm2d(48), nn.ReLU()] for n in (18, 48, 48)]
        self.edges, self.last = nn.Sequential(*(part for layer in layers for part in layer)), _mlp(48, 64, 2)

    def forward(self, x):
        points = x[:, :, 1:3]
        distances = (points[:, :, None] - points[:, None]).square().sum(3)
        nearest = (-distances).topk(self.neighbours + 1, 2).indices[:, :, 1:]
        others = x.gather(1, nearest.reshape(-1, 50 * self.neighbours, 1).expand(-1, -1, 9))
        centres = x[:, :, None].expand(-1, -1, self.neighbours, -1)
        edges = torch.cat([centres, others.reshape(-1, 50, self.neighbours, 9) - centres], 3)
        return self.last(self.edges(edges.permute(0, 3, 1, 2)).mean(3).mean(2))


class Interactions(nn.Module):
    """Messages between all pairs of particles."""

    shape = (24, 11)

    def __init__(self):
        super().__init__()
        self.message, self.update = _mlp(22, 50, 25, activation=nn.SELU), _mlp(36, 50, 6, activation=nn.SELU)

    def forward(self, x):
        pairs = torch.cat([x[:, :, None].expand(-1, -1, 24, -1), x[:, None].expand(-1, 24, -1, -1)], 3)
        return self.update(torch.cat([x, self.message(pairs).sum(2)], 2)).sum(1)


class ResNet(nn.Module):
    shape = (4, 37, 37)

    def __init__(self):
        super().__init__()

        def unit(before, after, stride=1):
            return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after))

        self.downs = nn.ModuleList([unit(4, 24, 2), unit(24, 48, 2)])
        self.blocks = nn.ModuleList(nn.Sequential(unit(n, n), nn.ReLU(), unit(n, n)) for n in (24, 48))
        self.last = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, 1), nn.Sigmoid())

    def forward(self, x):
        for down, block in zip(self.downs, self.blocks, strict=True):
            x = down(x).relu()
            x = (x + block(x)).relu()
        return self.last(x)


class Autoencoder(nn.Sequential):
    shape = (1, 40, 40)

    def __init__(self):
        down = [nn.Conv2d(1, 12, 4, 2, 1), nn.LeakyReLU(), nn.Conv2d(12, 20, 4, 2, 1), nn.PReLU(20)]
        up = [nn.ConvTranspose2d(20, 12, 4, 2, 1), nn.LeakyReLU(), nn.ConvTranspose2d(12, 1, 4, 2, 1), nn.Sigmoid()]
        super().__init__(*down, *up)


class TrackTagger(nn.Module):
    """As in DeepJet: 1 x 1 convolutions for each track, in front of an LSTM."""

    shape = (25, 16)

    def __init__(self):
        super().__init__()
        layers = [[nn.Conv1d(a, b, 1), nn.ReLU(), nn.BatchNorm1d(b)] for a, b in ((16, 64), (64, 32), (32, 8))]
        self.tracks = nn.Sequential(*(part for layer in layers for part in layer))
        self.lstm, self.last = nn.LSTM(8, 150, batch_first=True), _mlp(150, 200, 100, 6, norm=nn.BatchNorm1d)

    def forward(self, x):
        return self.last(self.lstm(self.tracks(x.transpose(1, 2)).transpose(1, 2))[0][:, -1]).softmax(1)


class Mobile(nn.Module):
    """As in MobileNet: depthwise convolutions, whose channels are then weighed."""

    shape = (3, 48, 48)

    def __init__(self):
        super().__init__()

        def widening():
            return nn.Sequential(
                nn.Conv2d(16, 64, 1), nn.Hardswish(), nn.Conv2d(64, 64, 3, 1, 1, groups=64), nn.ReLU6()
            )

        def gate():
            layers = nn.Conv2d(64, 16, 1), nn.ReLU(), nn.Conv2d(16, 64, 1), nn.Sigmoid()
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), *layers)

        self.first, self.last = nn.Conv2d(3, 16, 3, 2, 1), nn.Linear(16, 2)
        self.blocks = nn.ModuleList(nn.ModuleList([widening(), gate(), nn.Conv2d(64, 16, 1)]) for _ in range(2))

    def forward(self, x):
        x = self.first(x)
        for widen, weigh, narrow in self.blocks:
            wide = widen(x)
            x = x + narrow(wide * weigh(wide))
        return self.last(x.mean((2, 3)))


class Voxels(nn.Sequential):
    shape = (1, 12, 12, 12)

    def __init__(self):
        first = [nn.Conv3d(1, 8, 3, 1, 1), nn.ReLU(), nn.MaxPool3d(2)]
        super().__init__(*first, nn.Conv3d(8, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 1))
