"""Choosing each layer's scales from the inputs that it really gets."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .._core.random import Generator
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._ops.creation import linspace
from .._ops.joining import cat
from .._ops.sampling import randint
from ..nn import Identity, Module
from .folding import fold_norms, is_foldable, replace, run
from .layers import MOST_SUM, QuantizedLayer, can_quantize, shared_sums

_SAMPLE = 1 << 16  # values kept of a layer's inputs
_NARROWEST, _RANGES = 0.2, 17  # the ranges tried, as shares of the widest seen


class _Observer:
    """A forward pre-hook that keeps the extremes of a layer's inputs, each channel's mean, and a sample."""

    def __init__(self, name: str) -> None:
        self.name, self.low, self.high, self.calls = name, 0.0, 0.0, 0
        self.sample: Any = None
        self.means: Any = 0
        self.generator = Generator().manual_seed(0)

    def __call__(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        x = (args[0] if args else kwargs["input"]).float()
        if not x.numel():
            return
        low, high = float(x.min()), float(x.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            raise ValueError(f"quantize: the calibration data gives layer {self.name!r} an input that is not finite")
        self.low, self.high, self.calls = min(self.low, low), max(self.high, high), self.calls + 1
        self.means += x.movedim(1 - layer.weight.ndim, 0).reshape(layer.weight.shape[1], -1).mean(1)
        drawn = x.flatten()[randint(x.numel(), (_SAMPLE,), generator=self.generator)]
        fresh = max(1, _SAMPLE // self.calls)  # so that every call weighs about the same
        if self.sample is not None:
            kept = randint(_SAMPLE, (_SAMPLE - fresh,), generator=self.generator)
            drawn = cat([drawn[:fresh], self.sample[kept]])
        self.sample = drawn

    def levels(self) -> tuple[float, float]:
        """The levels for each unit and the level of zero that leave the sample the least squared error."""
        span = self.high - self.low or 1.0
        zero, choices = round(-255 * self.low / span), 255 / span / linspace(1, _NARROWEST, _RANGES).unsqueeze(1)
        restored = ((self.sample * choices + zero).round().clamp(0, 255) - zero) / choices
        return float(choices[(restored - self.sample).square().mean(1).argmin()]), zero


def _fill(goal: Any, layer: Any, seen: _Observer) -> None:
    weight, (levels_per_unit, zero) = layer.weight.float(), seen.levels()
    if not weight.isfinite().all():
        raise ValueError(f"quantize: layer {seen.name!r} has weights that are not finite")
    step = (shared_sums(weight) / (MOST_SUM - 2)).clamp(min=1e-30)  # rounding may add a half to each of four
    steps = step.view(-1, *[1] * (weight.ndim - 1))
    goal.weight.copy_((weight / steps).round())
    goal.levels_per_unit.fill_(levels_per_unit)
    goal.zero.fill_(zero)
    goal.scale.copy_(step / levels_per_unit)
    # What rounding the weights takes from the mean output is given back through the bias.
    lost = (weight - goal.weight * steps).reshape(*weight.shape[:2], -1).sum(2) @ (seen.means / seen.calls)
    goal.bias.copy_(lost if layer.bias is None else lost + layer.bias)


def _observe(model: Module, layers: Mapping[str, Module], batches: Iterable[Any]) -> dict[str, _Observer]:
    observers = {name: _Observer(name) for name in layers}
    hooks = [layers[name].register_forward_pre_hook(each, with_kwargs=True) for name, each in observers.items()]
    for batch in batches:
        run(model, batch)
    for hook in hooks:
        hook.remove()
    return {name: each for name, each in observers.items() if each.calls}


def _calibrated(model: Module, layers: Mapping[str, Module], calibration: Any) -> dict[str, Module]:
    batches = iter([calibration] if isinstance(calibration, Tensor) else calibration)
    first = list(itertools.islice(batches, 1))
    for batch in first:
        fold_norms(model, layers.values(), batch)
    observers = _observe(model, layers, itertools.chain(first, batches))
    found: dict[str, Module] = {name: QuantizedLayer(layers[name]) for name in observers}
    for name, seen in observers.items():
        _fill(found[name], layers[name], seen)
    return found


def quantize(
    model: Module,
    calibration: Iterable[Any] | None = None,
    *,
    skip: Collection[str] = (),
    state_dict: Mapping[str, Any] | None = None,
) -> Module:
    """A copy of `model` for inference, whose linear layers and convolutions compute in 8-bit integers.

    `calibration` gives typical batches, each a tensor, or the model's arguments as a tuple or a dict. The layers
    named in `skip` stay in floats, and so do grouped ones and those whose input channels are not a multiple of four.
    A batch norm after a quantized layer is folded into it. To restore a quantized model, pass its `state_dict` instead.
    `compile` the result, which fuses its steps.
    """
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a module, not {type(model).__name__}")
    if (calibration is None) == (state_dict is None):
        raise TypeError("quantize: give either calibration batches, or the state_dict of a model quantized before")
    model, skip = copy.deepcopy(model).eval().requires_grad_(False), {skip} if isinstance(skip, str) else set(skip)
    if unknown := skip - dict(model.named_modules()).keys():
        raise ValueError(f"quantize: skip names {sorted(unknown)}, which are not layers of the model")
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if can_quantize(layer) and not any(f"{name}.".startswith(f"{skipped}.") for skipped in skip)
    }
    found: dict[str, Module]
    if state_dict is not None:
        norms = {name: layer for name, layer in model.named_modules() if is_foldable(layer)}
        replace(
            model, {id(norm): Identity() for name, norm in norms.items() if f"{name}.running_var" not in state_dict}
        )
        found = {
            name: QuantizedLayer(layer) for name, layer in layers.items() if f"{name}.zero".lstrip(".") in state_dict
        }
    else:
        with no_grad():
            found = _calibrated(model, layers, calibration)
    if not found:
        cause = "the calibration data or state_dict reached none of them" if layers else "it has none that can be"
        raise ValueError(f"quantize: no linear layer or convolution of the model was quantized, since {cause}")
    model = replace(model, {id(layers[name]): layer.eval() for name, layer in found.items()})
    if state_dict is not None:
        model.load_state_dict(state_dict)
    return model
