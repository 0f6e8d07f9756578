"""Run by ROOT's Python: trains the Higgs tutorial's network with TMVA, and prints its log and the test AUC.

python tmva_higgs.py EVENTS.npz OPTIONS THREADS    The file has x and y for training, and test_x and test_y.
"""

import sys

import numpy as np
import ROOT


def main(path, options, threads):
    events = np.load(path)
    if threads > 1:
        ROOT.EnableImplicitMT(threads)
    factory = ROOT.TMVA.Factory("higgs", "!V:!Color:!DrawProgressBar:Transformations=None:AnalysisType=Classification")
    loader = ROOT.TMVA.DataLoader("dataset")
    for column in range(events["x"].shape[1]):
        loader.AddVariable(f"x{column}", "F")
    for side, prefix in ((ROOT.TMVA.Types.kTraining, ""), (ROOT.TMVA.Types.kTesting, "test_")):
        for row, signal in zip(events[f"{prefix}x"].tolist(), events[f"{prefix}y"], strict=True):
            loader.AddEvent("Signal" if signal else "Background", side, ROOT.std.vector["double"](row), 1.0)
    loader.PrepareTrainingAndTestTree("", "SplitMode=Block:MixMode=Random:NormMode=NumEvents:!V")
    factory.BookMethod(loader, ROOT.TMVA.Types.kDL, "net", options)
    factory.TrainAllMethods()
    factory.TestAllMethods()
    print("\nAUC", factory.GetROCIntegral(loader, "net"), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
