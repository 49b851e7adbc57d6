"""Weight norm as a hook: a weight is learned as a length `weight_g` and a direction `weight_v`."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from ..._ops.layer_forms import norm_except_dim
from ..modules._hooks import discard
from ..parameter import Parameter

__all__ = ["remove_weight_norm", "weight_norm"]


def _with_length(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / norm_except_dim(direction, 2, dim))


class _Recomputing:
    """A forward pre-hook that sets the attribute `name` from the tensors whose names add `suffixes` to it."""

    name: str
    suffixes: tuple[str, ...]

    def __init__(self, module: Any, name: str) -> None:
        if any(isinstance(hook, type(self)) and hook.name == name for hook in module._forward_pre_hooks.values()):
            raise RuntimeError(f"{type(self).__name__} is already applied to {name!r}")
        self.name = name

    def compute_weight(self, module: Any, do_power_iteration: bool = False) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    @classmethod
    def take_off(cls, module: Any, name: str) -> Any:
        hooks = discard(module._forward_pre_hooks, lambda hook: isinstance(hook, cls) and hook.name == name)
        if not hooks:
            raise ValueError(f"{cls.__name__} is not applied to {name!r} of this {type(module).__name__}")
        weight = hooks[0].compute_weight(module)
        for suffix in ("", *cls.suffixes):
            delattr(module, name + suffix)
        module.register_parameter(name, Parameter(weight))
        return module


class WeightNorm(_Recomputing):
    suffixes = ("_g", "_v")

    def __init__(self, module: Any, name: str, dim: int) -> None:
        super().__init__(module, name)
        self.dim = dim

    def compute_weight(self, module: Any, do_power_iteration: bool = False) -> Tensor:
        return _with_length(getattr(module, f"{self.name}_v"), getattr(module, f"{self.name}_g"), self.dim)


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    """Learn a parameter as a direction, and a length for each slice along `dim` (Salimans and Kingma, 2016)."""
    hook, weight = WeightNorm(module, name, -1 if dim is None else dim), getattr(module, name)
    length = norm_except_dim(weight, 2, hook.dim)
    del module._parameters[name]
    module.register_parameter(f"{name}_g", Parameter(length))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: Any, name: str = "weight") -> Any:
    """Make the weight a plain parameter again, with its present value."""
    return WeightNorm.take_off(module, name)
