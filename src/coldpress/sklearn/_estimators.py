"""The three estimators."""

from __future__ import annotations

import copy
import itertools
import math
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import nn
from .._core.random import Generator
from .._core.tensor import Tensor
from .._ops.creation import tensor
from .._tasks.features.extracting import FeatureExtractor
from .._tasks.networks import offered_arguments
from ._fitting import Array, Epochs, Optimizer, dense, drawing_from, outputs_of

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "gelu": nn.GELU, "identity": nn.Identity}
_COUNT, _NOT_NEGATIVE = (
    Interval(numbers.Integral, 1, None, closed="left"),
    Interval(numbers.Real, 0, None, closed="left"),
)


def _scaling(values: Array, axis: int | None) -> tuple[Array, Array]:
    centre, scale = values.mean(axis, np.float64), values.std(axis, np.float64)
    return centre, np.where(scale > 1e-12 * np.abs(centre), scale, 1.0)


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.mse_loss(outputs.reshape(targets.shape), targets)


class _Network(BaseEstimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "module": [callable, None],
        "module_params": [dict, None],
        "hidden_layer_sizes": ["array-like", _COUNT],
        "activation": [StrOptions(set(_ACTIVATIONS))],
        "standardize": ["boolean", StrOptions({"auto"})],
        "alpha": [_NOT_NEGATIVE],
        "batch_size": [_COUNT, StrOptions({"auto"})],
        "learning_rate_init": [Interval(numbers.Real, 0, None, closed="neither")],
        "max_iter": [_COUNT],
        "tol": [_NOT_NEGATIVE],
        "n_iter_no_change": [_COUNT, None],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(numbers.Real, 0, 1, closed="neither")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        module: Any = None,
        *,
        module_params: dict[str, Any] | None = None,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        standardize: bool | str = "auto",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float = 1e-3,
        max_iter: int = 200,
        tol: float = 1e-4,
        n_iter_no_change: int | None = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def _keep(self, arguments: dict[str, Any]) -> None:
        self.__dict__.update({name: arguments[name] for name in self._get_param_names()})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def _validated(self, X: Any, y: Any = "no_validation", *, reset: bool, **options: Any) -> Any:
        if reset:
            self._validate_params()
            self.__dict__.pop("module_", None)
        X = X.detach().numpy() if isinstance(X, Tensor) else X
        return validate_data(self, X, y, reset=reset, accept_sparse="csr", allow_nd=True, **options)

    def _default_module(self, inputs: int, outputs: int) -> nn.Module:
        sizes = [inputs, *np.atleast_1d(self.hidden_layer_sizes).tolist(), outputs]
        if not all(isinstance(size, int) and size > 0 for size in sizes):
            raise ValueError(f"hidden_layer_sizes must be positive integers, not {self.hidden_layer_sizes!r}")
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise(sizes):
            layers += [linear := nn.Linear(before, after), _ACTIVATIONS[self.activation]()]
            nn.init.xavier_uniform_(linear.weight)
        return nn.Sequential(*[nn.Flatten()] * (len(self._shape) > 1), *layers[:-1])

    def _built(self, outputs: int | None) -> nn.Module:
        inputs = math.prod(self._shape)
        if self.module is None or isinstance(self.module, nn.Module):
            if self.module_params:
                raise ValueError("module_params needs `module` to be a class or a function that makes a module")
            return (
                self._default_module(inputs, outputs or inputs) if self.module is None else copy.deepcopy(self.module)
            )
        if hasattr(self.module, "state_dict") and not isinstance(self.module, type):
            raise TypeError(
                f"module is a {type(self.module).__name__} of another framework; build it with coldpress.nn"
            )
        offers = {"in_features": inputs, "in_channels": self._shape[0], "outputs": outputs or inputs}
        module = self.module(**offered_arguments(self.module, offers) | (self.module_params or {}))
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must be or make a coldpress.nn.Module, but it made a {type(module).__name__}")
        return module

    def _start(self, X: Any, outputs: int | None) -> nn.Module:
        """A new module, and the preparation of its inputs."""
        source = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        seed = int(source.randint(1 << 31))
        self._chance, self._generator = np.random.default_rng(seed), Generator().manual_seed(seed)
        self._shape, self.n_iter_ = X.shape[1:], 0
        self.loss_curve_: list[float] = []
        self._optimizer: Optimizer | None = None
        with drawing_from(self._generator):
            module = self._built(outputs).float()
        self._takes_tokens = X.dtype.kind in "iu" and any(isinstance(each, nn.Embedding) for each in module.modules())
        self._scales = not isinstance(self.module, nn.Module) if self.standardize == "auto" else bool(self.standardize)
        scales_inputs = self._scales and isinstance(X, np.ndarray) and not self._takes_tokens
        self._input_scaling = _scaling(X, 0 if X.ndim == 2 else None) if scales_inputs else None
        return module

    def _prepared(self, X: Any) -> Any:
        if self._takes_tokens:
            return X.astype(np.int64)
        if self._input_scaling is None:
            return X.astype(np.float32, copy=False)
        centre, scale = self._input_scaling
        prepared = np.empty(X.shape, np.float32)
        for start in range(0, X.shape[0], 1024):
            prepared[start : start + 1024] = (dense(X[start : start + 1024]) - centre) / scale
        return prepared

    def _check_outputs(self, module: nn.Module, X: Any, wanted: tuple[int, ...]) -> None:
        found = outputs_of(module.eval(), X[:2], self._prepared).shape[1:]
        if math.prod(found) != math.prod(wanted) or (len(wanted) == 1 and len(found) > 1):
            raise ValueError(f"the module gives shape {found} for each row, but the data needs {wanted}")

    def _train(self, module: nn.Module, X: Any, targets: Array | None, loss: Callable[..., Tensor], once: bool) -> None:
        held = None
        if self.early_stopping:
            if once:
                raise ValueError("partial_fit cannot stop early; set early_stopping=False")
            held, kept = np.split(
                self._chance.permutation(X.shape[0]), [math.ceil(self.validation_fraction * X.shape[0])]
            )
            if not len(kept):
                raise ValueError(f"early_stopping leaves no rows to train on, with n_samples={X.shape[0]}")
            held_inputs, X = X[held], X[kept]
            held_targets = tensor(dense(self._prepared(held_inputs)) if targets is None else targets[held])
            targets = None if targets is None else targets[kept]
        count = X.shape[0]
        size = min(max(count // 8, 16), 200) if self.batch_size == "auto" else int(self.batch_size)
        if self._optimizer is None:
            self._optimizer = Optimizer(module, float(self.learning_rate_init), self.alpha / min(size, count))
        epochs = Epochs(module, self._optimizer, loss, self._prepared(X), targets, min(size, count))
        best, best_weights, waited = math.inf, None, 0
        for _ in range(1 if once else self.max_iter):
            with drawing_from(self._generator):
                module.train()
                watched = epochs.run(self._chance.permutation(count))
            if not math.isfinite(watched):
                raise ValueError(f"the loss became {watched}; lower learning_rate_init, or set standardize=True")
            self.loss_curve_.append(watched)
            if held is not None:
                watched = loss(tensor(outputs_of(module.eval(), held_inputs, self._prepared)), held_targets).item()
                if watched < best:
                    best_weights = copy.deepcopy(module.state_dict())
            waited, best = 0 if watched < best - self.tol else waited + 1, min(best, watched)
            if self.n_iter_no_change is not None and waited > self.n_iter_no_change:
                break
        if best_weights is not None:
            module.load_state_dict(best_weights)
        self.module_, self.n_iter_, self.loss_ = module.eval(), len(self.loss_curve_), self.loss_curve_[-1]

    def _outputs(self, X: Any, function: Callable[[Tensor], Tensor] | None = None) -> Array:
        check_is_fitted(self)
        X = self._validated(X, reset=False)
        if X.shape[1:] != self._shape and len(self._shape) + X.ndim > 3 and (self.module is None or X.ndim == 2):
            raise ValueError(f"X has rows of shape {X.shape[1:]}, but those in fit had shape {self._shape}")
        return outputs_of(self.module_ if function is None else function, X, self._prepared)

    def _fit_classes(self, X: Any, y: Array, classes: Array, module: nn.Module | None, once: bool) -> None:
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs two or more")
        if len(unknown := np.setdiff1d(y, classes)):
            raise ValueError(f"y has classes that the first call did not name: {unknown[:10].tolist()}")
        if module is None:
            self._check_outputs(module := self._start(X, len(classes)), X, classes.shape)
        self._train(module, X, np.searchsorted(classes, y).astype(np.int64), nn.functional.cross_entropy, once)

    def _fit_numbers(self, X: Any, y: Array, module: nn.Module | None, once: bool) -> None:
        if module is None:
            self._check_outputs(module := self._start(X, math.prod(y.shape[1:])), X, y.shape[1:])
            self._target_shape = y.shape[1:]
            self._target_scaling = _scaling(y, 0) if self._scales else (0.0, 1.0)
        centre, scale = self._target_scaling
        self._train(module, X, ((y - centre) / scale).astype(np.float32), _squared_error, once)


class NeuralClassifier(ClassifierMixin, _Network):
    """A neural network that tells classes apart, trained by Adam on cross-entropy.

    `module` is a module, which is copied, or a class or function that makes one. It gives a logit for each class.
    By default it is a multilayer perceptron. The other parameters are named as in `MLPClassifier`, and are listed in
    docs/sklearn.md. After `fit`, `module_` is the trained module.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._validated(X, y, reset=True)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        self._fit_classes(X, y, self.classes_, None, once=False)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """One more epoch. The first call needs all the `classes`, and sets the scaling."""
        module = getattr(self, "module_", None)
        X, y = self._validated(X, y, reset=module is None)
        check_classification_targets(y)
        if module is None:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
            self.classes_ = np.unique(classes)
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes is {classes!r}, but at the first call it was {self.classes_!r}")
        self._fit_classes(X, y, self.classes_, module, once=True)
        return self

    def predict_log_proba(self, X: Any) -> Array:
        logits = self._outputs(X).astype(np.float64)
        return logits - np.logaddexp.reduce(logits, 1, keepdims=True)

    def predict_proba(self, X: Any) -> Array:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        best = self._outputs(X).argmax(1)
        return self.classes_[best]


class NeuralRegressor(RegressorMixin, _Network):
    """A neural network that predicts one number or several, trained by Adam on the squared error.

    The parameters are `NeuralClassifier`'s. The module gives one output for each column of `y`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _fit(self, X: Any, y: Any, module: nn.Module | None, once: bool) -> Self:
        X, y = self._validated(X, y, reset=module is None, multi_output=True, y_numeric=True)
        self._fit_numbers(X, dense(y).astype(np.float64), module, once)
        return self

    def fit(self, X: Any, y: Any) -> Self:
        return self._fit(X, y, None, once=False)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """One more epoch. The first call sets the scaling."""
        return self._fit(X, y, getattr(self, "module_", None), once=True)

    def predict(self, X: Any) -> Array:
        outputs = self._outputs(X).astype(np.float64).reshape(-1, *self._target_shape)
        centre, scale = self._target_scaling
        return outputs * scale + centre


class NeuralFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Network):
    """An inner layer of a network, flattened, as features for another estimator.

    A module instance, such as a pretrained network, is used as it is, unless `train` is true. Any other is first
    trained: to predict `y`, or without `y` to reproduce its input. `layer` is a name that `FeatureExtractor` takes. By
    default it is the last hidden layer of the default network, and the output of a given module.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_Network._parameter_constraints,
        "layer": [str, None],
        "train": ["boolean", StrOptions({"auto"})],
    }

    def __init__(
        self,
        module: Any = None,
        layer: str | None = None,
        *,
        train: bool | str = "auto",
        module_params: dict[str, Any] | None = None,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        standardize: bool | str = "auto",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float = 1e-3,
        max_iter: int = 200,
        tol: float = 1e-4,
        n_iter_no_change: int | None = 10,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        trains = not isinstance(self.module, nn.Module) if self.train == "auto" else self.train
        if y is None or not trains:
            X = self._validated(X, reset=True)
            module = self._start(X, None)
            if trains:
                self._check_outputs(module, X, X.shape[1:])
                self._train(module, X, None, _squared_error, once=False)
            self.module_ = module.eval()
        else:
            X, y = self._validated(X, y, reset=True, multi_output=True)
            if _are_classes(y):
                self._fit_classes(X, y.ravel(), np.unique(y), None, once=False)
            else:
                self._fit_numbers(X, dense(y).astype(np.float64), None, once=False)
        self._n_features_out = math.prod(outputs_of(self._extractor(), X[:1], self._prepared).shape[1:])
        return self

    def _extractor(self) -> Callable[[Tensor], Tensor]:
        if self.layer is not None:
            return FeatureExtractor(self.module_, self.layer)
        return nn.Sequential(*list(self.module_.children())[:-1]) if self.module is None else self.module_

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        features = self._outputs(X, self._extractor())
        keeps_single = getattr(X, "dtype", None) == np.float32
        return features.reshape(len(features), -1).astype(np.float32 if keeps_single else np.float64, copy=False)


def _are_classes(y: Any) -> bool:
    """Whole numbers are amounts if they seldom repeat."""
    if not isinstance(y, np.ndarray) or y.size != len(y):
        return False
    if y.dtype.kind not in "iuf":
        return True
    return bool((y == y.round()).all()) and 1 < len(np.unique(y)) <= max(len(y) // 10, 10)
