"""Files of events, written by uproot and pyarrow."""

import numpy as np
import pytest

import tmva_dnn as td

MASSES = ["m_jj", "m_jjj", "m_lv", "m_jlv", "m_bb", "m_wbb", "m_wwbb"]


def write_trees(path, basket=1000, **trees):
    ak, uproot = pytest.importorskip("awkward"), pytest.importorskip("uproot")
    with uproot.recreate(path) as file:
        for name, columns in trees.items():
            kinds = {
                key: np.dtype((column.dtype, column.shape[1:]))
                if isinstance(column, np.ndarray)
                else ak.type(column).content
                for key, column in columns.items()
            }
            tree = file.mktree(name, kinds)
            for first in range(0, len(next(iter(columns.values()))), basket):
                tree.extend({key: column[first : first + basket] for key, column in columns.items()})
    return str(path)


def higgs_files(folder, events, files):
    """Simulated events sorted by class, so that the first half of the files holds the background. Returns a glob."""
    columns = td.simulated.higgs(events) | {"number": np.arange(events)}
    for index, rows in enumerate(np.array_split(np.argsort(columns["signal"], kind="stable"), files)):
        write_trees(
            folder / f"part{index:03}.root", 100_000, events={key: value[rows] for key, value in columns.items()}
        )
    return str(folder / "part*.root")


def small_network(inputs, outputs=1, **options):
    return td.Network([td.Dense(16, "tanh"), td.Dense(outputs)], (inputs,), **options)
