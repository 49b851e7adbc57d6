"""Automatic differentiation."""

from ._core.engine import backward, grad
from ._core.state import enable_grad, no_grad, set_grad_enabled

__all__ = ["backward", "enable_grad", "grad", "no_grad", "set_grad_enabled"]
