"""A workload as the leanest ONNX model, written without our own export, so that this cannot slow a peer."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tmva_dnn as td

_CELLS = {
    td.LSTM: ("LSTM", (0, 3, 1, 2), {}),
    td.GRU: ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    td.RNN: ("RNN", (0,), {}),
}


class _Chain:
    """Nodes that each read the value before them."""

    def __init__(self, workload):
        self.workload, self.value, self.nodes, self.arrays = workload, "x", [], []

    def add(self, op, *operands, output=0, **attributes):
        """An operand is an array or the name of a value."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [self.value, *names], [""] * output + [result], result, **attributes))
        self.value = result

    def _constant(self, values):
        self.arrays.append(numpy_helper.from_array(np.ascontiguousarray(values), f"array{len(self.arrays)}"))
        return self.arrays[-1].name


def _recurrent(chain, layer, w):
    op, order, options = _CELLS[type(layer)]
    columns = np.arange(len(order) * layer.units).reshape(len(order), -1)[list(order)].ravel()
    lengths = ["lengths"] * chain.workload.ragged
    chain.add("Transpose", perm=(1, 0, 2))
    for i in range(layer.layers):
        last_only = i == layer.layers - 1 and not layer.return_sequences
        inner = w[f"bias_{i}"][:, len(columns) :]
        bias = np.hstack([w[f"bias_{i}"][:, columns], np.pad(inner, ((0, 0), (len(columns) - inner.shape[1], 0)))])
        matrices = (w[f"{name}_weight_{i}"][:, :, columns].swapaxes(1, 2) for name in ("input", "recurrent"))
        sizes = {"hidden_size": layer.units, "direction": layer.direction}
        chain.add(op, *matrices, bias, *lengths, output=int(last_only), **sizes, **options)
        if layer.direction == "bidirectional":
            chain.add("Transpose", perm=(1, 0, 2) if last_only else (0, 2, 1, 3))
            chain.add("Reshape", np.array([0, -1] if last_only else [0, 0, -1]))
        else:
            chain.add("Squeeze", np.array([0 if last_only else 1]))
    if layer.return_sequences:
        chain.add("Transpose", perm=(1, 0, 2))


def _sum_over_steps(chain):
    if chain.workload.ragged:
        steps, chain.value = chain.value, "lengths"
        chain.add("Unsqueeze", np.array([1, 2]))
        chain.add("Greater", np.arange(chain.workload.shape[0], dtype=np.int32)[:, None])
        chain.add("Where", steps, np.zeros(1, chain.workload.dtype))
    chain.add("ReduceSum", np.array([1]), keepdims=0)


def _add(chain, layer, w, on_steps):
    match layer:
        case td.Dense() if on_steps:
            chain.add("MatMul", w["weight"])
            chain.add("Add", w["bias"])
        case td.Dense():
            chain.add("Gemm", w["weight"], w["bias"])
        case td.Conv1D() | td.Conv2D():
            weight = np.moveaxis(w["weight"], (-1, -2), (0, 1))
            window = {"pads": [layer.padding] * 2 * layer.axes, "strides": [layer.stride] * layer.axes}
            chain.add("Conv", weight, w["bias"], kernel_shape=weight.shape[2:], group=layer.groups, **window)
        case td.BatchNorm():
            chain.add("BatchNormalization", w["gamma"], w["beta"], w["mean"], w["variance"], epsilon=layer.epsilon)
        case td.MaxPool1D() | td.MaxPool2D() | td.AveragePool2D():
            kernel, strides = ([size] * layer.axes for size in (layer.kernel, layer.stride or layer.kernel))
            chain.add(type(layer).__name__[:-2], kernel_shape=kernel, strides=strides)
        case td.GlobalPool("average"):
            chain.add("GlobalAveragePool")
            chain.add("Flatten")
        case td.SequencePool("sum"):
            _sum_over_steps(chain)
        case td.Flatten():
            chain.add("Flatten")
        case td.RNN() | td.LSTM() | td.GRU():
            return _recurrent(chain, layer, w)
        case td.Dropout():
            pass
        case _:
            raise NotImplementedError(layer)
    if hasattr(layer, "activation") and layer.activation.kind != "identity":
        chain.add(layer.activation.kind.capitalize())


def model(workload, events):
    """From "x", and "lengths" if it is ragged, to predictions, for a fixed number of events."""
    chain, element = _Chain(workload), helper.np_dtype_to_tensor_dtype(np.dtype(workload.dtype))
    pooling = max((i for i, layer in enumerate(workload.layers) if isinstance(layer, td.SequencePool)), default=0)
    for i, (layer, weights) in enumerate(workload.parts()):
        _add(chain, layer, weights, on_steps=i < pooling)
    if workload.task != "regression":
        chain.add("Sigmoid" if workload.task == "binary" else "Softmax")
    inputs = [helper.make_tensor_value_info("x", element, (events, *workload.shape))]
    inputs += [helper.make_tensor_value_info("lengths", TensorProto.INT32, (events,))] * workload.ragged
    y = helper.make_tensor_value_info(chain.value, element, (events, workload.outputs))
    graph = helper.make_graph(chain.nodes, workload.name, inputs, [y], chain.arrays)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
