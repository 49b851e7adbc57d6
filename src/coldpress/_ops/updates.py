"""Optimizer updates. Each is one elementwise pass over a parameter and its state, with settings given at run time.

A body takes the parameter, the gradient, the state and the settings, and returns the new parameter and state. State or
a setting that is not in use is None. Bodies also run on tensors, which is how a step is made differentiable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.language import Value
from .elementwise import Elementwise, only_float


def _fma(x: Any, y: Any, z: Any) -> Any:
    return kl.fma(x, y, z) if isinstance(z, Value) else x * y + z


def _sqrt(x: Any) -> Any:
    return x.sqrt() if isinstance(x, Tensor) else kl.sqrt(x)


def _maximum(x: Any, y: Any) -> Any:
    return x.maximum(y) if isinstance(x, Tensor) else kl.maximum(x, y)


def _where(condition: Any, x: Any, y: Any) -> Any:
    if isinstance(condition, bool):
        return x if condition else y
    return x.where(condition, y) if isinstance(condition, Tensor) else kl.where(condition, x, y)


def _primitive(body: Callable[..., Any], name: str, states: int) -> Elementwise:
    outputs = ("new_parameter", *(f"new_state_{number}" for number in range(states)))
    return Elementwise(body, only_float, name=f"{name}_update", outputs=outputs)


def _update(states: int) -> Callable[[Callable[..., Any]], Elementwise]:
    return lambda body: _primitive(body, body.__name__.removesuffix("_update"), states)


def _direction(parameter: Value, grad: Value, decay: Value | None, maximize: bool) -> Value:
    grad = -grad if maximize else grad
    return grad if decay is None else _fma(decay, parameter, grad)


def _moved(average: Value, goal: Value, rate: Value) -> Value:
    return _fma(rate, goal - average, average)


def _with_square(square: Value, value: Value, keep: Value, rate: Value) -> Value:
    """`rate` is `1 - keep`, subtracted in float64."""
    return _fma(rate * value, value, keep * square)


@_update(states=0)
def sgd_update(parameter: Value, grad: Value, lr: Value, decay: Value | None, *, maximize: bool) -> Value:
    return _fma(-lr, _direction(parameter, grad, decay, maximize), parameter)


@_update(states=1)
def momentum_update(
    parameter: Value, grad: Value, velocity: Value, *settings: Any, maximize: bool, nesterov: bool
) -> tuple[Value, ...]:
    lr, decay, momentum, undamped = settings
    grad = _direction(parameter, grad, decay, maximize)
    velocity = _fma(undamped, grad, momentum * velocity)
    return _fma(-lr, _fma(momentum, velocity, grad) if nesterov else velocity, parameter), velocity


def _adam_start(parameter: Value, grad: Value, mean: Value, square: Value, settings: Any, maximize: bool) -> Any:
    """What Adam's family shares, with the first five settings. `shrink` is AdamW's decay, and `decay` is Adam's."""
    mean_rate, square_keep, square_rate, decay, shrink = settings[:5]
    grad = _direction(parameter, grad, decay, maximize)
    parameter = parameter if shrink is None else parameter * shrink
    return parameter, grad, _moved(mean, grad, mean_rate), _with_square(square, grad, square_keep, square_rate)


def _adam(
    parameter: Value, grad: Value, mean: Value, square: Value, peak: Value | None, *settings: Any, maximize: bool
) -> tuple[Value, ...]:
    parameter, _, mean, square = _adam_start(parameter, grad, mean, square, settings, maximize)
    step_size, root_correction, eps = settings[5:]
    peak = None if peak is None else _maximum(peak, square)
    spread = _fma(_sqrt(square if peak is None else peak), root_correction, eps)
    parameter = _fma(-step_size, mean / spread, parameter)
    return (parameter, mean, square) if peak is None else (parameter, mean, square, peak)


adam_update, amsgrad_update = _primitive(_adam, "adam", 2), _primitive(_adam, "amsgrad", 3)


@_update(states=2)
def nadam_update(
    parameter: Value, grad: Value, mean: Value, square: Value, *settings: Any, maximize: bool
) -> tuple[Value, ...]:
    parameter, grad, mean, square = _adam_start(parameter, grad, mean, square, settings, maximize)
    grad_size, mean_size, root_correction, eps = settings[5:]
    spread = _fma(_sqrt(square), root_correction, eps)
    return parameter - _fma(grad_size, grad, mean_size * mean) / spread, mean, square


@_update(states=2)
def radam_update(
    parameter: Value, grad: Value, mean: Value, square: Value, *settings: Any, maximize: bool
) -> tuple[Value, ...]:
    """`rectifier` is zero while there are too few steps to trust `square`."""
    parameter, _, mean, square = _adam_start(parameter, grad, mean, square, settings, maximize)
    step_size, rectifier, eps = settings[5:]
    direction = _where(rectifier > 0, mean * rectifier / (_sqrt(square) + eps), mean)
    return _fma(-step_size, direction, parameter), mean, square


@_update(states=2)
def adamax_update(
    parameter: Value, grad: Value, mean: Value, peak: Value, *settings: Any, maximize: bool
) -> tuple[Value, ...]:
    step_size, decay, mean_rate, peak_keep, eps = settings
    grad = _direction(parameter, grad, decay, maximize)
    mean, peak = _moved(mean, grad, mean_rate), _maximum(peak * peak_keep, abs(grad) + eps)
    return _fma(-step_size, mean / peak, parameter), mean, peak


@_update(states=1)
def adagrad_update(parameter: Value, grad: Value, total: Value, *settings: Any, maximize: bool) -> tuple[Value, ...]:
    lr, decay, eps = settings
    grad = _direction(parameter, grad, decay, maximize)
    total = _fma(grad, grad, total)
    return _fma(-lr, grad / (_sqrt(total) + eps), parameter), total


@_update(states=2)
def adadelta_update(
    parameter: Value, grad: Value, square: Value, change_square: Value, *settings: Any, maximize: bool
) -> tuple[Value, ...]:
    lr, decay, keep, rate, eps = settings
    grad = _direction(parameter, grad, decay, maximize)
    square = _with_square(square, grad, keep, rate)
    change = _sqrt(change_square + eps) / _sqrt(square + eps) * grad
    return _fma(-lr, change, parameter), square, _with_square(change_square, change, keep, rate)


def _rmsprop(
    parameter: Value, grad: Value, square: Value, velocity: Any, mean: Any, *settings: Any, maximize: bool
) -> tuple[Value, ...]:
    lr, decay, keep, rate, eps, momentum = settings
    grad = _direction(parameter, grad, decay, maximize)
    square = _with_square(square, grad, keep, rate)
    mean = None if mean is None else _moved(mean, grad, rate)
    direction = grad / (_sqrt(square if mean is None else _fma(-mean, mean, square)) + eps)
    if velocity is not None:
        direction = velocity = _fma(momentum, velocity, direction)
    return _fma(-lr, direction, parameter), *(state for state in (square, velocity, mean) if state is not None)


RMSPROP_UPDATES = {states: _primitive(_rmsprop, f"rmsprop_{states}", states) for states in (1, 2, 3)}


@_update(states=1)
def asgd_update(parameter: Value, grad: Value, average: Value, *settings: Any, maximize: bool) -> tuple[Value, ...]:
    lr, decay, shrink, rate = settings
    parameter = _fma(-lr, _direction(parameter, grad, decay, maximize), parameter * shrink)
    return parameter, _where(rate < 1, _moved(average, parameter, rate), parameter)


@_update(states=2)
def rprop_update(
    parameter: Value, grad: Value, previous: Value, size: Value, *settings: Any, maximize: bool
) -> tuple[Value, ...]:
    shrink, grow, least, most = settings
    grad = _direction(parameter, grad, None, maximize)
    agreement = grad * previous
    size = _where(agreement > 0, size * grow, _where(agreement < 0, size * shrink, size))
    size = _where(size > least, _where(size < most, size, most), least)
    grad = _where(~(agreement < 0), grad, 0.0)
    return _where(grad > 0, parameter - size, _where(grad < 0, parameter + size, parameter)), grad, size
