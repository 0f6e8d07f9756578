"""The weight files that TMVA wrote, and the ways in which tests read and change them."""

import shutil
from xml.etree import ElementTree

import numpy as np

from ..conftest import CHECKOUT

NAMES = sorted(path.parent.name for path in (CHECKOUT.parent / "shared" / "tmva_reference").glob("*/weights.xml"))


def reference(shared, name):
    """The weight file, some events, and what TMVA::Reader returns for them."""
    defect = name[0].isdigit()
    folder = shared / ("tmva_defects" if defect else "tmva_reference") / name
    with np.load(folder / ("reader.npz" if defect else "expected.npz")) as stored:
        return folder / "weights.xml", stored["inputs"], stored["outputs"]


def agrees(found, expected, tolerance=1e-5):
    assert found.shape == expected.shape
    assert (np.abs(found - expected) / np.maximum(1, np.abs(expected))).max() <= tolerance


def changed(source, target, change):
    """Write a copy of a weight file after `change` has been called on its root."""
    document = ElementTree.parse(source)
    change(document.getroot())
    document.write(target)
    return target


def booking(path):
    """The options with which a file was trained."""
    return ":".join(f"{option.get('name')}={option.text}" for option in ElementTree.parse(path).iterfind("Options/*"))


def root_python(prefix):
    """The Python for which ROOT was built: its own, if it comes with one."""
    return shutil.which("python", path=prefix / "bin") or "python3"


def matrix(element):
    return np.array(element.text.split(), float)
