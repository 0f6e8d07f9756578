"""Train the network of TMVA's Higgs tutorial on ROOT's Higgs_data.root: python examples/higgs.py PATH

The file is a sample of the HIGGS data set (Baldi, Sadowski and Whiteson, 2014) and lies in ROOT's tutorials.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import tmva_dnn as td

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="Higgs_data.root")
parser.add_argument("--splits", type=int, default=5, help="how many random splits to train on")
arguments = parser.parse_args()

data = td.Dataset(
    {"Signal": td.Source(arguments.path, "sig_tree"), "Background": td.Source(arguments.path, "bkg_tree")},
    variables=["m_jj", "m_jjj", "m_lv", "m_jlv", "m_bb", "m_wbb", "m_wwbb"],
)

aucs = []
for seed in range(arguments.splits):
    train, test = data.split(test=0.3, seed=seed)
    net = td.Network(
        [*[td.Dense(64, "tanh")] * 4, td.Dense(1)], input_shape=(7,), transforms=[td.Gaussianize()], seed=seed
    )
    start = time.perf_counter()
    history = net.fit(train, epochs=30, batch_size=128, optimizer=td.Adam(1e-3), validation=0.2, patience=10)
    seconds = time.perf_counter() - start
    scores = net.predict(test)
    aucs.append(td.metrics.auc(test.read().y, scores))
    print(f"split {seed}: test AUC {aucs[-1]:.4f}, {len(history)} epochs in {seconds:.2f} s on {history.architecture}")
print(f"mean test AUC: {np.mean(aucs):.4f}")

with tempfile.TemporaryDirectory() as folder:
    net.save(Path(folder, "higgs.npz"))
    np.testing.assert_array_equal(td.load(Path(folder, "higgs.npz")).predict(test), scores)
print("the saved and loaded model predicts the same values")
