"""Prepare what rdataframe.C needs: a ROOT file of simulated events, and a network trained on it as higgs.hpp.

python examples/rdataframe.py && root -l -b -q examples/rdataframe.C
"""

import uproot

import tmva_dnn as td
from tmva_dnn import simulated

columns = simulated.higgs()
with uproot.recreate("events.root") as file:
    file.mktree("events", {name: values.dtype for name, values in columns.items()}).extend(columns)

variables = ["m_jj", "m_jjj", "m_lv", "m_jlv", "m_bb", "m_wbb", "m_wwbb"]
data = td.Dataset(td.Source("events.root", "events"), variables=variables, label="signal")
net = td.Network([*[td.Dense(64, "tanh")] * 2, td.Dense(1)], input_shape=(7,), transforms=[td.Gaussianize()])
net.fit(data, epochs=5)
net.save("higgs.npz")
net.to_cpp("higgs.hpp")
