"""What all optimizers share: parameter groups, state, state dicts and hooks."""

from __future__ import annotations

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from .._core.handles import RemovableHandle
from .._core.state import enable_grad, thread
from .._core.tensor import Tensor
from .._ops.gradients import clear_gradients

__all__ = ["Optimizer", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]  # fmt: skip
ParamsT = Iterable[Any]
Hook = Callable[..., Any]
_global_pre_hooks: dict[int, Hook] = {}
_global_post_hooks: dict[int, Hook] = {}


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()  # the default of a setting that every group must be given


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_step_pre_hook`, for all optimizers."""
    return RemovableHandle(_global_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """`register_step_post_hook`, for all optimizers."""
    return RemovableHandle(_global_post_hooks, hook)


def _hooks(optimizer: Optimizer, moment: str) -> Any:
    """Made on demand, since wrappers round an optimizer often subclass it without calling `__init__`."""
    name = f"_optimizer_{moment}_hooks"
    return vars(optimizer)[name] if name in vars(optimizer) else vars(optimizer).setdefault(name, OrderedDict())


def _register(optimizer: Optimizer, moment: str, hook: Hook, prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(_hooks(optimizer, moment), hook)
    _hooks(optimizer, moment).move_to_end(handle.id, last=not prepend)
    return handle


def _through_hooks(optimizer: Optimizer, moment: str, state_dict: dict[str, Any]) -> dict[str, Any]:
    for hook in list(_hooks(optimizer, moment).values()):
        changed = hook(optimizer, state_dict)
        state_dict = state_dict if changed is None else changed
    return state_dict


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        optimizer = args[0]
        if type(optimizer).step is not hooked:  # a subclass's step is calling, and has run the hooks
            return step(*args, **kwargs)
        for hook in (*_global_pre_hooks.values(), *_hooks(optimizer, "step_pre").values()):
            if (changed := hook(optimizer, args, kwargs)) is not None:
                if not (isinstance(changed, tuple) and len(changed) == 2):
                    raise RuntimeError(f"a step's pre-hook must return None or (args, kwargs), not {changed!r}")
                args, kwargs = changed
        result = step(*args, **kwargs)
        for hook in (*_hooks(optimizer, "step_post").values(), *_global_post_hooks.values()):
            hook(optimizer, args, kwargs)
        return result

    vars(hooked)["hooked"] = True
    return hooked


def _use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a step, so that it is on the tape only if the optimizer is `differentiable`."""

    @functools.wraps(step)
    def in_mode(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        before, thread.grad_enabled = thread.grad_enabled, bool(self.defaults.get("differentiable"))
        try:
            return step(self, *args, **kwargs)
        finally:
            thread.grad_enabled = before

    return in_mode


def _default_to_fused_or_foreach(params: Any, differentiable: bool, use_fused: bool = False) -> tuple[bool, bool]:
    """Other libraries' optimizers ask this. On the CPU, neither is the default."""
    return False, False


def _all_parameters(groups: list[dict[str, Any]]) -> list[Any]:
    return [parameter for group in groups for parameter in group["params"]]


def _restored(value: Any, parameter: Tensor, name: Any = None) -> Any:
    """A copy of saved state, with the parameter's device and, for floating-point tensors, its dtype."""
    if isinstance(value, Tensor):
        value = value if parameter._shard is None or name == "step" else parameter._shard.own(value)
        follows = name != "step" and value.is_floating_point() and parameter.is_floating_point()
        return value.detach().to(
            None if name == "step" else parameter.device, parameter.dtype if follows else None, copy=True
        )
    if type(value) in (list, tuple):
        return type(value)(_restored(item, parameter) for item in value)
    if isinstance(value, dict):
        return {key: _restored(item, parameter, key) for key, item in value.items()}
    return copy.deepcopy(value)


def _marked(state: Any, parameter: Any) -> Any:
    """What is shaped like a sharded parameter is sharded too, which a checkpoint must know."""
    if getattr(parameter, "_shard", None) is None or not isinstance(state, dict):
        return state
    return {
        name: parameter._shard.marked(value) if isinstance(value, Tensor) and value.shape == parameter.shape else value
        for name, value in state.items()
    }


class Optimizer:
    """`params` is tensors, named tensors, or groups: dicts with "params" and any settings that differ from `defaults`.

    A subclass defines `step`, and keeps what it needs for each parameter in `self.state[parameter]`.
    """

    _needs_whole_parameters = False  # whether an element's update depends on other elements

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params argument given to the optimizer should be an iterable of Tensors or dicts")
        self.defaults = defaults
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        groups = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "step" in vars(cls) or not hasattr(cls.step, "hooked"):  # its own, or that of a base that is no optimizer
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also called by `load_state_dict`, so that a subclass can bring old state up to date."""
        vars(self).update(state)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if not isinstance(param_group, dict):
            raise TypeError(f"add_param_group: expected a dict, not {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("an optimizer's parameters must be in an ordered collection, not a set")
        entries = [given] if isinstance(given, Tensor) else list(given)
        parameters = param_group["params"] = [entry[1] if isinstance(entry, tuple) else entry for entry in entries]
        if names := [entry[0] for entry in entries if isinstance(entry, tuple)]:
            if len(names) != len(parameters):
                raise ValueError("all optimizer params should be with/without names, but only some have one")
            param_group["param_names"] = names
        if self.param_groups and ("param_names" in param_group) != ("param_names" in self.param_groups[0]):
            raise ValueError("all optimizer param groups should be with/without names, but only some have them")
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"an optimizer can only optimize tensors, not a {type(parameter).__name__}")
            if not (parameter.is_leaf or self.defaults.get("differentiable") or parameter.retains_grad):
                raise ValueError("can't optimize a non-leaf Tensor")
            if self._needs_whole_parameters and parameter._shard is not None:
                raise ValueError(f"{type(self).__name__} needs whole parameters, so it cannot follow fully_shard")
        if len(set(parameters)) != len(parameters):
            warnings.warn("a parameter group with duplicate parameters updates them twice at each step", stacklevel=3)
        if not set(_all_parameters(self.param_groups)).isdisjoint(parameters):
            raise ValueError("some parameters appear in more than one parameter group")
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"a parameter group has no value for the required setting {name!r}")
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(_all_parameters(self.param_groups), set_to_none)

    @_with_hooks
    @_use_grad_for_differentiable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. A `closure` is called first, and its result returned."""
        loss = None if closure is None else enable_grad()(closure)()
        for group in self.param_groups:
            self._update_group([parameter for parameter in group["params"] if parameter._grad is not None], group)
        return loss

    def _update_group(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return new `(args, kwargs)`."""
        return _register(self, "step_pre", hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return _register(self, "step_post", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before a state dict is made."""
        return _register(self, "state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on each state dict that is made. It may return another."""
        return _register(self, "state_dict_post", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before one is loaded. It may return another."""
        return _register(self, "load_state_dict_pre", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` after a state dict is loaded."""
        return _register(self, "load_state_dict_post", hook, prepend)

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its number."""
        for hook in list(_hooks(self, "state_dict_pre").values()):
            hook(self)
        numbers = {parameter: number for number, parameter in enumerate(_all_parameters(self.param_groups))}
        groups = [{**group, "params": [numbers[p] for p in group["params"]]} for group in self.param_groups]
        state = {
            numbers[key] if isinstance(key, Tensor) else key: _marked(value, key) for key, value in self.state.items()
        }
        return _through_hooks(self, "state_dict_post", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take a copy of saved state and settings. Parameters are matched by position, not by name."""
        saved = _through_hooks(self, "load_state_dict_pre", dict(state_dict))
        groups = copy.deepcopy(saved["param_groups"])
        sizes = [[len(group["params"]) for group in each] for each in (groups, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"the state dict has groups of {sizes[0]} parameters, but this optimizer has {sizes[1]}")
        parameters = dict(zip(_all_parameters(groups), _all_parameters(self.param_groups)))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in saved["state"].items():
            state[parameters.get(key, key)] = _restored(value, parameters[key]) if key in parameters else value
        for group, settings in zip(self.param_groups, groups):
            group.update(settings, params=group["params"])
        self.__setstate__({"state": state, "param_groups": self.param_groups})
        for hook in list(_hooks(self, "load_state_dict_post").values()):
            hook(self)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines += [""] * bool(number) + [f"Parameter Group {number}"]
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])
