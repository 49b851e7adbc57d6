"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._core.dispatch import apply_into
from .._core.tensor import Tensor
from .._ops.creation import zeros_like
from .._ops.updates import momentum_update, sgd_update
from ._optimizer import Optimizer, require_not_negative


class SGD(Optimizer):
    """`velocity = momentum * velocity + (1 - dampening) * grad`, then `parameter -= lr * velocity`.

    The update is always one fused pass, so `foreach` and `fused` have no effect.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        require_not_negative(lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "nesterov": nesterov, "maximize": maximize})

    def _update(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        lr, decay, momentum = float(group["lr"]), float(group["weight_decay"]) or None, float(group["momentum"])
        constants = (("maximize", group["maximize"]), ("nesterov", group["nesterov"]))
        for parameter in parameters:
            if not momentum:
                apply_into(sgd_update, (parameter, parameter._grad, lr, decay), constants[:1], parameter)
                continue
            state, undamped = self.state[parameter], 1.0 - float(group["dampening"])
            if state.get("momentum_buffer") is None:  # the first velocity is the gradient itself
                state["momentum_buffer"], undamped = zeros_like(parameter), 1.0
            velocity = state["momentum_buffer"]
            inputs = (parameter, parameter._grad, velocity, lr, decay, momentum, undamped)
            apply_into(momentum_update, inputs, constants, parameter, velocity)
