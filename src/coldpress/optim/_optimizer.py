"""What all optimizers share: parameter groups, state, and state dicts."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from .._core.state import enable_grad, no_grad
from .._core.tensor import Tensor
from .._ops.gradients import clear_gradients


def require_not_negative(**settings: Any) -> None:
    for name, value in settings.items():
        if not value >= 0:
            raise ValueError(f"Invalid {name}: {value}; it must not be negative")


class Optimizer:
    """`params` is tensors, or groups: dictionaries with "params" and any settings that differ from `defaults`."""

    def __init__(self, params: Iterable[Any], defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or of dicts, not one tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        groups = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("an optimizer's parameters must be in an ordered collection, not a set")
        parameters = param_group["params"] = [given] if isinstance(given, Tensor) else list(given)
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"an optimizer can only optimize tensors, not a {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError("can't optimize a non-leaf Tensor")
        if not set(self._parameters()).isdisjoint(parameters):
            raise ValueError("some parameters appear in more than one parameter group")
        for name, default in self.defaults.items():
            param_group.setdefault(name, default)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self._parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. A `closure` is called first, and its result returned."""
        loss = None if closure is None else enable_grad()(closure)()
        with no_grad():
            for group in self.param_groups:
                self._update([parameter for parameter in group["params"] if parameter._grad is not None], group)
        return loss

    def _update(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its number."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        groups = [{**group, "params": [numbers[p] for p in group["params"]]} for group in self.param_groups]
        return {"state": {numbers[p]: state for p, state in self.state.items()}, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = copy.deepcopy(state_dict)
        sizes = [[len(group["params"]) for group in groups] for groups in (saved["param_groups"], self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"the state dict has groups of {sizes[0]} parameters, but this optimizer has {sizes[1]}")
        parameters = dict(
            zip((number for group in saved["param_groups"] for number in group["params"]), self._parameters())
        )
        self.state = defaultdict(dict)
        for number, state in saved["state"].items():
            parameter = parameters[number]
            for name, value in state.items():
                follows = name != "step" and isinstance(value, Tensor) and value.is_floating_point()
                self.state[parameter][name] = value.to(parameter.dtype) if follows else value
        for group, settings in zip(self.param_groups, saved["param_groups"]):
            group.update(settings, params=group["params"])

    def __repr__(self) -> str:
        groups = [{name: value for name, value in group.items() if name != "params"} for group in self.param_groups]
        return f"{type(self).__name__}({', '.join(map(str, groups))})"
