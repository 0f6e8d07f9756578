"""The scripts in examples/, run as a user runs them."""

import re

import pytest

from .conftest import CHECKOUT, need
from .processes import python

pytest.importorskip("lark")


def output(name, *arguments):
    options = {"PYTHONPATH": str(CHECKOUT), "TMVA_DNN_ARCHITECTURE": need("cpu"), "TMVA_DNN_DEBUG": "0"}
    return python(CHECKOUT / "examples" / name, *arguments, **options).stdout


def figure(name, text):
    return float(re.search(rf"^{name}: (\S+)", text, re.MULTILINE)[1])


def test_higgs_reaches_tmvas_auc_over_five_splits(shared):
    pytest.importorskip("uproot")
    text = output("higgs.py", shared / "data" / "Higgs_data.root")
    assert text.count("on cpu") == 5 and "predicts the same values" in text
    assert figure("mean test AUC", text) >= 0.763


def test_jets_are_tagged():
    assert figure("test AUC", output("jets.py", "--epochs", 3)) > 0.93


def test_showers_are_told_apart():
    assert figure("test AUC", output("calorimeter.py", "--events", 6000, "--epochs", 5)) > 0.75
