"""Choosing an architecture, adding one, and choosing the instruction set and the threads of `cpu`."""

import os

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives
from tmva_dnn.backends import registry
from tmva_dnn.backends.cpu import threads
from tmva_dnn.backends.numpy.backend import NumpyBackend
from tmva_dnn.backends.numpy.definition import Definition
from tmva_dnn.graph import ops

from ..contract.targets import CPU_TARGETS
from ..processes import python

X, Y = np.linspace(-1, 1, 24, dtype=np.float32).reshape(8, 3), np.arange(8) % 2


class NarrowDense(Definition):
    op, name = ops.Dense, "narrow"

    @classmethod
    def declines(cls, problem, backend):
        return "too wide" if problem.output.shape[-1] > 4 else None


class Toy(NumpyBackend):
    name, kernels = "toy", (NarrowDense, Definition)


class DenseOnly(NumpyBackend):
    name, kernels = "dense_only", (NarrowDense,)


def absent(options):
    raise td.ArchitectureError("the card is unplugged")


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_ENTRIES", {name: registry._ENTRIES[name] for name in ("numpy", "cpu")})
    monkeypatch.delenv("TMVA_DNN_ARCHITECTURE", raising=False)


def network(architecture="auto", width=5, **options):
    return td.Network([td.Dense(width, "tanh"), td.Dense(1)], (3,), architecture=architecture, **options)


def test_a_third_party_architecture_trains_predicts_and_serves_primitives():
    td.register_architecture("toy", Toy)
    theirs, ours = network("toy"), network("numpy")
    for net in (theirs, ours):
        assert net.fit(X, Y, epochs=2, validation=None, progress=False).architecture == net.architecture
    np.testing.assert_array_equal(theirs.predict(X), ours.predict(X))
    first, second = (step for step in theirs.explain().steps if step.op == "Dense")
    assert (first.implementation, first.declined) == ("numpy", ("narrow declined: too wide",))
    assert second.implementation == "narrow"
    assert primitives.Dense((8, 3), 2).on("toy").explain().steps[0].implementation == "narrow"
    assert td.architectures()["toy"].usable and network().architecture != "toy"
    for taken in ("toy", "cpu", "auto"):
        with pytest.raises(td.OptionError, match="taken"):
            td.register_architecture(taken, Toy)


def test_auto_says_why_it_passed_over_each_better_one():
    td.register_architecture("absent", absent, priority=103)
    td.register_architecture("dense_only", DenseOnly, priority=102)
    td.register_architecture("large", Toy, priority=101, least_work=1e6)
    td.register_architecture("plain", NumpyBackend, priority=100)
    few, many = network().explain(), network().explain(10**6)
    assert (few.architecture, many.architecture) == ("numpy", "toy")
    assert list(many.passed_over) == ["absent", "dense_only"]
    for reason in ("absent: the card is unplugged", "dense_only cannot run Dense", "large: it does not pay"):
        assert reason in few
    assert td.architectures()["absent"] == ("absent", False, "the card is unplugged")


@pytest.mark.parametrize("named_by", ["argument", "environment"])
def test_a_named_architecture_works_or_raises(named_by, monkeypatch):
    def named(name):
        if named_by == "environment":
            monkeypatch.setenv("TMVA_DNN_ARCHITECTURE", name)
        return network(name if named_by == "argument" else "auto")

    td.register_architecture("absent", absent)
    td.register_architecture("dense_only", DenseOnly)
    assert named("NumPy").architecture == "numpy"
    with pytest.raises(td.ArchitectureError, match="unplugged"):
        named("absent")
    with pytest.raises(td.UnsupportedError, match=r"dense_1.*too wide"):
        named("dense_only").predict(X)
    with pytest.raises(td.OptionError, match="did you mean 'numpy'"):
        named("nunpy")


def test_an_argument_outranks_the_environment(cpu, monkeypatch):
    assert network().architecture == cpu
    monkeypatch.setenv("TMVA_DNN_ARCHITECTURE", "numpy")
    assert (network().architecture, network(cpu).architecture) == ("numpy", cpu)


def test_a_failed_move_leaves_the_model_where_it_was():
    td.register_architecture("absent", absent)
    net = network("numpy")
    expected = net.predict(X)
    with pytest.raises(td.ArchitectureError):
        net.to("absent")
    np.testing.assert_array_equal(net.predict(X), expected)


def test_without_the_kernels_it_runs_on_numpy_and_says_so_once():
    program = """
        import sys, tmva_dnn as td
        sys.modules["tmva_dnn.backends.cpu.native.runtime"] = None
        for _ in range(2):
            net = td.Network([td.Dense(1)], (1,))
            net.fit([[0], [1]], [0, 1], epochs=1, validation=None, progress=False)
            print(net.explain().architecture, td.architectures()["cpu"].usable)
    """
    process = python("-W", "always", "-c", program)
    assert process.stdout == "numpy False\n" * 2
    assert process.stderr.count("falls back to the slower numpy") == 1 and "gcc or clang" in process.stderr


def test_the_environment_forces_an_instruction_set(cpu, monkeypatch):
    monkeypatch.delenv("TMVA_DNN_ISA", raising=False)
    assert CPU_TARGETS[0].instruction_set in network(cpu).explain().architecture
    for target in CPU_TARGETS:
        monkeypatch.setenv("TMVA_DNN_ISA", target.instruction_set)
        assert target.instruction_set in network(cpu).explain().architecture
    monkeypatch.setenv("TMVA_DNN_ISA", "avx521")
    for architecture in (cpu, "auto"):
        with pytest.raises(td.OptionError, match="TMVA_DNN_ISA"):
            network(architecture)


def test_small_problems_stay_on_one_thread(cpu):
    small, large = (network(cpu, width, threads=3, debug=False) for width in (5, 5000))
    for training in (False, True):
        assert "1 thread" in small.explain(8, training=training).architecture
        assert "3 threads" in large.explain(5000, training=training).architecture


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="this system has no CPU affinity")
@pytest.mark.parametrize(
    ("cores", "quotas", "variable", "expected"),
    [(6, [], "", 6), (6, [8, 4], "", 4), (6, [], "3,2", 3), (2, [4], "8", 2), (6, [], "0", 1), (6, [], "many", 6)],
)
def test_threads_keep_to_the_least_allowance(cores, quotas, variable, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    monkeypatch.setattr(threads, "quotas", lambda: quotas)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert threads.available() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/batch/job", {"batch/job/cpu.max": "max 100000", "batch/cpu.max": "250000 100000"}, [3]),
        ("0::/", {"cpu.max": "50000 100000"}, [1]),
        (
            "4:memory:/a\n3:cpu,cpuacct:/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            [2],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_quotas_of_both_versions_of_control_groups(membership, files, expected, tmp_path):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert threads.quotas(tmp_path, tmp_path / "membership") == expected
