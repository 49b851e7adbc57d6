"""Adam (Kingma and Ba, 2015) and its family."""

from __future__ import annotations

from typing import Any

from .._ops.updates import adam_update, adamax_update, amsgrad_update, nadam_update, radam_update
from ._fused import FusedOptimizer, Group, Rule, State, decay_of, number, scalar
from .optimizer import Optimizer, ParamsT

__all__ = ["Adam"]  # fmt: skip
_AVERAGES = ("exp_avg", "exp_avg_sq")


def _common(group: Group) -> tuple[Any, ...]:
    """The rate, the betas, `eps`, and the settings that every update of the family starts with."""
    lr, (beta1, beta2), decay = number(group["lr"]), map(number, group["betas"]), decay_of(group)
    decoupled = decay is not None and group.get("decoupled_weight_decay")
    decays = (None, 1 - lr * decay) if decoupled else (decay, None)
    return lr, beta1, beta2, float(group["eps"]), (1 - beta1, beta2, 1 - beta2, *decays)


class Adam(FusedOptimizer):
    """Steps of `lr * mean / (sqrt(square) + eps)`, from unbiased moving averages of the gradient and its square."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _rule(self, group: Group) -> Rule:
        lr, beta1, beta2, eps, shared = _common(group)
        primitive, peak = (amsgrad_update, "max_exp_avg_sq") if group["amsgrad"] else (adam_update, None)
        return Rule(
            primitive,
            (*_AVERAGES, peak),
            lambda step, _: (*shared, lr / (1 - beta1**step), (1 - beta2**step) ** -0.5, eps),
        )


class Adamax(FusedOptimizer):
    """Adam with a decaying maximum of the gradient's size in place of its root mean square."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _rule(self, group: Group) -> Rule:
        lr, beta1, beta2, eps, _ = _common(group)
        fixed = (decay_of(group), 1 - beta1, beta2, eps)
        return Rule(adamax_update, ("exp_avg", "exp_inf"), lambda step, _: (lr / (1 - beta1**step), *fixed))


class NAdam(FusedOptimizer):
    """Adam with Nesterov momentum that warms up (Dozat, 2016)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _rule(self, group: Group) -> Rule:
        lr, beta1, beta2, eps, shared = _common(group)

        def settings(step: float, state: State) -> tuple[Any, ...]:
            now, coming = (float(beta1) * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1))
            product = scalar(state, "mu_product", 1.0)
            product *= now
            sizes = lr * (1 - now) / (1 - product.item()), lr * coming / (1 - product.item() * coming)
            return *shared, *sizes, (1 - beta2**step) ** -0.5, eps

        return Rule(nadam_update, _AVERAGES, settings, same_for_all=False)


class RAdam(FusedOptimizer):
    """Adam with the variance of its rate corrected, which makes its first steps SGD's (Liu and others, 2020)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, locals())

    def _rule(self, group: Group) -> Rule:
        lr, beta1, beta2, eps, shared = _common(group)

        def settings(step: float, state: State) -> tuple[Any, ...]:
            correction, longest = 1 - beta2**step, 2 / (1 - beta2) - 1
            length, rectifier = longest - 2 * step * beta2**step / correction, 0.0
            if length > 5:
                ratio = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
                rectifier = (ratio * correction) ** 0.5
            return *shared, lr / (1 - beta1**step), rectifier, eps

        return Rule(radam_update, _AVERAGES, settings)


class SparseAdam(Optimizer):
    """Not available, since Coldpress has no sparse gradients."""

    def __init__(self, params: ParamsT, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("SparseAdam is not supported, since gradients are never sparse; use Adam")
