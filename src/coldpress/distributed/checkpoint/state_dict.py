"""State dicts whose keys are the same however a model is wrapped or sharded: its parameters' plain names."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from ..._base import trees
from ..._core.tensor import Tensor
from ..._ranks import groups
from ..._ranks.objects import from_all, from_root
from ..._ranks.shards import ShardedTensor
from ...nn import Module
from ...nn.parallel import DistributedDataParallel
from ...optim.optimizer import Optimizer, _all_parameters
from ..optim import ZeroRedundancyOptimizer

__all__ = [
    "StateDictOptions", "get_model_state_dict", "get_optimizer_state_dict", "get_state_dict", "set_model_state_dict",
    "set_optimizer_state_dict", "set_state_dict",
]  # fmt: skip
_Optimizers = Optimizer | Iterable[Optimizer]


@dataclasses.dataclass
class StateDictOptions:
    """With `full_state_dict`, every rank gets whole tensors; or with `cpu_offload` too, only rank 0 gets any.

    With `broadcast_from_rank0`, only rank 0's state dict is looked at when it is set.
    """

    full_state_dict: bool = False
    cpu_offload: bool = False
    ignore_frozen_params: bool = False
    strict: bool = True
    broadcast_from_rank0: bool = False


class ParameterState(dict[str, Any]):
    """An optimizer's state for `parameter`. Loading fills it with all that was saved, as a new optimizer has none."""

    def __init__(self, parameter: Tensor, state: dict[str, Any]) -> None:
        super().__init__(state)
        self.parameter = parameter

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def unwrapped(model: Module) -> Module:
    return unwrapped(model.module) if isinstance(model, DistributedDataParallel) else model


def own_state_of(optimizer: Optimizer) -> dict[str, Any]:
    """Its state dict, with a `ParameterState` for each parameter that this rank updates."""
    is_spread = isinstance(optimizer, ZeroRedundancyOptimizer)
    parameters = _all_parameters(optimizer.param_groups)
    saved = optimizer._own_state_dict() if is_spread else optimizer.state_dict()  # type: ignore[attr-defined]
    owns = optimizer._owns() if is_spread else [True] * len(parameters)  # type: ignore[attr-defined]
    states = {n: ParameterState(x, saved["state"].get(n, {})) for n, x in enumerate(parameters) if owns[n]}
    return saved | {"state": saved["state"] | states}


def _finished(state: dict[str, Any], options: StateDictOptions | None) -> dict[str, Any]:
    if options is None or not (options.full_state_dict or options.cpu_offload):
        return state
    keeps = not (options.full_state_dict and options.cpu_offload and groups.is_initialized() and groups.get_rank())

    def finish(x: Any) -> Any:
        if isinstance(x, ShardedTensor):
            x = x.full_tensor() if options.full_state_dict else x._shard.marked(x.cpu())
        return None if not keeps else x.cpu() if options.cpu_offload and isinstance(x, Tensor) else x

    result = trees.mapped(finish, state)
    return result if keeps else {}


def _as_given(state: dict[str, Any], options: StateDictOptions | None) -> dict[str, Any]:
    if options is None or not options.broadcast_from_rank0 or not groups.is_initialized():
        return state
    return from_root(groups.own_group("set_state_dict", None), "the broadcast of a state dict", state)


def get_model_state_dict(model: Module, *, options: StateDictOptions | None = None) -> dict[str, Any]:
    """Sharded parameters stay so, unless `options` ask for whole ones."""
    state = unwrapped(model).state_dict()
    if options is not None and options.ignore_frozen_params:
        for name, parameter in unwrapped(model).named_parameters(remove_duplicate=False):
            if not parameter.requires_grad:
                state.pop(name, None)
    return _finished(state, options)


def set_model_state_dict(
    model: Module, model_state_dict: dict[str, Any], *, options: StateDictOptions | None = None
) -> Any:
    """Its tensors may be whole or sharded."""
    return unwrapped(model).load_state_dict(_as_given(model_state_dict, options), options is None or options.strict)


def _with_names(model: Module, optimizers: _Optimizers) -> list[tuple[Optimizer, list[str]]]:
    names = {parameter: name for name, parameter in unwrapped(model).named_parameters()}
    listed = [optimizers] if isinstance(optimizers, Optimizer) else list(optimizers)
    if not all(parameter in names for each in listed for parameter in _all_parameters(each.param_groups)):
        raise ValueError("the optimizer has a parameter that is not the model's")
    return [(each, [names[parameter] for parameter in _all_parameters(each.param_groups)]) for each in listed]


def get_optimizer_state_dict(
    model: Module, optimizers: _Optimizers, *, options: StateDictOptions | None = None
) -> dict[str, Any]:
    """The optimizers' state and groups together, with parameters' names in place of their numbers."""
    state: dict[str, Any] = {}
    param_groups = []
    for optimizer, names in _with_names(model, optimizers):
        own = own_state_of(optimizer)
        parts = [own["state"]]
        if options is not None and options.full_state_dict and isinstance(optimizer, ZeroRedundancyOptimizer):
            parts = from_all(optimizer.process_group, "get_optimizer_state_dict", own["state"])
        state |= {names[number]: values for part in parts for number, values in sorted(part.items())}
        param_groups += [group | {"params": [names[n] for n in group["params"]]} for group in own["param_groups"]]
    return _finished({"state": state, "param_groups": param_groups}, options)


def set_optimizer_state_dict(
    model: Module, optimizers: _Optimizers, optim_state_dict: dict[str, Any], *, options: StateDictOptions | None = None
) -> None:
    """Its tensors may be whole or sharded."""
    saved = _as_given(optim_state_dict, options)
    saved_groups = iter(saved["param_groups"])
    for optimizer, names in _with_names(model, optimizers):
        own_groups = [group for _, group in zip(optimizer.param_groups, saved_groups)]
        if _all_parameters(own_groups) != names:
            raise ValueError("set_optimizer_state_dict: the saved groups hold other parameters than the optimizer's")
        state = {name: dict(saved["state"][name]) for name in names if saved["state"].get(name)}
        optimizer.load_state_dict({"state": state, "param_groups": own_groups})


def get_state_dict(
    model: Module, optimizers: _Optimizers, *, options: StateDictOptions | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    return get_model_state_dict(model, options=options), get_optimizer_state_dict(model, optimizers, options=options)


def set_state_dict(
    model: Module,
    optimizers: _Optimizers,
    *,
    model_state_dict: dict[str, Any],
    optim_state_dict: dict[str, Any],
    options: StateDictOptions | None = None,
) -> Any:
    set_optimizer_state_dict(model, optimizers, optim_state_dict, options=options)
    return set_model_state_dict(model, model_state_dict, options=options)
