"""The layers of a weight file, with their matrices in our conventions."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from ...errors import Error, FormatError, UnsupportedError
from ...layers import Conv2D, Dense, MaxPool2D
from ...records import Array
from .document import child, choice, count, number, values
from .stack import MOST_LAYERS, Stack, batch_norm, limited
from .vocabulary import ACTIVATIONS, BATCH_NORM, gate_tags

_BY_CODE = {str(code): kind for code, kind in enumerate(ACTIVATIONS.values())}
_CUDNN_ACTIVATIONS = ("identity", "relu", "sigmoid", "tanh")


class LayerReader(Stack):
    """Collects layers and their weights."""

    def __init__(self, body: Element, differences: list[str], *, legacy: bool, on_gpu: bool) -> None:
        sizes = ("InputWidth",) if legacy else ("InputDepth", "InputHeight", "InputWidth")
        layout = tuple(count(body, name) for name in sizes)
        self.inputs = math.prod(layout)
        super().__init__((self.inputs,), layout)
        self.differences, self.on_gpu = differences, on_gpu
        self.weights: dict[str, Array] = {}
        self._all_values = 0
        self._read(body, count(body, "Depth" if legacy else "NetDepth", 1, MOST_LAYERS))

    @property
    def outputs(self) -> int:
        return self.shape[0]

    def keep_first_output(self) -> None:
        """A classifier reports the first unit of a last layer that is too wide."""
        if self.outputs > 1:
            weight = np.eye(self.outputs, 1)
            self._give(self.add(Dense(1), (1,)), weight=weight, bias=np.zeros(1))

    def _read(self, body: Element, depth: int) -> None:
        if len(body) != depth:
            raise FormatError(f"it declares {depth} layers and holds {len(body)}")
        readers = {
            "Layer": self._legacy,
            "DenseLayer": self._dense,
            "ConvLayer": self._conv,
            "MaxPoolLayer": self._pool,
            "ReshapeLayer": self._reshape,
            "BatchNormLayer": self._batch_norm,
        } | dict.fromkeys(("RNNLayer", "LSTMLayer", "GRULayer"), self._recurrent)
        for position, element in enumerate(body, 1):
            try:
                if element.tag not in readers:
                    raise UnsupportedError("this kind of layer is unknown")
                readers[element.tag](element)
            except Error as error:
                raise type(error)(f"layer {position} ({element.tag[:40]}): {error}") from None
        self.flatten()

    def _give(self, layer: str, **arrays: Array) -> None:
        self.weights |= {f"{layer}.{key}": np.ascontiguousarray(array, np.float32) for key, array in arrays.items()}

    def _dense(self, element: Element, units: int | None = None) -> None:
        units = units or count(element, "Width")
        if self.shape[:-1] == (1, 1):
            self.flatten()
        if len(self.shape) != 1:
            raise FormatError(f"it needs a flat event, and gets the shape {self.shape}")
        weight, bias = values(child(element, "Weights"), units, *self.shape), values(child(element, "Biases"), units)
        layer = Dense(units, choice(element, "ActivationFunction", _BY_CODE))
        self._give(self.add(layer, (units,)), weight=weight.T, bias=bias)

    def _legacy(self, element: Element) -> None:
        self._dense(element, count(child(element, "Weights"), "rows"))
        if choice(element, "ActivationFunction", _BY_CODE) != "identity":
            self.differences.append("it leaves out the activations of a MethodDNN network")

    def _conv(self, element: Element) -> None:
        filters, (kernel, stride) = count(element, "Depth"), _window(element)
        padding = count(element, "PaddingHeight", 0), count(element, "PaddingWidth", 0)
        activation = choice(element, "ActivationFunction", _BY_CODE)
        if self.on_gpu and activation not in _CUDNN_ACTIVATIONS:
            self.differences.append(f"with cuDNN, TMVA trains a convolution with RELU in place of {activation}")
            activation = "relu"
        weight = values(child(element, "Weights"), filters, self.image()[0], *kernel)
        name = self.add_sliding(Conv2D(filters, kernel, stride, padding, activation=activation))
        self._give(name, weight=weight.transpose(2, 3, 1, 0), bias=values(child(element, "Biases"), filters))

    def _pool(self, element: Element) -> None:
        self.add_sliding(MaxPool2D(*_window(element)))

    def _reshape(self, element: Element) -> None:
        if count(element, "Flattening", 0, 1):
            self.flatten()
        else:
            self.reshape(tuple(count(element, name) for name in ("Depth", "Height", "Width")))

    def _batch_norm(self, element: Element) -> None:
        shape = self.shape
        if len(shape) > 1 and not isinstance(self.layers[-1], Conv2D | MaxPool2D):
            raise UnsupportedError("it must follow a convolution, a pooling or a layer with a flat output")
        layer = batch_norm(number(element, "Momentum"), number(element, "Epsilon"))
        arrays = {name: values(child(element, tag), shape[0]) for name, tag in BATCH_NORM.items()}
        if (arrays["variance"] + layer.epsilon <= 0).any():
            raise FormatError("a variance is negative")
        if len(shape) == 1 or shape[0] == 1 or self.on_gpu:
            self._give(self.add(layer, shape), **arrays)
            if len(shape) > 1 and shape[0] > 1:
                self.differences.append("cuDNN normalises each channel of an image, and the Reader does not")
            return
        # On a CPU, TMVA lays an image out as [row, column, channel] and gives each parameter set a consecutive piece.
        self._all_values = limited(self._all_values + math.prod(shape))
        piece = np.repeat(np.arange(shape[0]), shape[1] * shape[2]).reshape(-1, shape[0]).T.ravel()
        self.flatten()
        self._give(self.add(layer, self.shape), **{name: array[piece] for name, array in arrays.items()})
        self.reshape(shape)

    def _recurrent(self, element: Element) -> None:
        cell = element.tag.removesuffix("Layer").lower()
        units, features, steps = (count(element, name) for name in ("StateSize", "InputSize", "TimeSteps"))
        remember, sequence = (count(element, name, 0, 1) for name in ("RememberState", "ReturnSequence"))
        reset_after = count(element, "ResetGateAfter", 0, 1) if cell == "gru" else 0
        name = self.add_recurrent(cell, units, features, steps, remember, sequence, reset_after)
        weight, recurrent, bias = (
            np.concatenate([values(child(element, tag), units, *columns).T for tag in tags], -1)[None]
            for tags, columns in zip(gate_tags(cell), ([features], [units], []), strict=True)
        )
        bias = np.pad(bias, ((0, 0), (0, units * reset_after)))
        self._give(name, input_weight_0=weight, recurrent_weight_0=recurrent, bias_0=bias)


def _window(element: Element) -> tuple[tuple[int, int], tuple[int, int]]:
    kernel = count(element, "FilterHeight"), count(element, "FilterWidth")
    return kernel, (count(element, "StrideRows"), count(element, "StrideCols"))
