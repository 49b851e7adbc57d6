"""Ready-made parametrizations."""

from __future__ import annotations

import functools
from typing import Any

from ..._core.tensor import Tensor
from ..._ops.creation import eye
from ..._ops.joining import cat
from ..._ops.layer_forms import norm_except_dim
from ..._ops.linalg.products import matrix_exp
from ..._ops.linalg.reflections import geqrf, householder_product, qr
from ..._ops.linalg.solving import solve
from ..._ops.padding import pad
from ..._ops.similarities import normalize
from ..modules.module import Module
from .parametrize import register_parametrization
from .spectral_norm import _as_matrix, _first_guesses, _largest_singular_value, _output_dim
from .weight_norm import _with_length

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]
_FIRST_ITERATIONS = 15


def _tensor(module: Module, name: str) -> Tensor:
    if not isinstance(found := getattr(module, name, None), Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named {name!r}")
    return found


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
    function = _SpectralNorm(
        _tensor(module, name), n_power_iterations, _output_dim(module, dim, n_power_iterations), eps
    )
    return register_parametrization(module, name, function)


def _orthonormalized(matrix: Tensor) -> Tensor:
    """Columns that are orthonormal already stay as they are."""
    q, r = qr(matrix)
    return q * r.diagonal(0, -2, -1).sgn().unsqueeze(-2)


class _Orthogonal(Module):
    """It works on tall matrices, and so on the transpose of a wide one."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def _tall(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        x = self._tall(X)
        rows, columns = x.shape[-2:]
        if self.orthogonal_map == "householder":  # reflections below the diagonal, and fixed signs on it
            vectors = x.tril(-1)
            result = householder_product(vectors, 2 / (1 + (vectors * vectors).sum(-2)))
            result = result * x.detach().diagonal(0, -2, -1).trunc().unsqueeze(-2)
        else:
            lower = pad(x.tril(), (0, rows - columns))
            skew, identity = lower - lower.mH, eye(rows, dtype=x.dtype, device=x.device)
            is_cayley = self.orthogonal_map == "cayley"
            result = (solve(identity - skew / 2, identity + skew / 2) if is_cayley else matrix_exp(skew))[..., :columns]
        return self._tall(self.base @ result if hasattr(self, "base") else result)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q.shape != self.shape:
            raise ValueError(f"orthogonal: expected a tensor of shape {tuple(self.shape)}, not {tuple(Q.shape)}")
        goal = self._tall(Q)
        rows, columns = goal.shape[-2:]
        if hasattr(self, "base"):  # every map takes minus the identity to the identity
            completed = cat((goal, goal.new_empty(*goal.shape[:-1], rows - columns).normal_()), -1)
            self.base = _orthonormalized(completed)
            return self._tall(
                -eye(rows, columns, dtype=Q.dtype, device=Q.device).expand_as(goal).contiguous()
            ).contiguous()
        if self.orthogonal_map != "householder":
            raise NotImplementedError(f"orthogonal: assigning needs use_trivialization for {self.orthogonal_map!r}")
        packed, scales = geqrf(goal)
        signs = packed.diagonal(0, -2, -1)
        signs.copy_(signs.sign().where(scales != 0, -signs.sign()))  # a reflection that was skipped now takes place
        return self._tall(packed)


def orthogonal(
    module: Module, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> Module:
    """Keep a matrix's rows or columns orthonormal, through the map "matrix_exp", "cayley" or "householder".

    With `use_trivialization`, the map's result turns a fixed orthogonal `base`, which makes it converge faster.
    """
    weight = _tensor(module, name)
    if weight.ndim < 2:
        raise ValueError(f"orthogonal: expected matrices, not shape {tuple(weight.shape)}")
    usual = "matrix_exp" if weight.shape[-2] == weight.shape[-1] or weight.is_complex() else "householder"
    chosen = orthogonal_map or usual
    if chosen not in ("matrix_exp", "cayley", "householder") or (chosen == "householder" and weight.is_complex()):
        raise ValueError(f"orthogonal: there is no map {chosen!r} for a tensor of {weight.dtype}")
    return register_parametrization(module, name, _Orthogonal(weight, chosen, use_trivialization), unsafe=True)
