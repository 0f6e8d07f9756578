"""Booking, debug mode, and memory that does not grow."""

import itertools
import re
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn import primitives
from tmva_dnn.backends.numpy.backend import NumpyBackend
from tmva_dnn.backends.numpy.definition import Definition
from tmva_dnn.backends.options import Options
from tmva_dnn.graph import EVENTS, Graph, Tensor, ops
from tmva_dnn.schedule import Arena, Booking

from ..contract.networks import ARCHETYPES
from ..processes import program

PASSES = ("forward", "backward_data", "backward_filter")


@pytest.mark.parametrize("seed", range(5))
def test_bookings_that_live_together_are_aligned_and_apart(seed):
    random = np.random.default_rng(seed)
    sizes, lives = random.integers(0, 3000, 60).tolist(), np.sort(random.integers(0, 30, (60, 2))).tolist()
    bookings = [Booking(str(i), sizes[i], *lives[i], "scratchpad", 64 << i % 4) for i in range(60)]
    for debug in (False, True):
        arena = Arena(bookings, debug=debug)
        spans = {booking: (start, start + booking.nbytes) for booking, start in arena.offsets.items()}
        assert all(spans[each][0] % each.alignment == 0 and spans[each][1] <= arena.nbytes for each in bookings)
        for a, b in itertools.combinations(bookings, 2):
            if debug or (a.first <= b.last and b.first <= a.last):
                assert min(spans[a][1], spans[b][1]) <= max(spans[a][0], spans[b][0])
        assert (arena.nbytes < sum(sizes)) != debug


def test_depth_costs_inference_no_memory(host):
    net = td.Network([td.Dense(64, "tanh")] * 20, (64,), "regression", architecture=host, threads=1, debug=False)
    plan = net.explain(64)
    assert 0 < plan.arena_bytes <= max(3 * step.output_bytes + step.scratchpad_bytes for step in plan.steps)


class Careless(Definition):
    """Adds scratch memory that it never wrote to its result, and writes `beyond` elements past its end."""

    beyond = 0

    def book(self, memory):
        self.tile = memory.scratch("tile", (4,), "float32")

    def run(self, step, view, state):
        tile = view(self.tile, Tensor((4 + self.beyond,)))
        view(step.node.output)[...] = view(step.node.inputs[0]) + tile[0]
        tile[...] = 0


def test_debug_mode_shows_stale_reads_and_stray_writes(monkeypatch):
    def run(debug):
        backend, graph = NumpyBackend(Options(debug=debug)), Graph()
        backend.kernels, graph.outputs = (
            [Careless],
            [graph.add("sum", ops.Activation("relu"), graph.input("x", (EVENTS,)))],
        )
        return backend.engine(graph).run([np.ones(2, np.float32)], 2)[0]

    assert Options().debug, "the tests are meant to run in debug mode"
    assert run(False).tolist() == [1, 1] and np.isnan(run(True)).all()
    monkeypatch.setattr(Careless, "beyond", 1)
    with pytest.raises(AssertionError, match="past the end of sum/tile"):
        run(True)


def test_debug_mode_catches_a_native_kernel_whose_booking_is_short(cpu, monkeypatch):
    monkeypatch.setattr(Tensor, "nbytes", lambda self, events: self.count(events) * 4 - 8 * (self.shape[-1] == 23))
    net = td.Network([td.Dense(23), td.Dense(1)], (3,), architecture=cpu, threads=1, debug=True)
    with pytest.raises(AssertionError, match="past the end of"):
        net.fit(np.ones((4, 3)), [0, 1, 0, 1], validation=None, progress=False)


def test_a_primitive_keeps_to_the_buffers_it_asked_for(host):
    """Without debug mode, so that no guard makes room. The scratchpad may be used for other things between passes."""
    random = np.random.default_rng(0)
    for problem in (
        primitives.Recurrent((9, 4, 3), "lstm", 19, 2),
        primitives.Conv((5, 3, 7, 6), 11, 3, 1, 1, 1, "gelu"),
    ):
        primitive = problem.on(host, training=True, threads=2, debug=False)
        inputs = [random.standard_normal(shape, np.float32) for shape in problem.inputs.values()]
        dy = np.ones(problem.outputs["y"], np.float32)
        expected = primitive.backward(primitive.forward(*inputs), dy)
        sizes = primitive.scratchpad_bytes, primitive.workspace_bytes
        wholes = [primitive.allocate(nbytes + 512) for nbytes in sizes]
        for whole in wholes:
            whole[...] = 255
        scratchpad, workspace = (whole[256:-256] for whole in wholes)
        result = primitive.forward(*inputs, scratchpad=scratchpad, workspace=workspace)
        scratchpad[...] = 255
        np.testing.assert_equal(primitive.backward(result, dy, scratchpad=scratchpad), expected)
        assert (workspace != 255).any() and all((whole[:256] & whole[-256:] == 255).all() for whole in wholes)
        with pytest.raises(td.OptionError, match="aligned"):
            primitive.forward(*inputs, workspace=wholes[1][4:])


def test_a_running_step_allocates_nothing(cpu, tmp_path):
    """Python makes a few numbers more for a longer call. `numpy` shows that the counter counts."""
    library = tmp_path / "count.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("count_allocations.c")], check=True
    )
    preload = {"LD_PRELOAD": str(library), "PYTHONMALLOC": "malloc"}
    extra = program("allocations", cpu, *map(str, ARCHETYPES), **preload)
    assert len(extra) == len(ARCHETYPES) and max(extra.values()) < 25, extra
    assert program("allocations", "numpy", "dense", **preload)["dense"] > 1000


def test_ten_thousand_batch_sizes_take_no_more_memory(host):
    assert program("batch_sizes", host) < 1000


def added_bytes(call):
    """The most memory that a call holds at once, its result aside."""
    tracemalloc.start()
    try:
        return -call().nbytes + tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_million_events_take_bounded_memory(host):
    """They also need converting. One copy of them would take 144 MB, and of the filters' outputs as much."""
    layers = [td.Conv2D(4, 2, 2, activation="relu"), td.Flatten(), td.Dense(1)]
    net, x = td.Network(layers, (1, 6, 6), architecture=host, debug=False), np.ones((1, 1, 6, 6), np.int8)
    assert added_bytes(lambda: net.predict(np.broadcast_to(x, (10**6, 1, 6, 6)))) < 100e6


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    "layer", [td.LSTM(20), td.GRU(20, 3), td.RNN(20, direction="bidirectional"), td.LSTM(300, 2, "reverse")], ids=repr
)
def test_steps_cost_inference_no_memory(layer, ragged, cpu):
    def added(steps):
        net = td.Network([layer, td.Dense(1)], (steps, 8), architecture=cpu, threads=1, debug=False)
        x, lengths = np.ones((2, steps, 8), np.float32), np.array([3, 5], np.int32) if ragged else None
        return added_bytes(lambda: net.predict(x, lengths))

    added(10)
    assert added(3000) < added(100) + 50_000


def test_steps_that_come_first_cost_inference_no_memory_either(cpu):
    def scratchpad(steps):
        problem = td.primitives.Recurrent((steps, 6, 8), "lstm", 16, time_first=True, return_sequences=False)
        return problem.on(cpu, debug=False).scratchpad_bytes

    assert scratchpad(30_000) == scratchpad(3000)


def images(architecture, **options):
    layers = [td.Conv2D(6, 3, padding=1), td.Conv2D(20, 3, padding=1), td.Conv2D(9, 3, padding=1), td.Flatten()]
    return td.Network([*layers, td.Dense(1)], (3, 12, 12), architecture=architecture, threads=2, **options)


def convolutions(net, events=16, training=True):
    return [step for step in net.explain(events, training=training).steps if step.op == "Conv"]


def test_each_pass_of_a_convolution_has_its_own_algorithm(cpu):
    for chosen in itertools.permutations(("im2col", "padded", "implicit")):
        net = images(cpu, **{f"conv_{name}": algorithm for name, algorithm in zip(PASSES, chosen, strict=True)})
        for name, algorithm in zip(PASSES, chosen, strict=True):
            assert f"{name} {algorithm}" in convolutions(net)[1].implementation
    copying, in_place = (
        convolutions(images(cpu, conv_forward=name), training=False) for name in ("im2col", "implicit")
    )
    assert copying[1].scratchpad_bytes >= 4 * 12 * 12 * 9 * 6 and in_place[1].scratchpad_bytes == 0


@pytest.mark.parametrize("algorithm", ["auto", "im2col"])
def test_a_convolutions_scratchpad_does_not_grow_with_the_batch(algorithm, cpu):
    net = images(cpu, **{f"conv_{name}": algorithm for name in PASSES})
    few, many = ([step.scratchpad_bytes for step in convolutions(net, events)] for events in (8, 4096))
    assert few == many


@pytest.mark.parametrize(("training", "algorithm"), [(True, "auto"), (True, "im2col"), (False, "im2col")])
def test_a_cap_that_nothing_fits_gives_the_least_that_would(training, algorithm, cpu):
    def capped(limit):
        return convolutions(images(cpu, scratchpad_limit=limit, conv_forward=algorithm), training=training)

    with pytest.raises(td.OptionError, match=r"conv2d_\d: scratchpad_limit=0 ") as refusal:
        capped(0)
    least = int(re.search(r"(\d+) bytes", str(refusal.value))[1])
    assert max(step.scratchpad_bytes for step in capped(least)) == least
    with pytest.raises(td.OptionError, match=f"{least} bytes"):
        capped(least - 1)


def test_a_cap_changes_the_algorithm_and_not_the_result(cpu):
    x, free, capped = np.random.default_rng(0).random((5, 3, 12, 12)), images(cpu), images(cpu, scratchpad_limit=0)
    assert [any(step.scratchpad_bytes for step in convolutions(net, 5, False)) for net in (free, capped)] == [
        True,
        False,
    ]
    np.testing.assert_allclose(capped.predict(x), free.predict(x), atol=1e-6)


def test_inference_fuses_and_folds(cpu):
    layers = [td.Conv2D(16, 3), td.BatchNorm(), td.Activation("relu"), td.Dropout(0.5), td.MaxPool2D(2), td.Flatten()]
    steps = td.Network([*layers, td.Dense(1)], (1, 20, 20), architecture=cpu).explain().steps
    assert not {"BatchNorm", "Dropout", "Pool"} & {step.op for step in steps}
    assert len(next(step for step in steps if step.op == "Conv").fused) >= 3
