"""Tag simulated b jets: their tracks go through an LSTM, which is joined with the jet's own variables."""

import argparse

import tmva_dnn as td

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--events", type=int, default=20_000)
parser.add_argument("--epochs", type=int, default=10)
arguments = parser.parse_args()

# With a ROOT file, its path takes the place of the simulated columns.
data = td.Dataset(
    td.simulated.jets(arguments.events),
    variables={
        "tracks": td.Collection(
            ["asinh(track_d0)", "asinh(track_z0)", "log(track_pt / jet_pt)", "track_dr"],
            length=15,
            sort_by="abs(track_d0)",
        ),
        "jet": ["log(jet_pt)", "abs(jet_eta)", "jet_mass / jet_pt"],
    },
    label="signal",
)
train, test = data.split(test=0.25)

net = td.Network(
    [td.Join({"tracks": [td.LSTM(32)], "jet": [td.Dense(8, "relu")]}), td.Dense(20, "relu"), td.Dense(1)],
    input_shape={"tracks": (15, 4), "jet": (3,)},
    transforms={"tracks": [td.Standardize()], "jet": [td.Standardize()]},
)
print(net.summary())
net.fit(train, epochs=arguments.epochs, batch_size=256, optimizer=td.Adam(3e-3))

events = test.read()
scores = net.predict(events.x, events.lengths)
print(f"jets have {events.lengths['tracks'].mean():.1f} tracks on average; the padding is never read")
print(f"b-jet efficiency at a rejection of 100: {td.metrics.signal_efficiency(events.y, scores, rejection=100):.3f}")
print(f"test AUC: {td.metrics.auc(events.y, scores):.4f}")
