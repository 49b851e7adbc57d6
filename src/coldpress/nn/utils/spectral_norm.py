"""Spectral norm as a hook: a weight is `weight_orig` over its largest singular value."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from ..._ops.similarities import normalize
from .weight_norm import _Recomputing

__all__ = ["remove_spectral_norm", "spectral_norm"]


def _output_dim(module: Any, dim: int | None, n_power_iterations: int) -> int:
    if n_power_iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {n_power_iterations}")
    return int(getattr(module, "transposed", False)) if dim is None else dim


def _as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def _first_guesses(matrix: Tensor, eps: float) -> list[Tensor]:
    return [normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


def _largest_singular_value(matrix: Tensor, left: Tensor, right: Tensor, iterations: int, eps: float) -> Tensor:
    """The singular vectors are first refined in place, `right` before `left`."""
    for _ in range(iterations):
        right.copy_(normalize(left @ matrix.detach(), dim=0, eps=eps))
        left.copy_(normalize(matrix.detach() @ right, dim=0, eps=eps))
    return left.clone() @ (matrix @ right.clone())  # copies, since a second call may come before backward


class SpectralNorm(_Recomputing):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, module: Any, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__(module, name)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps

    def compute_weight(self, module: Any, do_power_iteration: bool = False) -> Tensor:
        weight, left, right = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        iterations = self.n_power_iterations if do_power_iteration else 0
        return weight / _largest_singular_value(_as_matrix(weight, self.dim), left, right, iterations, self.eps)


def _mark_format(module: Any, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    """Without this mark, PyTorch takes the state for that of a version that did not save `weight_v`."""
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, SpectralNorm):
            metadata.setdefault("spectral_norm", {})[f"{hook.name}.version"] = 1


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """Keep a parameter's largest singular value at 1, refining its estimate at each training call (Miyato, 2018)."""
    hook = SpectralNorm(module, name, n_power_iterations, _output_dim(module, dim, n_power_iterations), eps)
    weight = module._parameters[name]
    guesses = _first_guesses(_as_matrix(weight, hook.dim), eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    for suffix, guess in zip(("_u", "_v"), guesses):
        module.register_buffer(name + suffix, guess)
    setattr(module, name, weight.data)
    module.register_forward_pre_hook(hook)
    module.register_state_dict_post_hook(_mark_format)
    return module


def remove_spectral_norm(module: Any, name: str = "weight") -> Any:
    """Make the weight a plain parameter again, with its present value."""
    return SpectralNorm.take_off(module, name)
