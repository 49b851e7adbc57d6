"""How alike two vectors are: distances, cosines and bilinear forms."""

from __future__ import annotations

from typing import Any

from .._core.tensor import Tensor
from .comparison import where
from .creation import arange
from .expose import common_dtype, on_tensor, require_tensor, rounds_once
from .norms import cdist
from .products import linear
from .views import broadcast_tensors

__all__ = ["bilinear", "cosine_similarity", "pairwise_distance", "pdist"]


@on_tensor
def normalize(input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    """`input` divided by its `p`-norm along `dim`, or by `eps` if that is larger."""
    result = input / input.norm(p, dim, True).clamp(min=eps)
    return result if out is None else out.copy_(result)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length counts as at least `eps`."""
    first, second = broadcast_tensors(x1, x2)
    dtype = common_dtype(x1, x2)
    if not dtype.is_floating_point:
        raise RuntimeError(f"cosine_similarity: expected floating-point inputs, not {x1.dtype} and {x2.dtype}")

    def direction(x: Tensor) -> Tensor:
        length = x.norm(2, dim, True)
        return x / where(length < eps, length - length.detach() + eps, length)  # the gradient passes the floor

    return (direction(first.to(dtype)) * direction(second.to(dtype))).sum(dim)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    gap = require_tensor("pairwise_distance", "x1", x1) - require_tensor("pairwise_distance", "x2", x2)
    return (gap + float(eps)).norm(p, -1, keepdim)


@on_tensor
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The distance in the `p`-norm from each row of a matrix to each later one."""
    if input.ndim != 2:
        raise RuntimeError(f"pdist: expected a matrix, not shape {tuple(input.shape)}")
    numbers = arange(len(input), device=input.device)
    return cdist(input, input, p, "donot_use_mm_for_euclid_dist")[numbers.unsqueeze(1) < numbers]


@rounds_once
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each `k`, over the inputs' last dimensions."""
    first, second, shape = (tuple(require_tensor("bilinear", "each", x).shape) for x in (input1, input2, weight))
    if not first or len(shape) != 3 or first[:-1] != second[:-1] or first[-1:] + second[-1:] != shape[1:]:
        raise RuntimeError(f"bilinear: inputs {first} and {second} do not go with weight {shape}")
    if bias is not None and require_tensor("bilinear", "bias", bias).shape != shape[:1]:
        raise RuntimeError(f"bilinear: the bias must have shape {shape[:1]}, not {tuple(bias.shape)}")
    result = (linear(input2, weight.flatten(0, 1)).view(*first[:-1], *shape[:2]) * input1.unsqueeze(-2)).sum(
        -1, dtype=input1.dtype
    )
    return result if bias is None else result + bias
