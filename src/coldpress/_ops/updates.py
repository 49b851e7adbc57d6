"""Optimizer updates. Each is one elementwise pass over a parameter and its state, with settings given at run time."""

from __future__ import annotations

from typing import Any

from .._kernel import language as kl
from .._kernel.language import Value
from .elementwise import elementwise, only_float


def _direction(parameter: Value, grad: Value, decay: Value | None, maximize: bool) -> Value:
    grad = -grad if maximize else grad
    return grad if decay is None else kl.fma(decay, parameter, grad)


@elementwise(only_float)
def sgd_update(parameter: Value, grad: Value, lr: Value, decay: Value | None, *, maximize: bool) -> Value:
    return kl.fma(-lr, _direction(parameter, grad, decay, maximize), parameter)


@elementwise(only_float, outputs=("new_parameter", "new_velocity"))
def momentum_update(
    parameter: Value, grad: Value, velocity: Value, *settings: Any, maximize: bool, nesterov: bool
) -> tuple[Value, Value]:
    lr, decay, momentum, undamped = settings
    grad = _direction(parameter, grad, decay, maximize)
    velocity = kl.fma(undamped, grad, momentum * velocity)
    return kl.fma(-lr, kl.fma(momentum, velocity, grad) if nesterov else velocity, parameter), velocity


def _adam(
    parameter: Value, grad: Value, mean: Value, square: Value, peak: Value | None, *settings: Any, maximize: bool
) -> tuple[Value, ...]:
    """The rates are `1 - beta`, subtracted in float64. `shrink` is AdamW's decay, and `decay` is Adam's."""
    step_size, mean_rate, square_rate, square_keep, root_correction, eps, decay, shrink = settings
    grad = _direction(parameter, grad, decay, maximize)
    mean = kl.fma(mean_rate, grad - mean, mean)
    square = kl.fma(square_rate * grad, grad, square_keep * square)
    peak = None if peak is None else kl.maximum(peak, square)
    spread = kl.fma(kl.sqrt(square if peak is None else peak), root_correction, eps)
    parameter = kl.fma(-step_size, mean / spread, parameter if shrink is None else parameter * shrink)
    return (parameter, mean, square) if peak is None else (parameter, mean, square, peak)


_ADAM_OUTPUTS = ("new_parameter", "new_mean", "new_square")
adam_update = elementwise(only_float, name="adam_update", outputs=_ADAM_OUTPUTS)(_adam)
amsgrad_update = elementwise(only_float, name="amsgrad_update", outputs=(*_ADAM_OUTPUTS, "new_peak"))(_adam)
