"""Layers that are a function of `nn.functional` with its settings kept as attributes."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from .. import functional as F
from .._module import Module


class FunctionLayer(Module):
    """Calls `_function(*inputs, **settings)`, where the settings are the attributes that `_keep` made."""

    _function: Any

    def __init_subclass__(cls, function: Any = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if function is not None:
            cls._function, cls.__doc__ = staticmethod(function), cls.__doc__ or function.__doc__

    def _keep(self, **settings: Any) -> None:
        Module.__init__(self)
        vars(self).update(settings, _shown=tuple(settings))

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._shown}

    def forward(self, input: Tensor) -> Any:
        return self._function(input, **self._settings())


class _InPlace(FunctionLayer):
    def __init__(self, inplace: bool = False) -> None:
        self._keep(inplace=inplace)


class ReLU(_InPlace, function=F.relu): ...


class ReLU6(_InPlace, function=F.relu6): ...


class SiLU(_InPlace, function=F.silu): ...


class Sigmoid(FunctionLayer, function=F.sigmoid): ...


class Tanh(FunctionLayer, function=F.tanh): ...


class LogSigmoid(FunctionLayer, function=F.logsigmoid): ...


class LeakyReLU(FunctionLayer, function=F.leaky_relu):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._keep(negative_slope=negative_slope, inplace=inplace)


class ELU(FunctionLayer, function=F.elu):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._keep(alpha=alpha, inplace=inplace)


class Hardtanh(FunctionLayer, function=F.hardtanh):
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self._keep(min_val=min_val, max_val=max_val, inplace=inplace)


class GELU(FunctionLayer, function=F.gelu):
    def __init__(self, approximate: str = "none") -> None:
        self._keep(approximate=approximate)


class Softplus(FunctionLayer, function=F.softplus):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self._keep(beta=beta, threshold=threshold)


class _AlongDimension(FunctionLayer):
    def __init__(self, dim: int) -> None:
        self._keep(dim=dim)


class Softmax(_AlongDimension, function=F.softmax): ...


class LogSoftmax(_AlongDimension, function=F.log_softmax): ...


class _Dropping(FunctionLayer):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: the probability must be between 0 and 1, not {p}")
        self._keep(p=p, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.p, self.training, self.inplace)


class Dropout(_Dropping, function=F.dropout): ...


class Dropout2d(_Dropping, function=F.dropout2d): ...


__all__ = [
    "ELU", "GELU", "Dropout", "Dropout2d", "Hardtanh", "LeakyReLU", "LogSigmoid", "LogSoftmax", "ReLU", "ReLU6", "SiLU",
    "Sigmoid", "Softmax", "Softplus", "Tanh",
]  # fmt: skip
