"""Linear maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._core.tensor import Tensor
from ..._ops.creation import empty
from .. import functional as F
from .. import init
from ..parameter import Parameter
from ._function_layer import listed
from .lazy import _LazyLayer
from .module import Module, tensors_of

__all__ = ["Bilinear", "Identity", "LazyLinear", "Linear"]


def _fill_uniformly(tensors: Any, fan_in: int) -> None:
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)


class _Weighted(Module):
    """A layer with a `weight` and perhaps a `bias`, both uniform within one over the root of the fan-in."""

    def __init__(self, shape: Sequence[int], bias_size: int | None, device: Any, dtype: Any) -> None:
        super().__init__()
        self.weight = Parameter(empty(shape, device=device, dtype=dtype))
        self.register_parameter("bias", None if bias_size is None else Parameter(self.weight.new_empty(bias_size)))

    def reset_parameters(self) -> None:
        _fill_uniformly((self.weight, self.bias), math.prod(self.weight.shape[1:]))


class Linear(_Weighted):
    """`input @ weight.T + bias`, from (*, in_features) to (*, out_features)."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__((out_features, in_features), out_features if bias else None, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, *tensors_of(self, "weight", "bias"))

    def extra_repr(self) -> str:
        return listed(self, "in_features out_features bias")


class NonDynamicallyQuantizableLinear(Linear):
    """PyTorch's name for the last projection of `MultiheadAttention`."""


class LazyLinear(_LazyLayer, Linear):
    """A `Linear` that learns `in_features` from its first input."""

    cls_to_become = Linear

    def __init__(self, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None) -> None:
        super().__init__(0, out_features, bias, device, dtype)

    def _shapes(self, input: Tensor) -> dict[str, Any]:
        self.in_features = input.shape[-1]
        return {"weight": (self.out_features, self.in_features), "bias": self.out_features}


class Bilinear(_Weighted):
    """`input1 @ weight[k] @ input2 + bias[k]` for each of `out_features`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__((out_features, in1_features, in2_features), out_features if bias else None, device, dtype)
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _fill_uniformly((self.weight, self.bias), self.in1_features)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        return listed(self, "in1_features in2_features out_features bias")


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input
