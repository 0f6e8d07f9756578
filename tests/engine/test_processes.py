"""Threads, forks, signals and other libraries in the same process."""

import importlib.util
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tmva_dnn as td

from ..contract.networks import ARCHETYPES
from ..contract.targets import Variant
from ..processes import program, python


def at_once(call, arguments):
    """Each call in a thread of its own, all starting together."""
    start = threading.Barrier(len(arguments))
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(lambda argument: (start.wait(), call(argument))[1], arguments))


@pytest.mark.parametrize("study", ARCHETYPES[1::4] + ARCHETYPES[-1:], ids=str)
def test_eight_threads_get_the_serial_results(study, architecture):
    """They also race for the model's first call."""
    serial, shared = (study.network(architecture, Variant(threads=2, debug=False)) for _ in range(2))
    batches = [study.events(count) for count in (1, 2, 7, 16, 33, 100, 150, 300)]
    results = at_once(lambda events: [shared.predict(**events) for _ in range(5)], batches)
    for events, repeats in zip(batches, results, strict=True):
        np.testing.assert_array_equal(repeats, [serial.predict(**events)] * 5)


def test_eight_threads_share_one_copy_of_the_weights(host):
    net = td.Network([td.Dense(2000), td.Dense(1)], (2000,), architecture=host, threads=2, debug=False)
    x, weight_bytes = np.ones((40, 2000), np.float32), 4 * 2000 * 2000
    tracemalloc.start()
    try:
        at_once(net.predict, [x[:count] for count in (1, 40) * 4])
        assert tracemalloc.get_traced_memory()[0] < 1.9 * weight_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("lengths", [None, np.full(50, 9, np.int32)], ids=["direct", "checked"])
def test_a_call_releases_the_gil(lengths, cpu):
    """With so long a switch interval, another thread runs only when this one lets go of its own accord."""
    net, x = (
        td.Network([td.GRU(64), td.Dense(1)], (9, 3), architecture=cpu, debug=False),
        np.ones((50, 9, 3), "float32"),
    )
    main, done, seen, interval = threading.get_ident(), threading.Event(), set(), sys.getswitchinterval()
    caller = "predict" if lengths is None else "run"

    def watch():
        while not done.wait(1e-4):
            seen.add(sys._current_frames()[main].f_code.co_name)

    net.predict(x, lengths)
    sys.setswitchinterval(100)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        for _ in range(3000):
            if caller not in seen:
                net.predict(x, lengths)
    finally:
        done.set()
        sys.setswitchinterval(interval)
        watcher.join()
    assert caller in seen


@pytest.mark.parametrize("name", ["fork", "fork_while_planning"])
def test_a_forked_child_predicts_and_trains(name, cpu):
    assert program(name) is None


def test_more_threads_than_cores_work_and_then_sleep(cpu):
    assert program("crowded") < 0.03


def test_ctrl_c_ends_a_call_within_a_second_and_leaves_a_usable_model(host):
    assert max(program("interrupted", host)) < 1


def test_the_floating_point_mode_is_left_as_found(cpu):
    assert program("float_mode") is None


def test_training_and_predicting_need_numpy_and_tqdm_only(host, tmp_path):
    script = f"""
        import sys
        before = set(sys.modules)
        import tmva_dnn as td
        assert "numpy" not in sys.modules
        net = td.Network([td.GRU(3), td.Dense(1)], (1, 1), transforms=[td.Gaussianize()], architecture="{host}")
        net.fit([[[i]] for i in range(20)], [0, 1] * 10, epochs=1)
        net.save("net.npz")
        td.load("net.npz", "{host}").predict([[[0]]])
        files = {{name: getattr(sys.modules[name], "__file__", None) or "" for name in set(sys.modules) - before}}
        print(*{{name.partition(".")[0] for name, file in files.items() if "site-packages" in file}})
    """
    assert {"numpy", "tqdm"} == set(python("-c", script, cwd=tmp_path).stdout.split()) - {"tmva_dnn", "colorama"}


_USES = {
    "tmva_dnn": "tmva_dnn.Network([tmva_dnn.Dense(999)], (999,)).predict(numpy.zeros((99, 999))).max() == 0.5",
    "torch": "(torch.ones(300, 300) @ torch.ones(300, 300)).min() == 300",
    "onnx": "onnx.load_from_string(onnx.ModelProto(domain='a').SerializeToString()).domain == 'a'",
    "ROOT": "ROOT.TMath.Sqrt(4) == 2",
}


@pytest.mark.parametrize("place", [0, 3], ids=["first", "last"])
@pytest.mark.parametrize("neighbours", [("torch", "onnx"), ("ROOT", "onnx")], ids="-".join)
def test_importing_beside_other_libraries(neighbours, place, request):
    """Each library is used right after its import, and again when all are loaded."""
    names, path, environment = list(neighbours), [], {}
    if "ROOT" in names:
        library = request.getfixturevalue("root_prefix") / "lib"
        path = [str(library), str(library / "python{}.{}/site-packages".format(*sys.version_info))]
        environment["LD_LIBRARY_PATH"] = f"{library}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
    names.insert(place, "tmva_dnn")
    if not all(importlib.util.find_spec(name) for name in neighbours if name != "ROOT"):
        pytest.skip(f"needs {neighbours}")
    uses = [f"import {name}; assert {_USES[name]}" for name in names * 2]
    process = python(
        "-c", "\n".join([f"import sys; sys.path += {path}; import numpy", *uses]), check=False, **environment
    )
    if "No module named 'ROOT'" in process.stderr or "built for Python" in process.stderr:
        pytest.skip("ROOT has no bindings for this Python")
    assert process.returncode == 0, process.stderr
