"""Optimizers whose update is one elementwise pass over each parameter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base import dtypes
from .._core.dispatch import apply_into
from .._core.interop import from_numpy
from .._core.primitive import Params
from .._core.state import thread
from .._core.storage import BORROWED, finish_pending_reads, open_records
from .._core.tensor import Tensor
from .._ops.complex_numbers import view_as_real
from .._ops.creation import zeros_like
from .._ops.elementwise import Elementwise
from .optimizer import Optimizer, ParamsT

Group = dict[str, Any]
State = dict[str, Any]
_NOT_NEGATIVE = ("lr", "eps", "weight_decay", "momentum", "momentum_decay", "lr_decay", "initial_accumulator_value")


def require(name: str, value: Any, holds: Any, rule: str) -> None:
    if not holds:
        raise ValueError(f"Invalid {name} value: {value}; it must {rule}")


def settings_of(arguments: dict[str, Any]) -> Group:
    """An optimizer's defaults, from the `locals()` of its constructor, with the checks that are common to all."""
    settings = {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}
    for name, value in settings.items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"Tensor {name} must be 1-element, not of shape {tuple(value.shape)}")
        if name in _NOT_NEGATIVE and not isinstance(value, (tuple, list)):
            require(name, value, value >= 0, "not be negative")
    if "betas" in settings:
        betas = settings["betas"]
        require("betas", betas, len(betas) == 2, "be a pair")
        for index, beta in enumerate(betas):
            if not 0 <= beta < 1:
                raise ValueError(f"Invalid beta parameter at index {index}: {beta}; it must be at least 0 and below 1")
    return settings


def number(value: Any) -> Any:
    """A setting as a float; but on the tape, a tensor stays one."""
    return value.reshape(()) if thread.grad_enabled and isinstance(value, Tensor) else float(value)


def decay_of(group: Group) -> Any:
    decay = number(group["weight_decay"])
    return decay if isinstance(decay, Tensor) or decay else None


def scalar(state: State, name: str, first: float = 0.0) -> np.ndarray[Any, Any]:
    """A number in the state, to read and write at once.

    It is a tensor, as in PyTorch, but one over a NumPy array, so that keeping it needs no op and no flush.
    """
    value = state.get(name, first)
    if not (isinstance(value, Tensor) and value._storage.outside & BORROWED and not value._storage.owner.ndim):
        wide = dtypes.get_default_dtype() is dtypes.float64
        value = state[name] = from_numpy(np.array(float(value), np.float64 if wide else np.float32))
    if open_records:
        finish_pending_reads(value._storage)
    return value._storage.owner


def next_step(state: State) -> float:
    counter = scalar(state, "step")
    counter[()] = count = counter.item() + 1
    return count


def as_real(tensor: Any) -> Any:
    """Optimizers treat a complex number as two real ones."""
    return view_as_real(tensor) if isinstance(tensor, Tensor) and tensor.is_complex() else tensor


def _apply_generally(primitive: Elementwise, inputs: Sequence[Any], constants: Params, *targets: Tensor) -> None:
    inputs, targets = list(map(as_real, inputs)), tuple(map(as_real, targets))
    if not thread.grad_enabled:
        apply_into(primitive, inputs, constants, *targets)
        return
    results = primitive.body(*(x.clone() if isinstance(x, Tensor) else x for x in inputs), **dict(constants))
    for target, result in zip(targets, results if isinstance(results, tuple) else (results,)):
        target.copy_(result)


def updater(parameters: list[Tensor]) -> Callable[..., Any]:
    """`apply_into`; or what stands in for it if the step is differentiable, or has complex parameters."""
    is_complex = any(dtype.is_complex for dtype in {parameter._layout.dtype for parameter in parameters})
    return _apply_generally if is_complex or thread.grad_enabled else apply_into


class Rule(NamedTuple):
    primitive: Elementwise
    states: tuple[str | None, ...]  # the names of the primitive's state inputs; None for one that is not in use
    settings: Callable[[float, State], tuple[Any, ...]]  # its other inputs, from the step's number
    same_for_all: bool = True  # whether the settings depend on nothing else in the state


class FusedOptimizer(Optimizer):
    """`foreach`, `fused` and `capturable` have no effect: an update is always fused, and `compile` can capture it."""

    def __init__(self, params: ParamsT, arguments: dict[str, Any]) -> None:
        super().__init__(params, settings_of(arguments))

    def _rule(self, group: Group) -> Rule:
        raise NotImplementedError

    def _first(self, name: str, group: Group) -> float:
        """The value that a tensor of the state starts with."""
        return 0.0

    def _filled_state(self, parameter: Tensor, names: Sequence[str], group: Group) -> tuple[Tensor, ...]:
        for name in names:
            if name not in self.state[parameter]:
                tensor = self.state[parameter][name] = zeros_like(parameter)
                if first := self._first(name, group):
                    as_real(tensor).fill_(first)
        return tuple(self.state[parameter][name] for name in names)

    def _update_group(self, parameters: list[Tensor], group: Group) -> None:
        primitive, states, settings_at, same_for_all = self._rule(group)
        names, constants = [name for name in states if name], (("maximize", bool(group.get("maximize"))),)
        update, last_step = updater(parameters), None
        for parameter in parameters:
            state = self.state[parameter]
            step = next_step(state)
            if step != last_step or not same_for_all:
                last_step, settings = step, settings_at(step, state)
            try:
                kept = tuple(map(state.__getitem__, names))
            except KeyError:
                kept = self._filled_state(parameter, names, group)
            inputs = (parameter, parameter._grad, *map(state.get, states), *settings)
            update(primitive, inputs, constants, parameter, *kept)
