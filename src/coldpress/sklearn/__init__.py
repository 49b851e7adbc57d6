"""Estimators for scikit-learn, whose networks Coldpress trains."""

from .._formats.extras import required as _required

_required("sklearn", "sklearn")

from ._estimators import NeuralClassifier, NeuralFeatures, NeuralRegressor  # noqa: E402

__all__ = ["NeuralClassifier", "NeuralFeatures", "NeuralRegressor"]  # fmt: skip
