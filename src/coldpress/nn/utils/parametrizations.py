"""Ready-made parametrizations."""

from __future__ import annotations

import functools
from typing import Any

from ..._core.tensor import Tensor
from ..._ops.layer_forms import norm_except_dim
from ..._ops.similarities import normalize
from ..modules.module import Module
from .parametrize import register_parametrization
from .spectral_norm import _as_matrix, _first_guesses, _largest_singular_value, _output_dim
from .weight_norm import _with_length

__all__ = ["spectral_norm", "weight_norm"]
_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _with_length(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except_dim(weight, 2, self.dim), weight


def _rename_hook_keys(name: str, module: Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for number, suffix in enumerate(("_g", "_v")):
        if prefix + name + suffix in state:
            state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(prefix + name + suffix)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """`nn.utils.weight_norm` as a parametrization. It loads the state dicts of both forms."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_hook_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            for name, guess in zip(("_u", "_v"), _first_guesses(_as_matrix(weight, dim), eps)):
                self.register_buffer(name, guess)
            self._largest(weight, _FIRST_ITERATIONS)

    def _largest(self, weight: Tensor, iterations: int) -> Tensor:
        # This form refines `_u` first, so it works on the transpose.
        return _largest_singular_value(_as_matrix(weight, self.dim).t(), self._v, self._u, iterations, self.eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        return weight / self._largest(weight, self.n_power_iterations if self.training else 0)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Module:
    """`nn.utils.spectral_norm` as a parametrization. While training, each read of the weight refines the estimate."""
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named {name!r}")
    function = _SpectralNorm(weight, n_power_iterations, _output_dim(module, dim, n_power_iterations), eps)
    return register_parametrization(module, name, function)
