"""Headers in users' programs: several models and files, threads, names, side files, and writing safely."""

import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.errors import OptionError
from tmva_dnn.formats.cpp.weights import Weights
from tmva_dnn.graph import EVENTS, Graph, Size, ops
from tmva_dnn.labels import Labels, Variable

from .building import DRIVER, Batch, compiled, output_of, vector_flags

X = np.float32([[0.5, -1, 2]])
_SCORE = "{ const float x[] = {0.5f, -1, 2}; float y; %s.infer(x, 1, &y); return y; }"
_HOSTILE = (
    *("x", "X", "x_size", "events", "int", "errno", "NULL", "w", "scratch", "__LINE__", "9", "", "é\u202e", "%s{0}"),
    *("*/ #error\n#error", "a\\", "a??/", "a\r#error", '"); abort(); ("', "\0", "\ud800", "a" * 5000, "a/b", "a.b"),
)


def network(seed=0):
    return td.Network([td.Dense(20, "tanh"), td.Dense(1)], (3,), architecture="numpy", seed=seed)


def test_models_of_one_name_and_files_with_other_flags_stay_apart(tmp_path):
    """Also beside names and macros that the runtime uses itself."""
    for seed, name in enumerate(("net", "other", "copy/net")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        network(seed).to_cpp(tmp_path / f"{name}.hpp")
    second = f'#include "copy/net.hpp"\n#include "other.hpp"\nfloat copy() {_SCORE % "net::Session()"}\n'
    (tmp_path / "second.cpp").write_text(f"{second}float wide() {_SCORE % 'other::Session()'}\n")
    subprocess.run(["g++", "-std=c++17", "-c", *vector_flags("avx2"), "second.cpp"], cwd=tmp_path, check=True)
    main = f"""
        #include <complex>
        using namespace std;
        struct vec; struct Rows; void block();
        #define SIMD 7
        #include "net.hpp"
        #include "other.hpp"
        #include "net.hpp"
        static_assert(SIMD == 7);
        float first() {_SCORE % "net::Session()"}
        float other_() {_SCORE % "other::Session()"}
        float copy(), wide();
        int main() {{ printf("%.8f %.8f %.8f %.8f", first(), other_(), copy(), wide()); }}"""
    scores = output_of(compiled(tmp_path, "g++", "second.o", main=main)).split()
    np.testing.assert_allclose(np.float32(scores), [network(seed).predict(X)[0, 0] for seed in (0, 1, 2, 1)], atol=1e-6)


def test_threads_share_the_weights_without_a_race(tmp_path):
    network().to_cpp(tmp_path / "inside.hpp")
    network().to_cpp(tmp_path / "apart.hpp", weights="file")
    main = f"""
        #include <thread>
        #include "apart.hpp"
        #include "inside.hpp"
        template <class Session> float score() {_SCORE % "Session()"}
        int main() {{
            float y[4][2];
            std::thread threads[4];
            for (int i = 0; i < 4; i++)
                threads[i] = std::thread([&y, i] {{
                    y[i][0] = score<apart::Session>(), y[i][1] = score<inside::Session>();
                }});
            for (auto& thread : threads) thread.join();
            std::fwrite(y, sizeof y, 1, stdout);
        }}"""
    program = compiled(tmp_path, "g++", "-fsanitize=thread", "-pthread", main=main)
    scores = np.frombuffer(output_of(program), np.float32)
    np.testing.assert_allclose(scores, np.full(8, network().predict(X)[0, 0]), atol=1e-6)


def test_the_side_file_is_checked(tmp_path):
    name = 'é "net"?.hpp'
    network(1).to_cpp(tmp_path / "stranger.hpp", weights="file")
    network().to_cpp(tmp_path / name, weights="file", namespace="tagging::net")
    (tmp_path / name).rename(tmp_path / "net.hpp")
    main = f"""
        #include "net.hpp"
        float score(tagging::net::Session session) {_SCORE % "session"}
        int main(int count, char** paths) try {{
            std::printf("%.8f", score(count > 1 ? tagging::net::Session(paths[1]) : tagging::net::Session()));
        }} catch (const std::runtime_error& error) {{ std::puts(error.what()); }}"""
    program, good = compiled(tmp_path, "clang++", main=main), (tmp_path / f"{name}.weights").read_bytes()
    (tmp_path / "moved").write_bytes(good)
    for arguments in ((), ("moved",)):
        assert float(output_of(program, *arguments)) == pytest.approx(network().predict(X)[0, 0], abs=1e-6)
    for content, cause in ((good[:-1], "size"), (good + b"\0", "size"), (b"", "size"), (good[:-1] + b"\1", "checksum")):
        (tmp_path / "bad").write_bytes(content)
        assert f"the weight file bad has the wrong {cause}" in output_of(program, "bad").decode()
    assert b"belongs to another header" in output_of(program, "stranger.hpp.weights")
    assert b"missing cannot be opened" in output_of(program, "missing")


def test_only_large_models_get_a_side_file(tmp_path):
    network().to_cpp(tmp_path / "small.hpp")
    td.Network([td.Dense(1100), td.Dense(1)], (1000,), architecture="numpy").to_cpp(tmp_path / "large.hpp")
    assert sorted(os.listdir(tmp_path)) == ["large.hpp", "large.hpp.weights", "small.hpp"]
    small = (tmp_path / "small.hpp").read_text()
    assert (tmp_path / "large.hpp").stat().st_size < 100_000
    assert "struct Packed" in small and "struct Lstm" not in small and "::f64" not in small


def test_names_from_files_stay_text(tmp_path):
    graph, batch = Graph(), Batch(tmp_path)
    for name in filter(None, _HOSTILE):
        x = graph.input(name, (EVENTS, Size.named(f"{name} ")))
        x = graph.add(name, ops.InRange(name, 0, 9), x)
        graph.outputs.append(graph.add(name, ops.Binary("mul"), x, graph.array(name, np.float32(2)[None])))
    model = td.Model(graph, "numpy")
    variables = tuple(map(Variable, _HOSTILE, _HOSTILE))
    model.labels = Labels(variables, variables, classes=_HOSTILE)
    inputs, namespace = [np.float32([[i % 9]]) for i in range(len(graph.inputs))], batch.export(model.to_cpp)
    batch.call("good", namespace, inputs, [1] * (len(inputs) + 1), inputs)
    culprit = graph.inputs.index('"); abort(); ("')
    batch.call(
        "bad", namespace, [x + 10 * (i == culprit) for i, x in enumerate(inputs)], [1] * (len(inputs) + 1), inputs
    )
    results = batch.run("g++", "-trigraphs", "-Wno-overlength-strings")
    np.testing.assert_array_equal(results["good"].clean(), 2 * np.array(inputs))
    assert results["bad"].trouble.startswith('"); abort(); (" must be whole numbers')


def test_any_file_name_gives_a_namespace(tmp_path):
    names = {"b-tag.v2": "b_tag_v2", "2024": "model_2024", "class": "model_class", "main": "model_main", "é": "model"}
    for name in names:
        network().to_cpp(tmp_path / f"{name}.hpp")
    main = "".join(f'#include "{name}.hpp"\n{space}::Session in_{space};\n' for name, space in names.items())
    compiled(tmp_path, "clang++", "-fsyntax-only", main=main + "int main() {}\n")


def test_the_header_tells_the_columns(tmp_path):
    net = network()
    net.labels = replace(net.labels, variables=tuple(map(Variable.parse, ("pt", "eta", "m := log(mass)"))))
    net.to_cpp(tmp_path / "net.hpp")
    assert "columns: pt, eta, log(mass)" in (tmp_path / "net.hpp").read_text()[:1000]


def test_fast_math_is_refused(tmp_path):
    network().to_cpp(tmp_path / "net.hpp")
    with pytest.raises(AssertionError, match="-fno-fast-math"):
        compiled(tmp_path, "g++", "-E", "-Ofast", main='#include "net.hpp"\n')


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"namspace": "a"}, "no option 'namspace' .did you mean 'namespace'"),
        *(({"namespace": name}, "namespace must be") for name in ("a {} namespace b", "int", "a::", "", "a\n", 3)),
        ({"weights": "side"}, "choose from auto, header, file"),
        ({"sizes": {"steps": 3}}, "no open size 'steps'"),
        ({"sizes": {"events": 0}}, "at least 1"),
        ({"sizes": 3}, "sizes must be a dict"),
    ],
)
def test_bad_options_are_named(options, words, tmp_path):
    with pytest.raises(OptionError, match=words):
        network().to_cpp(tmp_path / "net.hpp", **options)
    assert not os.listdir(tmp_path)


def test_a_failed_write_leaves_both_files_as_they_were(tmp_path, monkeypatch):
    def full_disk(self):
        yield b"part"
        raise OSError("no space left")

    network().to_cpp(tmp_path / "net.hpp", weights="file")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(Weights, "checksum", lambda self: 0)
    monkeypatch.setattr(Weights, "chunks", full_disk)
    with pytest.raises(OSError, match="no space"):
        network(1).to_cpp(tmp_path / "net.hpp", weights="file")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_call_past_the_room_is_refused_unless_that_was_reserved(tmp_path):
    graph = Graph()
    x = graph.add("square", ops.Activation("square"), graph.input("x", (EVENTS, Size.named("steps"), 16)))
    graph.outputs = [graph.add("y", ops.Reduce("sum", (1, 2)), x)]
    td.Model(graph, "numpy").to_cpp(tmp_path / "net.hpp")
    main = f"""
        #include "net.hpp"
        #include "{DRIVER}"
        float x[1100000 * 16], y[1];
        void report(net::Session& session, std::size_t steps) {{
            driver::allocations = 0;
            try {{
                session.infer(x, 1, steps, y);
                std::printf("%g %ld,", y[0], driver::allocations);
            }} catch (const std::length_error&) {{
                std::printf("refused,");
            }}
        }}
        int main() {{
            x[0] = -2, x[1099999 * 16] = 3;
            net::Session plain, roomy;
            roomy.reserve(1100000);
            report(plain, 0), report(plain, 1100000), report(plain, 9000), report(roomy, 1100000);
        }}"""
    program = compiled(tmp_path, "clang++", main=main)
    assert output_of(program) == b"0 0,refused,4 0,13 0,"
