"""Changes booking strings and weight files at random. Each result must work, or raise one of the library's errors.

python -m tests.tmva.fuzzing options|files ROUNDS SEED    prints how many still worked, and each kind of failure.
"""

import copy
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import tmva_dnn as td

from ..conftest import CHECKOUT
from . import tutorials

_NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "17", "1e-45", "3e38", "-3e38", "1e999", "nan", "99999999", "9" * 5000, ""]
_WORDS = [*_NUMBERS, *"():,|=+!%^_ \0\u00b2\u0663", "N", "n*n", "min()", "1if", "FLAT", "BNORM", "_T_", "_T5_", "_V9_"]
_OPTIONS = [
    tutorials.HIGGS,
    tutorials.CNN.replace("16", "4"),
    tutorials.RNN_DENSE.replace("300", "3"),
    "InputLayout=3|2:Layout=GRU|4|2|3|0|1|1,RNN|2|4|3,BNORM|0.9|0.01,RELU|(N+1)*2,LINEAR:VarTransform=N(x0,x3)+D,U",
    "InputLayout=6:Layout=TANH|12,RESHAPE|2|3|2,MAXPOOL|2|1|1|1,RESHAPE|FLAT,DENSE:ValidationSize=30%:VarTransform=G_Signal"
    ":TrainingStrategy=Optimizer=RMSPROP,Regularization=L1,WeightDecay=0.1,DropConfig=0.1|Optimizer=ADAGRAD,BatchSize=3",
]
_MOST_SECONDS, _MOST_RUN_WORK = 10, 1 << 24


def changed_options(chooser, folder):
    pieces = re.split(r"([:,|=+()])", chooser.choice(_OPTIONS))
    for _ in range(chooser.choice([1, 1, 2, 4])):
        place, others = chooser.randrange(len(pieces)), re.split(r"[:,|=+]", chooser.choice(_OPTIONS))
        pieces[place : place + chooser.choice([0, 1, 1, 1, 3])] = [chooser.choice(chooser.choice([_WORDS, others]))]
    options, task = "".join(pieces), chooser.choice(["binary", "binary", "regression", "multiclass"])

    def use():
        net = td.Network.from_tmva_options(options, task=task, outputs=chooser.choice([None, None, 1]))
        if sum(weight.size for weight in net.get_weights().values()) < 1 << 16:
            x = np.random.default_rng(0).normal(size=(8, *net.blueprint.inputs["x"]))
            net.fit(x, np.arange(8) % 2, epochs=1, progress=False)
            net.predict(x)

    return f"{task}: {options[:600]!r}", use


def changed_file(chooser, folder):
    source = chooser.choice(sorted((CHECKOUT.parent / "shared").glob("tmva_*/*/weights.xml")))
    root = ElementTree.parse(source).getroot()
    notes = [_change(root, chooser) for _ in range(chooser.choice([1, 1, 2, 3]))]
    data = bytearray(ElementTree.tostring(root))
    if chooser.random() < 0.1:
        place = chooser.randrange(len(data))
        data[place : place + chooser.choice([1, 50, len(data)])] = chooser.randbytes(1)
    (folder / "changed.xml").write_bytes(data)

    def use():
        model = td.load(folder / "changed.xml")
        if model.graph().work() < _MOST_RUN_WORK:
            model.predict(np.ones((2, *model.blueprint.inputs["x"])))
            model.to_tmva(folder / "again.xml")

    return f"{source.parent.name}: {notes}", use


def _change(root, chooser):
    parents = {child: parent for parent in root.iter() for child in parent}
    inside = [*root.iterfind("Weights"), *root.iterfind("Weights//*"), *root.iterfind("Transformations//*")]
    element, way = chooser.choice(chooser.choice([inside or list(parents), list(parents)])), chooser.random()
    if way < 0.12:
        parents[element].remove(element)
    elif way < 0.2:
        parents[element].insert(chooser.randrange(len(parents[element])), copy.deepcopy(element))
    elif way < 0.26:
        element.tag = chooser.choice(list(parents)).tag
    elif way < 0.55 and (numbers := (element.text or "").split()):
        value, every = chooser.choice(_NUMBERS), chooser.choice([1, 2, len(numbers)])
        first = chooser.randrange(every)
        element.text = " ".join(value if index % every == first else old for index, old in enumerate(numbers))
    elif element.attrib:
        key = chooser.choice(list(element.attrib))
        alike = [other.attrib[key] for other in root.iter() if key in other.attrib]
        element.set(key, chooser.choice(chooser.choice([_NUMBERS, _NUMBERS, alike, ["S", "M", "I", "Target", "Flat"]])))
    return f"{way:.2f} {element.tag} {element.attrib}"[:300]


def fuzz(make, rounds, seed):
    """How many changed inputs still worked, and an example for each place that failed."""
    chooser, survivors, failures = random.Random(seed), 0, {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", UserWarning)
        for _ in range(rounds):
            what, use = make(chooser, Path(folder))
            start = time.process_time()
            try:
                use()
                survivors += 1
            except td.Error:
                pass
            except Exception as error:
                where = [frame for frame in traceback.extract_tb(error.__traceback__) if "tmva_dnn" in frame.filename]
                failures.setdefault(f"{where[-1].filename}:{where[-1].lineno}", f"{error!r:.200} after {what}")
            if time.process_time() - start > _MOST_SECONDS:
                failures.setdefault("too slow", what)
    return survivors, failures


if __name__ == "__main__":
    worked, failed = fuzz({"options": changed_options, "files": changed_file}[sys.argv[1]], *map(int, sys.argv[2:]))
    print(worked, *(f"{place}: {example}" for place, example in failed.items()), sep="\n")
    sys.exit(bool(failed))
