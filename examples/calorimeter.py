"""Tell photons from neutral pions in simulated calorimeter images, with the network of TMVA's CNN tutorial."""

import argparse

import tmva_dnn as td

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--events", type=int, default=10_000)
parser.add_argument("--epochs", type=int, default=10)
arguments = parser.parse_args()

train, test = td.Dataset(td.simulated.showers(arguments.events), ["image"], label="signal").split(test=0.25)

net = td.Network(
    [
        td.Conv2D(10, 3, padding=1, activation="relu"),
        td.BatchNorm(),
        td.Conv2D(10, 3, padding=1, activation="relu"),
        td.MaxPool2D(2, stride=1),
        td.Flatten(),
        td.Dense(100, "relu"),
        td.Dense(1),
    ],
    input_shape=(1, 16, 16),
)
print(net.summary())
net.fit(train, epochs=arguments.epochs, batch_size=100)
print(f"test AUC: {td.metrics.auc(test.read().y, net.predict(test)):.4f}")
