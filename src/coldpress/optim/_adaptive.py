"""Optimizers that give each element a rate of its own, other than Adam's family."""

from __future__ import annotations

from .._ops.updates import RMSPROP_UPDATES, adadelta_update, adagrad_update, rprop_update
from ._fused import FusedOptimizer, Group, Rule, decay_of, number, require, scalar
from .optimizer import ParamsT


class Adagrad(FusedOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far (Duchi, Hazan and Singer, 2011)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, locals())
        for group in self.param_groups:
            for parameter in group["params"]:
                scalar(self.state[parameter], "step")
                self._filled_state(parameter, ["sum"], group)

    def share_memory(self) -> None:
        """Let several processes add to the same sums."""
        for state in self.state.values():
            state["sum"].share_memory_()

    def _first(self, name: str, group: Group) -> float:
        return float(group["initial_accumulator_value"])

    def _rule(self, group: Group) -> Rule:
        lr, fall, fixed = number(group["lr"]), float(group["lr_decay"]), (decay_of(group), float(group["eps"]))
        return Rule(adagrad_update, ("sum",), lambda step, _: (lr / (1 + (step - 1) * fall), *fixed))


class Adadelta(FusedOptimizer):
    """Scales the gradient by the ratio of the recent steps' size to the recent gradients' (Zeiler, 2012)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require("rho", rho, 0 <= rho <= 1, "be between 0 and 1")
        super().__init__(params, locals())

    def _rule(self, group: Group) -> Rule:
        keep = number(group["rho"])
        settings = (number(group["lr"]), decay_of(group), keep, 1 - keep, float(group["eps"]))
        return Rule(adadelta_update, ("square_avg", "acc_delta"), lambda *_: settings)


class RMSprop(FusedOptimizer):
    """Divides the gradient by its recent root mean square or, if `centered`, by its standard deviation."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require("alpha", alpha, alpha >= 0, "not be negative")
        super().__init__(params, locals())

    def _rule(self, group: Group) -> Rule:
        keep, momentum = number(group["alpha"]), number(group["momentum"])
        states = ("square_avg", "momentum_buffer" if momentum > 0 else None, "grad_avg" if group["centered"] else None)
        settings = (number(group["lr"]), decay_of(group), keep, 1 - keep, float(group["eps"]), momentum)
        return Rule(RMSPROP_UPDATES[3 - states.count(None)], states, lambda *_: settings)


class Rprop(FusedOptimizer):
    """Steps by the gradient's sign. A step grows while that sign holds, and shrinks when it flips."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(
                f"Invalid eta values: {etas[0]}, {etas[1]}; they must be positive and lie either side of 1"
            )
        super().__init__(params, locals())

    def _first(self, name: str, group: Group) -> float:
        return float(group["lr"]) if name == "step_size" else 0.0

    def _rule(self, group: Group) -> Rule:
        settings = tuple(map(float, (*group["etas"], *group["step_sizes"])))
        return Rule(rprop_update, ("prev", "step_size"), lambda *_: settings)
