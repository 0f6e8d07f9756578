"""Networks that were built here, read from TMVA's files or quantized, as compiled C++."""

import platform
import shutil

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.graph import EVENTS, Graph, Size, Window, ops

from ..contract.networks import ARCHETYPES
from ..contract.targets import Variant, assert_close
from ..tmva.files import NAMES, agrees, reference
from .building import Batch, vector_flags

_WIDE = [td.Conv2D(17, 3, padding=1, activation="relu"), td.Conv2D(20, 3, padding=1, activation="relu")]
_FAST_PATHS = [*_WIDE, td.Conv2D(16, 3, activation="relu"), td.Flatten(), td.Dense(330, "relu"), td.Dense(2)]


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def add_studies(batch, names, counts):
    for study in (study for study in ARCHETYPES if study.name in names):
        net = study.network("numpy", Variant())
        namespace = batch.export(net.to_cpp, lengths=study.ragged)
        for count in counts:
            x, lengths = study.events(count).values()
            inputs = [
                *(x.values() if isinstance(x, dict) else [x]),
                *([lengths.astype(np.int32)] if study.ragged else []),
            ]
            batch.call((study.name, count), namespace, inputs, [count], [net.predict(x, lengths)])


def add_fast_paths(batch):
    """Winograd's convolution on odd sizes, and a dense layer that skips zeros. NaN stays in its event."""
    net, x = td.Network(_FAST_PATHS, (2, 7, 9), "regression", architecture="numpy"), draw(5, 2, 7, 9)
    x[3, 0, 6, 8] = np.nan
    namespace = batch.export(net.to_cpp, weights="file")
    text = (batch.folder / f"{namespace}.hpp").read_text()
    assert "Winograd<17, 20" in text and "multiply_sparse<560>" in text
    for rows in (slice(5), slice(1), slice(3, 4)):
        batch.call(("fast paths", rows.stop), namespace, [x[rows]], [len(x[rows])], [net.predict(x[rows])])


def check(batch, *how, **options):
    for key, result in batch.run(*how, **options).items():
        assert not result.trouble, key
        assert_close(dict(enumerate(result.outputs)), dict(enumerate(batch.calls[key].like)), key)


def test_every_kind_of_layer_under_the_sanitizers(tmp_path):
    batch = Batch(tmp_path)
    names = ("dense-multiclass", "conv-strided", "lstm-stack", "gru", "sets")
    add_studies(batch, names, (0, 1, 101))
    add_fast_paths(batch)
    check(batch, "g++", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")


@pytest.mark.parametrize(("compiler", "vectors"), [("g++", "avx512"), ("clang++", "avx2")])
def test_optimized_builds(compiler, vectors, tmp_path):
    """Some warnings, and what the compiler concludes from types, show only with optimisation."""
    batch = Batch(tmp_path)
    add_studies(batch, ("join", "conv-calorimeter"), (1, 53))
    add_fast_paths(batch)
    check(batch, compiler, "-O2", "-std=c++20", *vector_flags(vectors))


def test_arm(tmp_path):
    if platform.machine() != "x86_64" or not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-aarch64 on x86-64")
    batch = Batch(tmp_path)
    add_studies(batch, ("join",), (1, 13))
    check(batch, "aarch64-linux-gnu-g++", "-static", runner=["qemu-aarch64"])


def test_tmva_files_give_the_readers_values(shared, tmp_path):
    batch = Batch(tmp_path)
    for name in NAMES:
        path, x, expected = reference(shared, name)
        namespace = batch.export(td.load(path, "numpy").to_cpp)
        batch.call(name, namespace, [x.astype(np.float32)], [len(x)], [expected.astype(np.float32)])
    for name, result in batch.run("clang++", *vector_flags("avx512")).items():
        agrees(result.clean()[0], batch.calls[name].like[0])


def test_open_image_sizes_and_lengths(tmp_path):
    batch, graph, same = Batch(tmp_path), Graph(), (Window(3, before=1, after=1),) * 2
    y = graph.input("x", (EVENTS, 3, Size.named("height"), Size.named("width")))
    for channels in (3, 16):
        y = graph.add("conv", ops.Conv(same), y, graph.array("weight", draw(3, 3, channels, 16) / 8))
    graph.outputs = [graph.add("pool", ops.Pool("average", same), y)]
    model = td.Model(graph, "numpy")
    namespace = batch.export(model.to_cpp)
    for sizes in ((1, 1), (5, 14)):
        x = draw(3, 3, *sizes)
        batch.call(sizes, namespace, [x], [3, *sizes], [model.predict(x)])
    namespace = batch.export(td.Network([td.GRU(3), td.Dense(1)], (4, 2), architecture="numpy").to_cpp, lengths=True)
    for length in (-1, 5):
        batch.call(length, namespace, [draw(1, 4, 2), np.int32([length])], [1], [draw(1, 1)])
    for key, result in batch.run("clang++").items():
        if key in (-1, 5):
            assert result.trouble == f"lengths must be whole numbers from 0 to 4, but one is {key}"
        else:
            np.testing.assert_allclose(result.clean()[0], batch.calls[key].like[0], atol=1e-5)


@pytest.mark.parametrize("vectors", ["baseline", "native"])
def test_int8(vectors, tmp_path):
    """Where rounding moves a state across the border between two codes, an event differs a little."""
    batch, x, lengths = Batch(tmp_path), draw(60, 5, 7), np.arange(60, dtype=np.int32) % 6
    for layer in (td.LSTM(17, 2, "bidirectional"), td.GRU(66, linear_before_reset=False), td.GRU(9)):
        model = td.Network([layer, td.Dense(3)], (5, 7), "regression", architecture="numpy").quantize(x, lengths)
        spoilt = np.where(np.arange(60)[:, None, None] == 4, np.nan, x)
        batch.call(
            layer, batch.export(model.to_cpp, lengths=True), [spoilt, lengths], [60], [model.predict(spoilt, lengths)]
        )
    graph = Graph()
    coding = graph.array("coding", np.float32([[60] * 7, [100] * 7]))
    small = graph.add("small", ops.Quantize(), graph.input("x", (EVENTS, 5, 7)), coding)
    graph.outputs = [graph.add("back", ops.Dequantize(), small, coding)]
    model = td.Model(graph, "numpy")
    batch.call("codes", batch.export(model.to_cpp), [spoilt], [60], [model.predict(spoilt)])
    flags = ["-march=native"] if vectors == "native" and platform.machine() == "x86_64" else []
    for key, result in batch.run("clang++", *flags).items():
        (y,), (expected,) = result.clean(), batch.calls[key].like
        np.testing.assert_allclose(y, expected, atol=5e-3)
        assert np.nanmedian(np.abs(y - expected)) < 1e-6
