"""Imported models as compiled C++, against ONNX's reference, onnxruntime and PyTorch."""

import os

import numpy as np
import pytest

import tmva_dnn as td
from tmva_dnn.errors import UnsupportedError

from .building import Batch, compiled, output_of, vector_flags

pytest.importorskip("onnx")

from ..onnx_files import public
from ..onnx_files.making import assert_same, draw, from_text, loaded, onnxruntime_outputs
from ..onnx_files.test_shapes import Chain

EXHAUSTIVE = bool(os.environ.get("TMVA_DNN_EXHAUSTIVE"))


def check(batch, *flags):
    """Each call's `like` holds the expected values."""
    for key, result in batch.run("clang++", *flags).items():
        try:
            assert_same(dict(enumerate(result.clean())), batch.calls[key].like)
        except AssertionError as error:
            error.add_note(str(key))
            raise


def test_public_files(shared, tmp_path):
    batch, cases = Batch(tmp_path), {name: public.case(name) for name in public.NAMES}
    for name, case in cases.items():
        model = td.load(case.path, "numpy")
        batch.call_model(name, batch.export(model.to_cpp), model, case.inputs, case.outputs.values())
    results = batch.run("clang++", *vector_flags("avx2"))
    assert len(results) == 114
    for name, case in cases.items():
        case.check(dict(zip(case.outputs, results[name].clean(), strict=True)))


def test_pytorch_exports_take_any_events_and_steps(tmp_path):
    torch = pytest.importorskip("torch")
    from ..onnx_files import torch_models

    batch = Batch(tmp_path)
    for name in ("Cnn", "SequenceCnn", "FinalStates", "Packed", "LastRealStep", "DeepSets", "Transformer"):
        torch.manual_seed(0)
        module, dynamo = getattr(torch_models, name)(), name == "Transformer" and EXHAUSTIVE
        torch_models.export(module, tmp_path / "model.onnx", dynamo=dynamo)
        model = td.load(tmp_path / "model.onnx", "numpy")
        namespace = batch.export(model.to_cpp)
        for events, steps in ((1, 1), (53, 9), (2, 60)):
            inputs = module.inputs(events, 5 if name == "Transformer" and not dynamo else steps)
            batch.call_model((name, events), namespace, model, inputs, [module(**inputs).detach().numpy()])
    check(batch, *vector_flags("avx512"))


def test_random_chains_of_moves_with_open_sizes(tmp_path):
    batch = Batch(tmp_path)
    for seed in range(150 if EXHAUSTIVE else 25):
        chain = Chain(seed, (7, 11, 6))
        result = f"float[{', '.join('?' * len(chain.shape))}] {chain.name}"
        proto = from_text(f"(float[batch, steps, 6] x) => ({result}) {{{' '.join(chain.lines)}}}", **chain.constants)
        namespace = batch.export(loaded(proto, tmp_path).to_cpp)
        for sizes in ((1, 1), (3, 2)):
            x = draw(*sizes, 6)
            batch.call((seed, sizes), namespace, [x], sizes, onnxruntime_outputs(proto, {"x": x}))
    check(batch)


@pytest.mark.skipif(not EXHAUSTIVE, reason="set TMVA_DNN_EXHAUSTIVE=1")
def test_node_cases(tmp_path):
    """ONNX's own cases, but for those whose shapes depend on an input's values."""
    from ..onnx_files import test_node_cases as nodes

    batch, cases = Batch(tmp_path), {}
    for case in (case for group in nodes.cases().values() for case in group):
        if not nodes.matches(nodes.REFUSED | nodes.EXCLUDED, case):
            model, (inputs, outputs) = loaded(case.model, tmp_path), case.data_sets[0]
            if not any(isinstance(node.op, td.graph.ops.Deferred) for node in model.graph().nodes):
                cases[case.name], namespace = case, batch.export(model.to_cpp)
                batch.call_model(case.name, namespace, model, nodes.named(case, inputs), nodes.arrays(outputs))
    assert len(cases) > 500
    for name, result in batch.run("clang++", *vector_flags("avx2")).items():
        assert not result.trouble, name
        for output, expected in zip(result.outputs, batch.calls[name].like, strict=True):
            np.testing.assert_allclose(output, expected, cases[name].rtol, max(cases[name].atol, 1e-6), err_msg=name)


def test_bad_calls_throw_and_touch_no_foreign_memory(tmp_path):
    batch, x = Batch(tmp_path), draw(2, 3)

    def exported(text, **constants):
        return batch.export(loaded(from_text(text, **constants), tmp_path).to_cpp)

    pick = exported("(float[n, 3] x, int64[1] i) => (float[n, 1] y) {y = Gather<axis=1>(x, i)}")
    for index in (3, -4, 2**62, -3):
        batch.call(index, pick, [x, np.array([index])], [2], [x[:, :1]])
    conv = exported("(float[n, 1, t] x) => (float[n, 1, ?] y) {y = Conv(x, w)}", w=draw(1, 1, 5))
    for steps in (3, -1):
        batch.call(f"{steps} steps", conv, [x], [2, steps], [x[:0]])
    fixed = exported("(float[2, 3] x) => (float[2, 3] y) {y = Softmax<axis=0>(x)}")
    batch.call("odd", fixed, [x], [1], [x])
    batch.call("two batches", fixed, [np.tile(x, (2, 1))], [4], [np.tile(x, (2, 1))])
    wild = np.array([-(2**63), 5, 2**63 - 1])
    divide = exported("(int64[n] a, int64[n] b) => (int64[n] y) {q = Div(a, b) y = Add(q, a)}")
    batch.call("integers", divide, [wild, np.array([-1, 0, 1])], [3], [wild])
    count = exported("(int64 a, int64 b, int64 c) => (int64[?] y) {y = Range(a, b, c)}")
    batch.call("count", count, [np.array(n) for n in (0, 9, 1)], [1, 3], [wild])
    results = batch.run("g++", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")

    for index in (3, -4, 2**62):
        assert f"must be whole numbers from -3 to 2, but one is {index}" in results[index].trouble
    np.testing.assert_array_equal(results[-3].clean()[0], x[:, :1])
    assert "too small for this model" in results["3 steps"].trouble
    assert "negative" in results["-1 steps"].trouble
    assert "batches of 2" in results["odd"].trouble
    np.testing.assert_allclose(results["two batches"].clean()[0], np.tile(np.exp(x) / np.exp(x).sum(0), (2, 1)), 1e-5)
    assert results["integers"].clean()[0].tolist() == [0, 5, -2]
    assert "must be what measure_n_count" in results["count"].trouble


def test_a_model_that_waits_for_its_shapes_needs_sizes(tmp_path):
    proto = from_text("(float[n, 1, t] x) => (float[n, 1, ?] y) {y = MaxPool<kernel_shape=[2], strides=[2]>(x)}")
    batch, model, x = Batch(tmp_path), loaded(proto, tmp_path), draw(3, 1, 7)
    with pytest.raises(UnsupportedError, match=r"fix some of the open sizes \['events', 't'\] with sizes="):
        batch.export(model.to_cpp)
    batch.call("fixed", batch.export(model.to_cpp, sizes={"t": 7}), [x], [3], onnxruntime_outputs(proto, {"x": x}))
    check(batch)
    proto = from_text("(float[6] x, int64[2] shape) => (float[?, ?] y) {y = Reshape(x, shape)}")
    with pytest.raises(UnsupportedError, match=r"in advance, but .* the values of shape"):
        batch.export(loaded(proto, tmp_path).to_cpp)


def test_random_numbers_and_measured_sizes(tmp_path):
    body = """a = RandomNormal<shape=[4000], mean=1.0, scale=3.0, seed=5.0>()
              b = RandomUniform<shape=[4000], low=2.0, high=4.0>()"""
    loaded(from_text(f"() => (float[4000] a, float[4000] b) {{{body}}}"), tmp_path).to_cpp(tmp_path / "noise.hpp")
    text = "(float a, float b, float c) => (float[?] y) {y = Range(a, b, c)}"
    loaded(from_text(text), tmp_path).to_cpp(tmp_path / "ramp.hpp")
    main = r"""
        #include "noise.hpp"
        #include "ramp.hpp"
        float y[3][2][4000];
        int main() {
            noise::Session first, second = first;
            first.infer(4000, y[0][0], y[0][1]), first.infer(4000, y[1][0], y[1][1]);
            second.infer(4000, y[2][0], y[2][1]);
            std::fwrite(y, sizeof y, 1, stdout);
            const float start = 1, limit = 8, step = 2;
            return ramp::Session().measure_n_count(&start, &limit, &step) != 4;
        }"""
    first, again, copy = np.frombuffer(output_of(compiled(tmp_path, "clang++", main=main)), "f").reshape(3, 2, -1)
    assert (first.mean(1), first.std(1)) == (pytest.approx([1, 3], abs=0.15), pytest.approx([3, 3**-0.5], rel=0.05))
    assert first[1].min() >= 2 and first[1].max() <= 4
    assert (first != again).mean() > 0.99
    assert (first[0] == copy[0]).all() and (first[1] != copy[1]).mean() > 0.99
