"""Normalisation within each sample."""

from __future__ import annotations

from typing import Any

from ..._base.sizes import integers
from ..._core.tensor import Tensor
from ..._ops.creation import ones, zeros
from .. import functional as F
from .. import init
from ..parameter import Parameter
from ._function_layer import FunctionLayer, listed
from .module import Module

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _Affine(Module):
    """A norm that may end with a learned `weight` and `bias`. With `bias` None, it has no such attribute."""

    def __init__(self, shape: Any, eps: Any, weight: bool, bias: bool | None, device: Any, dtype: Any) -> None:
        super().__init__()
        self.eps = eps
        self.register_parameter("weight", Parameter(ones(shape, device=device, dtype=dtype)) if weight else None)
        if bias is not None:
            self.register_parameter(
                "bias", Parameter(zeros(shape, device=device, dtype=dtype)) if weight and bias else None
            )

    def reset_parameters(self) -> None:
        for parameter, value in ((self.weight, 1), (getattr(self, "bias", None), 0)):
            if parameter is not None:
                init.constant_(parameter, value)


class LayerNorm(_Affine):
    """Standardizes over the last dimensions, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = integers("LayerNorm", "normalized_shape", normalized_shape)
        super().__init__(shape, eps, elementwise_affine, bool(bias), device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return listed(self, "*normalized_shape eps elementwise_affine bias")


class RMSNorm(_Affine):
    """Divides by the root of the mean square over the last dimensions, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = integers("RMSNorm", "normalized_shape", normalized_shape)
        super().__init__(shape, eps, elementwise_affine, None, device, dtype)
        self.normalized_shape, self.elementwise_affine = shape, elementwise_affine
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return listed(self, "*normalized_shape eps elementwise_affine")


class GroupNorm(_Affine):
    """Standardizes each of `num_groups` groups of channels in each sample."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_channels} channels do not divide into {num_groups} groups")
        super().__init__(num_channels, eps, affine, bool(bias), device, dtype)
        self.num_groups, self.num_channels, self.affine = num_groups, num_channels, affine
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return listed(self, "*num_groups *num_channels eps affine bias")


class LocalResponseNorm(FunctionLayer, function=F.local_response_norm, shown="*size alpha beta k"):
    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self._keep(size=size, alpha=alpha, beta=beta, k=k)
