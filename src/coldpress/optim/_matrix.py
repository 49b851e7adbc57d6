"""Optimizers that treat a parameter as a matrix. They are ordinary ops that read no values, so `compile` fuses them."""

from __future__ import annotations

from typing import Any

from .._base.dtypes import bfloat16, finfo
from .._core.tensor import Tensor
from .._ops.creation import zeros_like
from ._fused import Group, State, next_step, settings_of
from .optimizer import Optimizer, ParamsT


def _real_gradient(optimizer: Optimizer, parameter: Tensor) -> Any:
    if parameter.is_complex():
        raise RuntimeError(f"{type(optimizer).__name__} does not support complex parameters")
    return parameter._grad


def _averaged(state: State, name: str, value: Tensor, rate: float) -> Tensor:
    if name not in state:
        state[name] = zeros_like(value)
    return state[name].add_((value - state[name]) * rate)


def _root_mean_square(x: Tensor) -> Tensor:
    return (x * x).mean().sqrt()


class Adafactor(Optimizer):
    """Like Adam without momentum, keeping only the row and column means of the squares (Shazeer and Stern, 2018).

    A step is relative to the parameter's size. `foreach` has no effect.
    """

    _needs_whole_parameters = True

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, settings_of(locals()))
        if not beta2_decay <= 0:
            raise ValueError(f"beta2_decay should be <= 0, not {beta2_decay}")
        if not d >= 1:
            raise ValueError(f"Clipping threshold d should be >= 1, not {d}")
        for number, value in enumerate(eps, 1):
            if value is not None and not value >= 0:
                raise ValueError(f"epsilon{number} should be >= 0, not {value}")

    def _update_group(self, parameters: list[Tensor], group: Group) -> None:
        lr, (least, least_scale) = float(group["lr"]), group["eps"]
        for parameter in parameters:
            grad, state = _real_gradient(self, parameter), self.state[parameter]
            step, eps = next_step(state), finfo(parameter.dtype).eps if least is None else float(least)
            rate, squares = step ** group["beta2_decay"], grad * grad
            if grad.ndim > 1:
                rows = _averaged(state, "row_var", squares.mean(-1, keepdim=True), rate)
                columns = _averaged(state, "col_var", squares.mean(-2, keepdim=True), rate)
                variance = rows * columns / rows.mean(-2, keepdim=True).clamp(min=eps)
            else:
                variance = _averaged(state, "variance", squares, rate)
            direction = grad * variance.clamp(min=eps * eps).rsqrt()
            size = _root_mean_square(parameter).clamp(min=float(least_scale)) * min(lr, step**-0.5)
            size = size / (_root_mean_square(direction) / group["d"]).clamp(min=1.0)
            parameter.mul_(1 - lr * group["weight_decay"]).sub_(direction * (-size if group["maximize"] else size))


def _rounded(x: Tensor) -> Tensor:
    return x.to(bfloat16).float()


def _orthogonalised(matrix: Tensor, group: Group) -> Tensor:
    """Newton and Schulz's iteration, which takes every singular value to about 1. It is tuned for bfloat16."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.t(), group).t()
    (a, b, c), x = group["ns_coefficients"], _rounded(matrix)
    x = _rounded(x / _rounded((x * x).sum().sqrt()).clamp(min=group["eps"]))
    for _ in range(group["ns_steps"]):
        gram = _rounded(x @ x.t())
        x = _rounded(a * x + _rounded(b * gram + c * (gram @ gram)) @ x)
    return x


class Muon(Optimizer):
    """Momentum, made orthogonal before it is applied (Jordan and others, 2024). It is for hidden layers' matrices."""

    _needs_whole_parameters = True

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(
                f"Adjust learning rate function {adjust_lr_fn} is not supported; use 'original' or 'match_rms_adamw'"
            )
        super().__init__(params, settings_of(locals()))

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        if shapes := [tuple(parameter.shape) for parameter in param_group["params"] if parameter.ndim != 2]:
            self.param_groups.pop()
            raise ValueError(f"Muon only supports 2D parameters, not one of shape {shapes[0]}; give that to AdamW")

    def _update_group(self, parameters: list[Tensor], group: Group) -> None:
        lr, momentum = float(group["lr"]), float(group["momentum"])
        for parameter in parameters:
            grad, (rows, columns) = _real_gradient(self, parameter), parameter.shape
            velocity = _averaged(self.state[parameter], "momentum_buffer", grad, 1 - momentum)
            direction = _orthogonalised(grad + (velocity - grad) * momentum if group["nesterov"] else velocity, group)
            like_adamw = group["adjust_lr_fn"] == "match_rms_adamw"
            scale = 0.2 * max(rows, columns) ** 0.5 if like_adamw else max(1, rows / columns) ** 0.5
            parameter.mul_(1 - lr * group["weight_decay"]).sub_(direction.to(parameter.dtype) * (lr * scale))
