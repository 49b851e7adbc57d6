"""Stochastic gradient descent, plain and averaged."""

from __future__ import annotations

from typing import Any

from .._core.tensor import Tensor
from .._ops.creation import zeros_like
from .._ops.updates import asgd_update, momentum_update, sgd_update
from ._fused import FusedOptimizer, Group, Rule, State, decay_of, number, scalar, updater
from .optimizer import ParamsT

__all__ = ["SGD"]  # fmt: skip


class SGD(FusedOptimizer):
    """`velocity = momentum * velocity + (1 - dampening) * grad`, then `parameter -= lr * velocity`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        super().__init__(params, locals())

    def _update_group(self, parameters: list[Tensor], group: Group) -> None:
        lr, decay, momentum = number(group["lr"]), decay_of(group), number(group["momentum"])
        constants = (("maximize", bool(group.get("maximize"))), ("nesterov", bool(group["nesterov"])))
        update = updater(parameters)
        for parameter in parameters:
            if not momentum:
                update(sgd_update, (parameter, parameter._grad, lr, decay), constants[:1], parameter)
                continue
            state, undamped = self.state[parameter], 1.0 - float(group["dampening"])
            if state.get("momentum_buffer") is None:  # the first velocity is the gradient itself
                state["momentum_buffer"], undamped = zeros_like(parameter), 1.0
            velocity = state["momentum_buffer"]
            inputs = (parameter, parameter._grad, velocity, lr, decay, momentum, undamped)
            update(momentum_update, inputs, constants, parameter, velocity)


class ASGD(FusedOptimizer):
    """SGD with a falling rate, which keeps in `state["ax"]` the mean of the parameters since step `t0`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _rule(self, group: Group) -> Rule:
        lr, lambd, alpha, start = (float(group[name]) for name in ("lr", "lambd", "alpha", "t0"))

        def settings(step: float, state: State) -> tuple[Any, ...]:
            eta, mu = scalar(state, "eta", lr), scalar(state, "mu", 1.0)
            now = (eta.item(), decay_of(group), 1 - lambd * eta.item(), mu.item())
            eta[()], mu[()] = lr / (1 + lambd * lr * step) ** alpha, 1 / max(1, step - start)
            return now

        return Rule(asgd_update, ("ax",), settings, same_for_all=False)
