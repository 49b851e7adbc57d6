"""L-BFGS and its line search, after Nocedal and Wright's *Numerical Optimization* (algorithms 7.4, 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core.state import enable_grad, no_grad
from .._core.tensor import Tensor
from .._ops.creation import zeros_like
from .._ops.joining import cat
from ._fused import State, as_real, settings_of
from .optimizer import Optimizer, ParamsT

_DECREASE, _CURVATURE = 1e-4, 0.9  # Wolfe's constants
_SMALLEST_MOVE, _SMALLEST_CURVATURE = 1e-9, 1e-10


class _Point(NamedTuple):
    """A trial along the line."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def _largest(x: Tensor) -> float:
    return x.abs().max().item()


def _cubic_minimum(one: _Point, other: _Point, least: float, most: float) -> float:
    """Where the cubic through two points and their slopes is lowest, within bounds; or if nowhere, their middle."""
    left, right = (one, other) if one.t <= other.t else (other, one)
    try:
        mixed = left.slope + right.slope - 3 * (left.loss - right.loss) / (left.t - right.t)
        root = math.sqrt(mixed * mixed - left.slope * right.slope)
        t = right.t - (right.t - left.t) * (right.slope + root - mixed) / (right.slope - left.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (least + most) / 2 if math.isnan(t) else min(max(t, least), most)


class _LineSearch:
    """Finds a step that lowers the loss enough and flattens the slope enough: the strong Wolfe conditions."""

    def __init__(self, evaluate: Callable[[float], _Point], start: _Point, budget: int, reach: float) -> None:
        self.evaluate, self.start, self.budget, self.reach = evaluate, start, budget, reach
        self.retries = 0

    def _too_high(self, point: _Point) -> bool:
        return point.loss > self.start.loss + _DECREASE * point.t * self.start.slope

    def _flat(self, point: _Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * self.start.slope

    def _retry(self, t: float) -> _Point:
        self.retries += 1
        return self.evaluate(t)

    def run(self, t: float) -> _Point:
        """Go further and further, until a good step has been found or passed."""
        before, point = self.start, self.evaluate(t)
        while self.retries < self.budget:
            overshot = self._too_high(point) or (self.retries > 1 and point.loss >= before.loss)
            if not overshot and self._flat(point):
                return point
            if overshot or point.slope >= 0:
                return self._narrowed(before, point)
            further = _cubic_minimum(before, point, point.t + 0.01 * (point.t - before.t), 10 * point.t)
            before, point = point, self._retry(further)
        return min(self.start, point, key=lambda each: each.loss)

    def _narrowed(self, one: _Point, other: _Point) -> _Point:
        best, worst = sorted((one, other), key=lambda each: each.loss)
        crept = False
        while self.retries < self.budget and abs(best.t - worst.t) * self.reach >= _SMALLEST_MOVE:
            least, most = sorted((best.t, worst.t))
            t, margin = _cubic_minimum(best, worst, least, most), 0.1 * (most - least)
            near_an_end = min(t - least, most - t) < margin
            if near_an_end and (crept or t in (least, most)):  # the interval would hardly shrink
                t, near_an_end = min(max(t, least + margin), most - margin), False
            crept, point = near_an_end, self._retry(t)
            if self._too_high(point) or point.loss >= best.loss:
                best, worst = sorted((best, point), key=lambda each: each.loss)
            elif self._flat(point):
                return point
            else:
                best, worst = point, best if point.slope * (worst.t - best.t) >= 0 else worst
        return best


def _direction(state: State, grad: Tensor, history_size: int) -> Tensor:
    """Minus the gradient times an estimate of the inverse Hessian, which first learns from the last step."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    history = changes, steps, inverses = state["old_dirs"], state["old_stps"], state["ro"]
    change, step = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = change.dot(step)
    if curvature > _SMALLEST_CURVATURE:
        for kept, newest in zip(history, (change, step, 1 / curvature)):
            kept.append(newest)
            del kept[:-history_size]
        state["H_diag"] = curvature / change.dot(change)
    direction, weights = -grad, []
    for change, step, inverse in zip(*map(reversed, history)):
        weights.append(step.dot(direction) * inverse)
        direction -= change * weights[-1]
    direction *= state["H_diag"]
    for change, step, inverse in zip(changes, steps, inverses):
        direction += step * (weights.pop() - change.dot(direction) * inverse)
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method. Each `step(closure)` makes up to `max_iter` iterations, and calls the closure for each.

    It takes one group of parameters, and keeps `2 * history_size` copies of them.
    """

    _needs_whole_parameters = True

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, settings_of(locals()))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS doesn't support per-parameter options (parameter groups)")
        super().add_param_group(param_group)

    def _gradient(self) -> Tensor:
        parameters = self.param_groups[0]["params"]
        return cat([as_real(zeros_like(p) if p._grad is None else p._grad).reshape(-1) for p in parameters])

    def _move(self, origin: list[Tensor] | None, change: Tensor) -> None:
        parameters = [as_real(parameter) for parameter in self.param_groups[0]["params"]]
        parts = change.split([parameter.numel() for parameter in parameters])
        for parameter, start, part in zip(parameters, origin or parameters, parts):
            parameter.copy_(start + part.view(parameter.shape))

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:
        """`closure` computes the loss and its gradients afresh, and returns the loss. The first is returned."""
        group = self.param_groups[0]
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: only 'strong_wolfe' is supported, not {group['line_search_fn']!r}")
        state = self.state[group["params"][0]]
        earlier, tolerance = state.setdefault("func_evals", 0), group["tolerance_change"]
        state.setdefault("n_iter", 0)

        def evaluate() -> tuple[Any, Tensor]:
            state["func_evals"] += 1
            return enable_grad()(closure)(), self._gradient()

        first_loss, grad = evaluate()
        loss = float(first_loss)
        for iteration in range(1, group["max_iter"] + 1):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction, t = _direction(state, grad, group["history_size"]), float(group["lr"])
            if state["n_iter"] == 1:
                t *= min(1.0, 1 / grad.abs().sum().item())
            state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
            slope, reach = grad.dot(direction).item(), _largest(direction)
            if slope > -tolerance:
                break
            if group["line_search_fn"] is None:
                self._move(None, direction * t)
                if iteration == group["max_iter"]:
                    break
                loss, grad = evaluate()
            else:
                origin = [as_real(parameter).clone() for parameter in group["params"]]

                def trial(t: float) -> _Point:
                    self._move(origin, direction * t)
                    loss, grad = evaluate()
                    return _Point(t, float(loss), grad.dot(direction).item(), grad)

                budget = group["max_eval"] - (state["func_evals"] - earlier)
                state["t"], loss, _, grad = _LineSearch(trial, _Point(0.0, loss, slope, grad), budget, reach).run(t)
                self._move(origin, direction * state["t"])
            loss, spent = float(loss), state["func_evals"] - earlier >= group["max_eval"]
            if spent or reach * abs(state["t"]) <= tolerance or abs(loss - state["prev_loss"]) < tolerance:
                break
        return first_loss
