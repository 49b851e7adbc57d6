"""What BERT and GPT-2 share: Hugging Face's settings, and its way to begin the weights."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

from .. import nn
from .._core.tensor import Tensor

_tanh_gelu = functools.partial(nn.functional.gelu, approximate="tanh")
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": nn.functional.gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": nn.functional.relu,
    "silu": nn.functional.silu,
    "swish": nn.functional.silu,
    "tanh": nn.functional.tanh,
}


def activation(setting: str, name: str) -> Callable[[Tensor], Tensor]:
    if name not in _ACTIVATIONS:
        raise ValueError(f"{setting} is {name!r}, and the choices are: {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


def check_numbers(config: Any, *may_be_zero: str) -> None:
    """A configuration comes from a file, where anything can be written."""
    for field in dataclasses.fields(config):
        value, least = getattr(config, field.name), int(field.name not in may_be_zero)
        kind = str(field.type)
        if value is None and "None" in kind:
            continue
        if kind.startswith("int") and not (type(value) is int and value >= least):
            raise ValueError(f"{field.name} must be a whole number from {least}, not {value!r}")
        if kind.startswith("float") and not (type(value) in (int, float) and 0 <= value < math.inf):
            raise ValueError(f"{field.name} must be a number from 0, not {value!r}")


def initialise(model: nn.Module, std: float) -> None:
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=std)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)


def check_tokens(input_ids: Tensor, most: int, past: int = 0) -> None:
    if input_ids.ndim != 2:
        raise ValueError(f"input_ids must be (batch, length), not {tuple(input_ids.shape)}")
    if past + input_ids.shape[1] > most:
        raise ValueError(f"the model reads up to {most} tokens, not {past + input_ids.shape[1]}")


def by_head(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(2, (heads, -1)).transpose(1, 2)
