"""Dense, convolutional and recurrent networks for particle physics.

The imports below are the one list of public names. Type checkers follow them; at run time each is done on first use.
"""

import functools
import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from . import dask as dask
    from . import metrics as metrics
    from . import primitives as primitives
    from . import simulated as simulated
    from .backends.registry import architectures as architectures
    from .backends.registry import register_architecture as register_architecture
    from .data.dataset import Dataset as Dataset
    from .data.events import Events as Events
    from .data.scoring import write_scores as write_scores
    from .data.source import Source as Source
    from .data.variables import Collection as Collection
    from .errors import ArchitectureError as ArchitectureError
    from .errors import DataError as DataError
    from .errors import DivergenceError as DivergenceError
    from .errors import Error as Error
    from .errors import FormatError as FormatError
    from .errors import MissingExtraError as MissingExtraError
    from .errors import OptionError as OptionError
    from .errors import ShapeError as ShapeError
    from .errors import UnsupportedError as UnsupportedError
    from .layers import GRU as GRU
    from .layers import LSTM as LSTM
    from .layers import RNN as RNN
    from .layers import Activation as Activation
    from .layers import AveragePool1D as AveragePool1D
    from .layers import AveragePool2D as AveragePool2D
    from .layers import BatchNorm as BatchNorm
    from .layers import Conv1D as Conv1D
    from .layers import Conv2D as Conv2D
    from .layers import Dense as Dense
    from .layers import Dropout as Dropout
    from .layers import Flatten as Flatten
    from .layers import GlobalPool as GlobalPool
    from .layers import Join as Join
    from .layers import MaxPool1D as MaxPool1D
    from .layers import MaxPool2D as MaxPool2D
    from .layers import Reshape as Reshape
    from .layers import SequencePool as SequencePool
    from .loading import load as load
    from .model import Model as Model
    from .network import Network as Network
    from .report.report import Report as Report
    from .training.history import Epoch as Epoch
    from .training.history import History as History
    from .training.optimizers import SGD as SGD
    from .training.optimizers import Adadelta as Adadelta
    from .training.optimizers import Adagrad as Adagrad
    from .training.optimizers import Adam as Adam
    from .training.optimizers import RMSProp as RMSProp
    from .training.schedules import CosineDecay as CosineDecay
    from .training.schedules import ExponentialDecay as ExponentialDecay
    from .training.schedules import StepDecay as StepDecay
    from .transforms import PCA as PCA
    from .transforms import Decorrelate as Decorrelate
    from .transforms import Gaussianize as Gaussianize
    from .transforms import Normalize as Normalize
    from .transforms import Scale as Scale
    from .transforms import Standardize as Standardize
    from .transforms import Uniformize as Uniformize
else:

    @functools.cache
    def _homes():
        """For each public name the module that defines it, or None if it is a module itself."""
        import ast

        block = next(node for node in ast.parse(__spec__.loader.get_source(__name__)).body if isinstance(node, ast.If))
        return {alias.name: statement.module for statement in block.body for alias in statement.names}

    def __getattr__(name):
        if name == "__all__":
            return sorted(name for name, home in _homes().items() if home)
        if name not in _homes():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f".{_homes()[name] or name}", __name__)
        globals()[name] = getattr(module, name) if _homes()[name] else module
        return globals()[name]

    def __dir__():
        return sorted(_homes())
