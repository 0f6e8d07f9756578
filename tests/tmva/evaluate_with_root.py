"""Run by ROOT's Python: scores NAME.npy with TMVA::Reader on NAME.xml and writes NAME.out.npy, for each NAME given."""

import sys
from array import array
from xml.etree import ElementTree

import numpy as np
import ROOT


def evaluate(stem):
    document = ElementTree.parse(f"{stem}.xml")
    reader, cells = ROOT.TMVA.Reader("Silent"), []
    for variable in document.iterfind("Variables/Variable"):
        cells.append(array("f", [0]))
        label, expression = variable.get("Label"), variable.get("Expression")
        reader.AddVariable(expression if label == expression else f"{label} := {expression}", cells[-1])
    reader.BookMVA("net", f"{stem}.xml")
    score = {
        "S": lambda: [reader.EvaluateMVA("net")],
        "M": lambda: list(reader.EvaluateMulticlass("net")),
        "I": lambda: list(reader.EvaluateRegression("net")),
    }[document.find("Weights").get("OutputFunction")]
    scores = []
    for event in np.load(f"{stem}.npy"):
        for cell, value in zip(cells, event.ravel(), strict=True):
            cell[0] = value
        scores.append(score())
    np.save(f"{stem}.out.npy", scores)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, flush=True)
        evaluate(name)
