"""Modules that learn their sizes from their first input."""

from __future__ import annotations

from typing import Any

from ..parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from ._hooks import discard

__all__ = ["LazyModuleMixin"]


def _initialize(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__}.initialize_parameters left a tensor uninitialized")
    discard(module._forward_pre_hooks, lambda hook: hook is _initialize)
    module.__class__ = module.cls_to_become or type(module)


class LazyModuleMixin:
    """Put it before a module's class. The first call runs `initialize_parameters`, then becomes `cls_to_become`."""

    cls_to_become: type[Any] | None = None

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Call `materialize` on each uninitialized tensor, given `forward`'s arguments."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters")

    def has_uninitialized_params(self: Any) -> bool:
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))


class _LazyLayer(LazyModuleMixin):
    """A layer that is first built with one size at 0. `_shapes` sets that size, and gives its tensors' shapes."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for registry, kind in ((self._parameters, UninitializedParameter), (self._buffers, UninitializedBuffer)):
            for name, tensor in registry.items():
                if tensor is not None and tensor.ndim:
                    registry[name] = kind(device=tensor.device, dtype=tensor.dtype)

    def initialize_parameters(self: Any, input: Any, *args: Any, **kwargs: Any) -> None:
        shapes = self._shapes(input)
        if self.has_uninitialized_params():
            for name, shape in shapes.items():
                if is_lazy(tensor := getattr(self, name)):
                    tensor.materialize(shape)
            self.reset_parameters()

    def reset_parameters(self: Any) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]
