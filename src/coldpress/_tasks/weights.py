"""A model's state as a run stores it: a tensor that has several names is kept under the first alone."""

from __future__ import annotations

from collections.abc import Mapping

from .. import nn
from .._core.tensor import Tensor


def _first_names(model: nn.Module) -> dict[str, str]:
    firsts: dict[int, str] = {}
    return {name: firsts.setdefault(id(tensor), name) for name, tensor in model.state_dict(keep_vars=True).items()}


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    state = model.state_dict()
    return {name: state[name] for name in dict.fromkeys(_first_names(model).values())}


def load_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    tied = {name: weights[first] for name, first in _first_names(model).items() if first in weights}
    model.load_state_dict(tied | dict(weights))
