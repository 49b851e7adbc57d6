"""Activation layers."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from ..._ops.creation import empty
from .. import functional as F
from ..parameter import Parameter
from ._attention import MultiheadAttention
from ._function_layer import FunctionLayer, listed
from .module import Module

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "MultiheadAttention",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmax2d",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]  # fmt: skip


class _InPlace(FunctionLayer):
    def __init__(self, inplace: bool = False) -> None:
        self._keep(inplace=inplace)


class ReLU(_InPlace, function=F.relu):
    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)  # the commonest layers skip gathering their settings by name


class SiLU(_InPlace, function=F.silu): ...


class SELU(_InPlace, function=F.selu): ...


class Mish(_InPlace, function=F.mish): ...


class Hardsigmoid(_InPlace, function=F.hardsigmoid, shown=""): ...


class Hardswish(_InPlace, function=F.hardswish, shown=""): ...


class Sigmoid(FunctionLayer, function=F.sigmoid): ...


class Tanh(FunctionLayer, function=F.tanh): ...


class LogSigmoid(FunctionLayer, function=F.logsigmoid): ...


class Softsign(FunctionLayer, function=F.softsign): ...


class Tanhshrink(FunctionLayer, function=F.tanhshrink): ...


class LeakyReLU(FunctionLayer, function=F.leaky_relu):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._keep(negative_slope=negative_slope, inplace=inplace)


class ELU(FunctionLayer, function=F.elu):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._keep(alpha=alpha, inplace=inplace)


class CELU(FunctionLayer, function=F.celu):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._keep(alpha=alpha, inplace=inplace)


class Threshold(FunctionLayer, function=F.threshold):
    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        self._keep(threshold=threshold, value=value, inplace=inplace)


class RReLU(FunctionLayer, function=F.rrelu):
    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        self._keep(lower=lower, upper=upper, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Hardtanh(FunctionLayer, function=F.hardtanh):
    def __init__(
        self,
        min_val: float = -1.0,
        max_val: float = 1.0,
        inplace: bool = False,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        low, high = min_val if min_value is None else min_value, max_val if max_value is None else max_value
        self._keep(min_val=low, max_val=high, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ReLU6(Hardtanh):
    """`min(max(input, 0), 6)`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)

    def extra_repr(self) -> str:
        return listed(self, "", inplace=False)


class GELU(FunctionLayer, function=F.gelu):
    def __init__(self, approximate: str = "none") -> None:
        self._keep(approximate=approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(FunctionLayer, function=F.softplus):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self._keep(beta=beta, threshold=threshold)


class GLU(FunctionLayer, function=F.glu):
    def __init__(self, dim: int = -1) -> None:
        self._keep(dim=dim)


class Hardshrink(FunctionLayer, function=F.hardshrink, shown="*lambd"):
    def __init__(self, lambd: float = 0.5) -> None:
        self._keep(lambd=lambd)


class Softshrink(FunctionLayer, function=F.softshrink, shown="*lambd"):
    def __init__(self, lambd: float = 0.5) -> None:
        self._keep(lambd=lambd)


class _AlongDimension(FunctionLayer):
    def __init__(self, dim: int | None = None) -> None:
        self._keep(dim=dim)


class Softmax(_AlongDimension, function=F.softmax): ...


class LogSoftmax(_AlongDimension, function=F.log_softmax): ...


class Softmin(_AlongDimension, function=F.softmin): ...


class Softmax2d(Module):
    """Softmax over the channels of (N, C, H, W) or (C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: expected 3 or 4 dimensions, not shape {tuple(input.shape)}")
        return F.softmax(input, -3)


class PReLU(Module):
    """A leaky ReLU with learned slopes: one for all, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(empty(num_parameters, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.weight.detach().fill_(self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return listed(self, "num_parameters")
