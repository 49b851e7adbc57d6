"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core.dispatch import apply_into
from .._core.interop import from_numpy
from .._core.storage import BORROWED, finish_pending_reads
from .._core.tensor import Tensor
from .._ops.creation import zeros_like
from .._ops.updates import adam_update, amsgrad_update
from ._optimizer import Optimizer, require_not_negative


def _next_step(state: dict[str, Any]) -> float:
    """The count is a tensor, as in PyTorch, but one over a NumPy array, so that counting needs no op and no flush."""
    step = state.get("step", 0)
    if not (isinstance(step, Tensor) and step._storage.outside & BORROWED and not step._storage.owner.ndim):
        step = state["step"] = from_numpy(np.array(float(step), np.float32))
    storage = step._storage
    finish_pending_reads(storage)
    storage.owner[()] = count = storage.owner.item() + 1
    return count


def _settings(group: dict[str, Any], step: float) -> tuple[float | None, ...]:
    lr, (beta1, beta2), decay = float(group["lr"]), map(float, group["betas"]), float(group["weight_decay"])
    decays = (None, None) if not decay else (None, 1 - lr * decay) if group["decoupled_weight_decay"] else (decay, None)
    root_correction = 1 / math.sqrt(1 - beta2**step)
    return lr / (1 - beta1**step), 1 - beta1, 1 - beta2, beta2, root_correction, float(group["eps"]), *decays


class Adam(Optimizer):
    """Steps of `lr * mean / (sqrt(square) + eps)`, from bias-corrected moving averages of the gradient and its square.

    The update is always one fused pass, so `foreach` and `fused` have no effect.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        require_not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"Invalid betas: {betas}; there must be two, each at least 0 and below 1")
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, {**settings, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay})

    def _update(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if group["amsgrad"] else 2]
        update, peak = (amsgrad_update, ()) if group["amsgrad"] else (adam_update, (None,))
        constants = (("maximize", group["maximize"]),)
        by_step: dict[float, tuple[float | None, ...]] = {}
        for parameter in parameters:
            state = self.state[parameter]
            step = _next_step(state)
            if names[-1] not in state:
                state.update({name: zeros_like(parameter) for name in names if name not in state})
            averages = tuple(map(state.__getitem__, names))
            settings = by_step.get(step) or by_step.setdefault(step, _settings(group, step))
            inputs = (parameter, parameter._grad, *averages, *peak, *settings)
            apply_into(update, inputs, constants, parameter, *averages)


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter itself, instead of joining the gradient."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options)
