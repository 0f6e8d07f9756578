"""Scoring on a cluster of two worker processes on the loopback interface, and the pickling that it rests on."""

import os
import pickle
import shutil

import numpy as np
import pytest
import uproot

import tmva_dnn as td

from ..processes import python
from .files import MASSES, higgs_files, small_network, write_trees

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        yield client


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = small_network(7, transforms=[td.Gaussianize()])
    net.fit(td.Dataset(higgs_files(tmp_path, 1000, 5), MASSES, label="signal"), epochs=1, progress=False)
    return net


def test_predict_gives_the_local_scores_in_order(client, net):
    for data in (td.Dataset("part*.root"), td.Dataset("part*.root", cut="m_bb>80 && signal==1").split()[1]):
        np.testing.assert_allclose(td.dask.predict(client, net, data), net.predict(data), atol=1e-6)


def test_each_tree_gets_its_own_friend(client, net):
    for folder in ("2023", "2024"):
        os.mkdir(folder)
    shutil.copy("part000.root", "2023/a.root")
    write_trees("2024/a.root", s=td.simulated.higgs(10), b=td.simulated.higgs(20))
    sources = ["2023/a.root", "2024/a.root:s", "2024/a.root:b"]
    written = td.dask.write_scores(client, net, td.Dataset(sources), "out", tree="friend", branch="dnn")
    names = ["out/2023/a.scores.root", "out/2024/a.s.scores.root", "out/2024/a.b.scores.root"]
    assert [(os.path.relpath(file.path), file.events) for file in written] == list(
        zip(names, [200, 10, 20], strict=True)
    )
    for source, name in zip(sources, names, strict=True):
        with uproot.open(name) as file:
            scores = file["friend"]["dnn"].array(library="np")
        np.testing.assert_allclose(scores, net.predict(td.Dataset(source))[:, 0], atol=1e-6)


def test_a_workers_error_comes_back_as_ours(client, net):
    os.truncate("part003.root", 2000)
    with pytest.raises(td.FormatError, match=r"part003\.root"):
        td.dask.predict(client, net, td.Dataset("part*.root"))


def test_every_kind_of_model_pickles_after_use(net, architecture):
    pytest.importorskip("onnx")
    net.to_onnx("net.onnx")
    net.to_tmva("net.xml")
    data = td.Dataset("part000.root")
    for model in (net.to(architecture), td.load("net.onnx", architecture), td.load("net.xml", architecture)):
        expected, copy = model.predict(data), pickle.loads(pickle.dumps(model))
        assert copy.architecture == architecture
        np.testing.assert_array_equal(copy.predict(data), expected)


def test_a_pickle_opens_where_its_architecture_is_missing(tmp_path):
    program = f"""
        import pickle, tmva_dnn as td
        from tmva_dnn.backends.numpy.backend import NumpyBackend
        td.register_architecture("elsewhere", NumpyBackend)
        with open({str(tmp_path / "net.pickle")!r}, "wb") as file:
            pickle.dump(td.Network([td.Dense(16, "tanh"), td.Dense(1)], (2,), architecture="elsewhere"), file)
    """
    python("-c", program)
    x = np.eye(2)
    copy = pickle.loads((tmp_path / "net.pickle").read_bytes())
    np.testing.assert_allclose(copy.predict(x), small_network(2).predict(x), atol=1e-6)
