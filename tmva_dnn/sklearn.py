"""A classifier and a regressor for scikit-learn's pipelines, cross-validation and searches."""

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .errors import DataError, OptionError, one_of, require
from .labels import Labels, Variable
from .layers import Dense, Layer
from .network import Network
from .records import Array
from .training.optimizers import Adam
from .transforms import Standardize

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["NetworkClassifier", "NetworkRegressor"]

_FLOATS = [np.float64, np.float32]
_LEAST_TO_VALIDATE = 1000


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """docs/scikit-learn.md describes the parameters."""

    def __init__(
        self,
        hidden: Any = (64, 64),
        activation: Any = "relu",
        *,
        transforms: Any = "auto",
        epochs: int = 100,
        batch_size: int = 128,
        learning_rate: float | None = None,
        optimizer: Any = None,
        validation: Any = "auto",
        patience: int | None = 10,
        architecture: str = "auto",
        threads: int | None = None,
        progress: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.transforms = transforms
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.optimizer = optimizer
        self.validation = validation
        self.patience = patience
        self.architecture = architecture
        self.threads = threads
        self.progress = progress
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def _train(self, x: Array, y: Array, sample_weight: Any, task: str, outputs: int, classes: Any = ()) -> Self:
        weights = _weights(sample_weight, x)
        hidden = self.hidden if np.iterable(self.hidden) else [self.hidden]
        layers = [layer if isinstance(layer, Layer) else Dense(layer, self.activation) for layer in hidden]
        seed = self.random_state
        network = Network(
            [*layers, Dense(outputs)],
            x.shape[1:],
            task,
            [Standardize()] if _is_auto("transforms", self.transforms) else self.transforms,
            self.architecture,
            x.dtype,
            self.threads,
            int(seed if isinstance(seed, numbers.Integral) else check_random_state(seed).randint(1 << 31)),
            target_transforms=[Standardize()] if task == "regression" else None,
        )
        names = getattr(self, "feature_names_in_", ())
        network.labels = Labels(tuple(Variable(name, name) for name in names), classes=tuple(map(str, classes)))
        optimizer = Adam() if self.optimizer is None else self.optimizer
        if self.learning_rate is not None:
            if not dataclasses.is_dataclass(optimizer):
                raise OptionError(f"optimizer must be an object such as Adam(), not {optimizer!r}")
            optimizer = dataclasses.replace(optimizer, learning_rate=self.learning_rate)  # type: ignore[type-var]
        validation = self.validation
        if _is_auto("validation", validation):
            validation = 0.2 if len(x) >= _LEAST_TO_VALIDATE else None
        settings = self.epochs, self.batch_size, optimizer, validation, self.patience, self.progress
        self.history_ = network.fit(x, y, weights, None, *settings)
        self.network_ = network
        return self

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        outputs: Array = self.network_.predict(validate_data(self, x, reset=False, dtype=_FLOATS))
        return outputs


class NetworkClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A classifier of two or more classes. The trained Network is `network_`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=_FLOATS)
        check_classification_targets(y)
        self.classes_, places = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError("y holds one class only")
        task, outputs = ("binary", 1) if len(self.classes_) == 2 else ("multiclass", len(self.classes_))
        return self._train(X, places, sample_weight, task, outputs, self.classes_)

    def predict_proba(self, X: Any) -> Array:
        scores = self._outputs(X)
        return np.hstack([1 - scores, scores]) if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Any:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class NetworkRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regressor of one or more targets, which are standardised for training. The trained Network is `network_`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=_FLOATS, multi_output=True, y_numeric=True)
        self._target_shape = y.shape[1:]
        y = y.reshape(len(y), -1)
        return self._train(X, y, sample_weight, "regression", y.shape[1])

    def predict(self, X: Any) -> Array:
        return self._outputs(X).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _is_auto(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(one_of(name, value, ["auto"]))


def _weights(given: Any, x: Array) -> Array | None:
    if given is None:
        return None
    weights: Array = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    check_consistent_length(weights, x)
    if not weights.any():
        raise DataError("sample_weight is zero for all events")
    return weights
