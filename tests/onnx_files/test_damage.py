"""Damaged and hostile files get one clear error, and nothing outside a model's folder is read."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper

import tmva_dnn as td
from tmva_dnn.errors import FormatError, ShapeError
from tmva_dnn.formats.onnx import limits

from ..processes import python
from . import public
from .making import draw, from_text, loaded

WEIGHT = draw(3, 2)


def product():
    return from_text("(float[n, 3] x) => (float[n, 2] y) {y = MatMul(x, w)}", w=WEIGHT)


def external(location, dims=WEIGHT.shape, **entries):
    model = product()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.dims[:], tensor.data_location = dims, onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def test_every_truncation(tmp_path):
    data, path = product().SerializeToString(), tmp_path / "model.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(FormatError, match=r"cannot load .*model\.onnx"):
            td.load(path)


def test_files_of_another_kind(tmp_path):
    td.Network([td.Dense(1)], (2,)).save(tmp_path / "model.onnx")
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    for data in ((tmp_path / "model.onnx").read_bytes(), pointer, b"<?xml?>", product().graph.SerializeToString()):
        (tmp_path / "model.onnx").write_bytes(data)
        with pytest.raises(FormatError, match="no ONNX"):
            td.load(tmp_path / "model.onnx")


@pytest.fixture
def folder(tmp_path):
    """A model's folder, with valid weights both inside and outside it."""
    inner = tmp_path / "model"
    (inner / "below").mkdir(parents=True)
    for path in (tmp_path / "outside", inner / "below" / "inside", tmp_path / "model2"):
        path.write_bytes(WEIGHT.tobytes())
    (inner / "padded").write_bytes(bytes(5) + WEIGHT.tobytes() + bytes(3))
    (inner / "link").symlink_to(tmp_path / "outside")
    (inner / "up").symlink_to(tmp_path)
    os.mkfifo(inner / "pipe")
    return inner


@pytest.mark.parametrize("entries", [{"location": "below/inside"}, {"location": "padded", "offset": 5, "length": 24}])
def test_external_data(entries, folder):
    np.testing.assert_array_equal(loaded(external(**entries), folder).predict(np.eye(3)), WEIGHT)


@pytest.mark.parametrize(
    "location", ["../outside", "below/../../outside", "../model2", "link", "up/outside", "{}/outside"]
)
def test_external_data_outside_the_folder(location, folder):
    with pytest.raises(FormatError, match="outside the model's folder"):
        loaded(external(location.format(folder.parent)), folder)


@pytest.mark.parametrize(
    ("entries", "text"),
    [
        *(({"location": name}, "is missing") for name in ("absent", "below", "pipe", "")),
        *(({"location": "padded", "offset": offset}, "does not hold") for offset in (-1, 9, 2**70)),
        ({"location": "padded", "length": 20}, "does not hold"),
        ({"location": "padded", "dims": (3, 2**28)}, "does not hold"),
        ({"location": "padded", "offset": "five"}, "wrongly described"),
        ({"location": "pad\0ded"}, "wrongly described"),
    ],
)
def test_bad_external_data(entries, text, folder):
    with pytest.raises(FormatError, match=text):
        loaded(external(**entries), folder)


def nested(depth):
    def branch(node):
        return helper.make_graph([node], "branch", [], [helper.make_empty_tensor_value_info("y")])

    node = leaf = helper.make_node("Neg", ["x"], ["y"])
    for _ in range(depth):
        node = helper.make_node("If", ["c"], ["y"], then_branch=branch(node), else_branch=branch(leaf))
    model = from_text("(float[2] x, bool c) => (float[2] y) {y = Neg(x)}")
    model.graph.node[0].CopyFrom(node)
    return model


def test_nesting_up_to_the_limit(tmp_path):
    assert loaded(nested(limits.NESTING), tmp_path).run({"x": [1, 2], "c": True})["y"].tolist() == [-1, -2]


def bombs():
    """Small files that ask for much."""

    def model(nodes, shape="1", **constants):
        return from_text(f"(float[{shape}] x) => (float[?] y) {{{nodes}}}", **constants)

    declared, doubling = product(), " ".join(f"c{i + 1} = Concat<axis=0>(c{i}, c{i})" for i in range(28))
    declared.graph.initializer[0].dims[:] = [2**20, 2**20]
    many = model("y = Neg(x)")
    many.graph.node.extend([many.graph.node[0]] * limits.NODES)
    yield from (declared, many, nested(limits.NESTING + 1))
    yield model("y = Neg(x)", shape=", ".join("1" * 25))
    yield model("y = ConstantOfShape(s)", s=[2**40])
    yield model("y = Tile(x, s)", s=[2**40])
    yield model("y = Range(a, b, a)", a=1, b=2**40)
    yield model('y = Pad<mode="edge">(x, s)', s=[0, 2**29])
    yield model(f"{doubling} y = Add(x, c28)", c0=draw(1))
    yield model("y = MaxPool<kernel_shape=[1000000], pads=[999999, 999999]>(x)", shape="1, 1, 1")


def test_limits_hold_under_a_memory_cap(tmp_path):
    paths = []
    for number, model in enumerate(bombs()):
        paths.append(tmp_path / f"{number}.onnx")
        paths[-1].write_bytes(model.SerializeToString())
    program = """
        import resource, sys
        import tmva_dnn as td
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        for path in sys.argv[1:]:
            try:
                td.load(path)
            except td.errors.FormatError as error:
                print(error)
    """
    lines = python("-c", program, *paths, OPENBLAS_NUM_THREADS="1").stdout.splitlines()
    assert ["limit" in line for line in lines] == [True] * len(paths)


def test_mutated_files():
    paths = [public.FOLDER / f"{name}.onnx" for name in public.NAMES if not name.startswith("Linear_")]
    output = python("-m", "tests.onnx_files.fuzz", 0, 800, *paths, OPENBLAS_NUM_THREADS="1").stdout
    assert int(output.split()[0]) > 100


def test_a_required_input_that_is_left_out(tmp_path):
    text = "(float[n, 2] x) => (float[n, 2] y) {y = BatchNormalization(x, v, v, v, v)}"
    graph = loaded(from_text(text, v=np.ones(2, np.float32)), tmp_path).graph()
    with pytest.raises(ShapeError, match="gamma is missing"):
        graph.add("norm", graph.nodes[0].op, "x", None, "v", "v", "v")
