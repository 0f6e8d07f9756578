"""Loads mutated ONNX files under a memory cap: `python -m tests.onnx_files.fuzz FIRST_SEED COUNT [FILE...]`.

Each must load, or give one of the library's own errors. What loads, and is small, is run on `cpu` too.
"""

import faulthandler
import math
import random
import resource
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx

import tmva_dnn as td
from tmva_dnn.errors import Error
from tmva_dnn.formats.onnx.nodes import OPERATORS
from tmva_dnn.graph.sizes import bind

_NUMBERS = (0, 1, -1, 2, 3, -2, 7, 255, 65535, 2**20, 2**31 - 1, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63))
_MOST_BYTES, _MOST_RUN = 2 << 30, 1 << 20


def own_models(folder):
    layers = {
        (2, 5, 5): [td.Conv2D(3, 3, 2, 1), td.BatchNorm(), td.MaxPool2D(2), td.Flatten(), td.Dense(2)],
        (3, 2): [td.LSTM(2, 2, "bidirectional", True), td.GRU(2, return_sequences=True), td.SequencePool("max")],
    }
    for shape, stack in layers.items():
        td.Network(stack, shape).to_onnx(folder / "own.onnx", lengths=True)
        yield onnx.load(folder / "own.onnx")


def mutated(model, rng):
    if rng.random() < 0.25:
        data = bytearray(model.SerializeToString())
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data)
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for _ in range(rng.randint(1, 2)):
        _change(model, rng)
    return model.SerializeToString()


def _change(model, rng):
    graph, number = model.graph, rng.choice(_NUMBERS)
    node = rng.choice(graph.node)
    tensors = [*graph.initializer, *(a.t for n in graph.node for a in n.attribute if a.HasField("t"))]
    integers = [t for t in tensors if t.data_type == onnx.TensorProto.INT64 and math.prod(t.dims) in range(1, 9)]
    sizes = [size for value in graph.input for size in value.type.tensor_type.shape.dim]
    choice = rng.randrange(9)
    if choice == 0:
        node.op_type = rng.choice(sorted(OPERATORS))
        del node.attribute[rng.randrange(2) :]
    elif choice == 1 and node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(["", *(x for n in graph.node for x in n.input)])
    elif choice == 2 and node.attribute:
        attribute = rng.choice(node.attribute)
        attribute.i, attribute.f = number, rng.choice([number, math.nan, math.inf])
        if attribute.ints:
            attribute.ints[rng.randrange(len(attribute.ints))] = number
    elif choice == 3 and tensors:
        tensor = rng.choice(tensors)
        tensor.dims[:] = rng.choice([tensor.dims[::-1], [*tensor.dims, number], [1, *tensor.dims], tensor.dims[1:]])
    elif choice == 4 and sizes:
        setattr(rng.choice(sizes), *rng.choice([("dim_value", number), ("dim_param", rng.choice("ab"))]))
    elif choice == 5 and graph.input:
        rng.choice(graph.input).type.tensor_type.elem_type = rng.choice([1, 2, 6, 7, 9, 11])
    elif choice == 6:
        model.opset_import[0].version = rng.randint(6, 30)
    elif choice == 7:
        rng.choice(graph.output).name = rng.choice([*node.output, *node.input])
    elif integers and len((tensor := rng.choice(integers)).raw_data) >= 8:
        values = np.frombuffer(tensor.raw_data, np.int64).copy()
        values[rng.randrange(len(values))] = number
        tensor.raw_data = values.tobytes()


def load_and_run(path):
    model = td.load(path, threads=1)
    graph = model.graph()
    sizes = {name: 3 for tensor in graph.types.values() for size in tensor.shape for name in getattr(size, "names", ())}
    shapes = {name: [bind(size, sizes) for size in tensor.shape] for name, tensor in graph.types.items()}
    if all(math.prod(filter(None, shape)) <= _MOST_RUN for shape in shapes.values()):
        model.run({name: np.ones(shapes[name], graph.types[name].dtype) for name in graph.inputs})


def main(first, count, *paths):
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    warnings.simplefilter("error")
    ran = failed = 0
    with tempfile.TemporaryDirectory() as folder:
        path, models = Path(folder) / "model.onnx", [*own_models(Path(folder)), *map(onnx.load, paths)]
        for seed in range(int(first), int(first) + int(count)):
            rng = random.Random(seed)
            path.write_bytes(mutated(rng.choice(models), rng))
            faulthandler.dump_traceback_later(20, exit=True)
            try:
                load_and_run(path)
                ran += 1
            except Error:
                pass
            except Exception:
                failed += 1
                print(f"seed {seed}", traceback.format_exc(-2))
    print(f"{ran} loaded, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
