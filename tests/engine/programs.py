"""Checks that need a process of their own: `python -m tests.engine.programs NAME ARGUMENTS` prints the result."""

import ctypes
import json
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time

import numpy as np

import tmva_dnn as td
from tmva_dnn.backends.base import Objective
from tmva_dnn.backends.cpu import engine
from tmva_dnn.backends.numpy.backend import NumpyBackend

from ..contract.networks import ARCHETYPES
from ..contract.targets import Variant

QUIET = {"epochs": 1, "validation": None, "progress": False}
_PATIENCE = 60  # seconds after which a child counts as hung


def allocations(architecture, *names):
    """For each network, how many more allocations 60 steps make than 10, and a call on 6,000 events than on 1,000."""
    counter, extra = ctypes.c_long.in_dll(ctypes.CDLL(None), "allocations"), {}
    engine._SHORTCUT_WORK, engine._RUN_WORK = 0, 1 << 60  # Both calls then take the same way through Python, once.

    def more(call):
        counts = []
        for size in (60, 10, 60):
            before = counter.value
            call(size)
            counts.append(counter.value - before)
        return counts[2] - counts[1]

    def measure(study):
        net, events = study.network(architecture, Variant(threads=2, debug=False)), study.events(6000)
        graph = net.blueprint.objective(net.get_weights(), list(net.blueprint.inputs)[: study.ragged])
        trainer = net._placement.default.trainer(Objective(graph, td.Adam(clip_norm=1).update(), study.batch))
        sample = trainer.load([np.ones(graph.types[name].sized(1), graph.types[name].dtype) for name in graph.inputs])
        parts = {size: study.events(100 * size) for size in (10, 60)}
        net.predict(**events)
        return max(
            more(lambda steps: trainer.train(sample, np.zeros(steps * study.batch, int), np.zeros(steps))),
            more(lambda size: net.predict(**parts[size])),
        )

    for study in ARCHETYPES:
        if study.name in names:
            extra[study.name] = measure(study)
    return extra


def batch_sizes(architecture):
    """The kilobytes by which 10,000 different batch sizes raise the peak. Every tenth call needs a conversion."""
    net, x = td.Network([td.Dense(1)], (1,), "regression", architecture=architecture, debug=False), np.ones((10_100, 1))
    direct, peaks = x.astype(np.float32), []
    for sizes in (range(10_100, 10_000, -1), range(10_000, 0, -1)):
        for size in sizes:
            assert len(net.predict((direct if size % 10 else x)[:size])) == size
        with open("/proc/self/statm") as status:
            peaks.append(int(status.read().split()[1]) * resource.getpagesize() // 1024)
    return peaks[1] - peaks[0]


def _team_network():
    """Debug mode makes `cpu` use all its threads."""
    random = np.random.default_rng(0)
    net = td.Network([td.Dense(20, "tanh"), td.BatchNorm(), td.Dense(1)], (4,), threads=2, debug=True)
    return net, random.standard_normal((300, 4), np.float32), random.integers(0, 2, 300)


def _in_child(check):
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(_PATIENCE)
    assert child.exitcode == 0, f"the child's exit status is {child.exitcode}"


def fork():
    """The child and its own child use a model whose threads were left behind, and the parent goes on."""
    (net, x, y), twin = _team_network(), _team_network()[0]
    for each in (net, twin, twin):
        each.fit(x, y, **QUIET)
    before, after = net.predict(x), twin.predict(x)

    def use():
        np.testing.assert_array_equal(net.predict(x), before)
        net.fit(x, y, **QUIET)
        np.testing.assert_array_equal(net.predict(x), after)

    for _ in range(3):
        _in_child(use)
    use()


def fork_while_planning():
    """Another thread is in the middle of the model's first call, and so holds whatever locks that takes."""
    parent, entered, released = os.getpid(), threading.Event(), threading.Event()

    class Slow(NumpyBackend):
        def engine(self, graph):
            if os.getpid() == parent:
                entered.set()
                released.wait()
            return super().engine(graph)

    td.register_architecture("slow", Slow)
    net, x, _ = _team_network()
    expected = net.to("numpy").predict(x)
    threading.Thread(target=net.to("slow").predict, args=(x,), daemon=True).start()
    entered.wait()
    _in_child(lambda: np.testing.assert_array_equal(net.predict(x), expected))
    released.set()


def crowded():
    """16 threads on one core give the right result. Returns the processor seconds that they then use while idle."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    (many, x, y), one = _team_network(), _team_network()[0]
    many.to("cpu", threads=16).fit(x, y, optimizer=td.SGD(), **QUIET)
    one.to("cpu", threads=1).fit(x, y, optimizer=td.SGD(), **QUIET)
    np.testing.assert_allclose(many.predict(x), one.predict(x), atol=1e-5)
    assert len(os.listdir("/proc/self/task")) >= 16
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(0.3)
    return time.process_time() - before


def interrupted(architecture):
    """The processor seconds from Ctrl-C to the end of a long fit and of a long prediction."""
    net = td.Network([td.LSTM(256), td.Dense(1)], (100, 1), architecture=architecture, threads=1, debug=False)
    x, y, delays = np.ones((50_000, 100, 1), np.float32), np.arange(50_000) % 2, []
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def press(when):
        while time.process_time() < when:
            time.sleep(0.01)
        delays.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    for call in (lambda: net.fit(x, y, batch_size=8, **QUIET), lambda: net.predict(x)):
        threading.Thread(target=press, args=(time.process_time() + 0.4,)).start()
        try:
            call()
        except KeyboardInterrupt:
            delays[-1] = time.process_time() - delays[-1]
        else:
            raise AssertionError("the call ran to its end")
    assert net.steps_taken and np.isfinite(net.predict(x[:2])).all()
    return delays


def float_mode():
    """Denormals and the rounding direction, after importing and after calls that reach the kernels and NumPy."""
    libm = ctypes.CDLL("libm.so.6")
    tiny, upward = np.float32(1e-40), {"x86_64": 0x800, "aarch64": 0x400000}[os.uname().machine]
    net, x, y = _team_network()
    for direction in (0, upward):
        assert libm.fesetround(direction) == 0
        net.fit(x, y, **QUIET)
        for debug in (True, False, False):
            net.to("cpu", debug=debug)
            for _ in range(2):
                net.predict(x)
                assert (tiny * np.float32(2)).view(np.uint32) == 2 * tiny.view(np.uint32)
                assert (np.float32(1) + np.float32(1e-10) > 1) == bool(direction)
    libm.fesetround(0)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
