"""Options, timing and the closing tables. A test that takes a `workload` runs for each, and so with `drawn`."""

import os
import re
from pathlib import Path

import pytest

from . import avx2
from .clock import ROUND_SECONDS, wait_until_idle, warm_up

os.environ["TMVA_DNN_DEBUG"] = "0"  # Before any fixture is imported from the tests, which turn it on.

_RESULTS = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=2, help="threads for every contender (default 2)")
    parser.addoption("--seconds", type=float, default=0.6, help="time spent on each figure (default 0.6)")
    parser.addoption("--neighbours", action="store_true", help="time shapes near the workloads in their place")
    parser.addoption("--seed", type=int, default=0, help="which shapes the sweep draws (default 0)")
    parser.addoption("--compile", action="store_true", help="also time torch.compile, which takes minutes to start")
    parser.addoption("--avx2", action="store_true", help="hold every contender to AVX2")
    parser.addoption("--keep", type=Path, metavar="FILE", help="add this run's figures to those in a JSON file")


# After pytest has installed its handler of faults, in front of which --avx2 puts its own.
@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    """Keep to as many CPUs as threads before NumPy and JAX size their pools, which have no other limit here."""
    if hasattr(os, "sched_setaffinity"):
        cpus = sorted(os.sched_getaffinity(0), key=_cores_first)[: config.getoption("threads")]
        os.sched_setaffinity(0, cpus)
        config.option.threads = len(cpus)
    if config.getoption("avx2"):
        avx2.hold()
    from .results import Results

    config.stash[_RESULTS] = Results(config.getoption("keep"), ", AVX2" if config.getoption("avx2") else "")


def _cores_first(cpu):
    """The second hardware thread of any core comes after the first of all."""
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.exists() and int(re.match(r"\d+", siblings.read_text())[0]) != cpu, cpu


def pytest_generate_tests(metafunc):
    from .sweep import sweep
    from .workloads import NEIGHBOURS, WORKLOADS

    if "drawn" in metafunc.fixturenames:
        metafunc.parametrize("drawn", sweep(metafunc.config.getoption("seed")), ids=str)
    own = {name for mark in metafunc.definition.iter_markers("parametrize") for name in _names(mark.args[0])}
    if "workload" in metafunc.fixturenames and "workload" not in own:
        workloads = NEIGHBOURS if metafunc.config.getoption("neighbours") else WORKLOADS
        only_recurrent = metafunc.definition.get_closest_marker("recurrent")
        metafunc.parametrize("workload", [w for w in workloads if w.recurrent or not only_recurrent], ids=str)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("compile"):
        items[:] = [item for item in items if "pytorch_compiled" not in item.name]


def _names(argnames):
    return argnames.replace(" ", "").split(",") if isinstance(argnames, str) else argnames


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section(f"{config.getoption('threads')} threads; ratio = best other contender / tmva_dnn")
    if config.getoption("keep"):
        terminalreporter.write_line(f"These tables include earlier runs, from {config.getoption('keep')}.\n")
    for text in config.stash[_RESULTS].tables():
        terminalreporter.write_line(f"{text}\n")


@pytest.fixture
def threads(request):
    return request.config.getoption("threads")


@pytest.fixture
def results(request):
    return request.config.stash[_RESULTS]


@pytest.fixture
def record(results):
    """`record(kind, row, contender, value, unit)` puts a figure into the closing tables."""
    return results.add


@pytest.fixture
def timed(request, benchmark, record):
    """`timed(kind, row, contender, call, per=1)` records the median time of a warm `call`, divided by `per`.

    A call that is warm already comes with the `seconds` that it roughly takes.
    """
    budget = request.config.getoption("seconds")

    def measure(kind, row, contender, call, per=1, seconds=None):
        benchmark.group = f"{kind}: {row}"
        benchmark.extra_info.update(contender=contender, per=per)
        wait_until_idle()
        seconds = seconds or warm_up(call)
        iterations = max(1, round(ROUND_SECONDS / seconds))
        rounds = max(2 if seconds < 3 * budget else 1, round(budget / (seconds * iterations)))
        benchmark.pedantic(call, rounds=rounds, iterations=iterations)
        if benchmark.stats:
            record(kind, row, contender, benchmark.stats["median"] / per * 1e6, "µs")

    return measure
