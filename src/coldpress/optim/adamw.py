"""AdamW. Programs import it, `Adam` and `SGD` by these modules' paths."""

from __future__ import annotations

from typing import Any

from ._fused import FusedOptimizer
from .adam import Adam
from .optimizer import ParamsT

__all__ = ["AdamW"]  # fmt: skip


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter, instead of joining the gradient (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        FusedOptimizer.__init__(self, params, {**locals(), "decoupled_weight_decay": True})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # the state may be Adam's
            group["decoupled_weight_decay"] = True
