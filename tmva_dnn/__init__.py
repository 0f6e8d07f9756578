"""Dense, convolutional and recurrent networks for particle physics. Names are imported on first use."""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "backends.registry": "architectures register_architecture",
    "errors": "Error ArchitectureError DataError DivergenceError FormatError OptionError ShapeError UnsupportedError",
    "layers": "Activation AveragePool1D AveragePool2D BatchNorm Conv1D Conv2D Dense Dropout Flatten GlobalPool "
    "GRU Join LSTM MaxPool1D MaxPool2D Reshape RNN SequencePool",
    "loading": "load",
    "model": "Model",
    "network": "Network",
    "training.history": "Epoch History",
    "training.optimizers": "Adadelta Adagrad Adam RMSProp SGD",
    "training.schedules": "CosineDecay ExponentialDecay StepDecay",
    "transforms": "Decorrelate Gaussianize Normalize PCA Scale Standardize Uniformize",
}
_MODULES = ("primitives",)
_NAMES = {name: home for home, names in _HOMES.items() for name in names.split()}

__all__ = sorted(_NAMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    if name not in _NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f".{_NAMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
