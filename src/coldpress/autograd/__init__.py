"""Automatic differentiation."""

from .._core.engine import backward
from .._core.function import Function
from .._core.state import enable_grad, inference_mode, no_grad, set_grad_enabled
from . import function, functional, grad_mode, graph
from ._anomalies import detect_anomaly, is_anomaly_check_nan_enabled, is_anomaly_enabled, set_detect_anomaly
from ._grad import Variable, grad
from ._gradcheck import GradcheckError, gradcheck, gradgradcheck

__all__ = [
    "Function", "GradcheckError", "Variable", "backward", "detect_anomaly", "enable_grad", "function", "functional",
    "grad", "grad_mode", "gradcheck", "gradgradcheck", "graph", "inference_mode", "is_anomaly_check_nan_enabled",
    "is_anomaly_enabled", "no_grad", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip
