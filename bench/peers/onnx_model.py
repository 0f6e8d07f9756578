"""A workload as the leanest ONNX model, written without our own export, so that this cannot slow a peer."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tmva_dnn as td


class _Chain:
    """Nodes that each read the value before them."""

    def __init__(self):
        self.value, self.nodes, self.arrays = "x", [], []

    def add(self, op, *arrays, output=0, **attributes):
        names = [f"array{len(self.arrays) + i}" for i in range(len(arrays))]
        self.arrays += map(numpy_helper.from_array, map(np.ascontiguousarray, arrays), names)
        result = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [self.value, *names], [""] * output + [result], result, **attributes))
        self.value = result


def _recurrent(chain, layer, w):
    lstm = isinstance(layer, td.LSTM)
    op, order, options = ("LSTM", (0, 3, 1, 2), {}) if lstm else ("GRU", (1, 0, 2), {"linear_before_reset": 1})
    columns = np.arange(len(order) * layer.units).reshape(len(order), -1)[list(order)].ravel()
    chain.add("Transpose", perm=(1, 0, 2))
    for i in range(layer.layers):
        last_only = i == layer.layers - 1 and not layer.return_sequences
        inner = w[f"bias_{i}"][0, len(columns) :]
        bias = np.concatenate([w[f"bias_{i}"][0, columns], np.pad(inner, (len(columns) - len(inner), 0))])[None]
        matrices = (w[f"{name}_weight_{i}"][:, :, columns].swapaxes(1, 2) for name in ("input", "recurrent"))
        chain.add(op, *matrices, bias, output=int(last_only), hidden_size=layer.units, **options)
        chain.add("Squeeze", np.array([0 if last_only else 1]))
    if layer.return_sequences:
        chain.add("Transpose", perm=(1, 0, 2))


def _add(chain, layer, w):
    match layer:
        case td.Dense():
            chain.add("Gemm", w["weight"], w["bias"])
        case td.Conv2D():
            weight = w["weight"].transpose(3, 2, 0, 1)
            chain.add("Conv", weight, w["bias"], kernel_shape=weight.shape[2:], pads=[layer.padding] * 4)
        case td.BatchNorm():
            chain.add("BatchNormalization", w["gamma"], w["beta"], w["mean"], w["variance"], epsilon=layer.epsilon)
        case td.MaxPool2D():
            chain.add("MaxPool", kernel_shape=[layer.kernel] * 2, strides=[layer.stride or layer.kernel] * 2)
        case td.Flatten():
            chain.add("Flatten")
        case td.LSTM() | td.GRU():
            _recurrent(chain, layer, w)
        case _:
            raise NotImplementedError(layer)
    if hasattr(layer, "activation") and layer.activation.kind != "identity":
        chain.add(layer.activation.kind.capitalize())


def model(workload, events):
    """From "x" to probabilities, for a fixed number of events."""
    chain = _Chain()
    for layer, weights in workload.parts():
        _add(chain, layer, weights)
    chain.add("Sigmoid")
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, (events, *workload.shape))
    y = helper.make_tensor_value_info(chain.value, TensorProto.FLOAT, (events, 1))
    graph = helper.make_graph(chain.nodes, workload.name, [x], [y], chain.arrays)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
