"""The tensors that a module keeps."""

from __future__ import annotations

from typing import Any

from .._base.sizes import Size
from .._core.tensor import Tensor, alias
from .._ops.conversion import deep_copy
from .._ops.creation import device_or_own, empty
from .._ops.expose import require_tensor

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class Parameter(Tensor):
    """A tensor that a module lists among its `parameters()` when it is assigned as an attribute."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        source = empty(0) if data is None else require_tensor("Parameter", "data", data)
        return alias(source, cls).requires_grad_(requires_grad)  # type: ignore[return-value]

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        """As in PyTorch, a copy of a model starts with no gradients."""
        return deep_copy(self, memo)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class _BufferType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and hasattr(instance, "_persistent_buffer")


class Buffer(metaclass=_BufferType):
    """Makes a plain tensor that a module lists among its `buffers()` when it is assigned as an attribute."""

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        source = empty(0) if data is None else require_tensor("Buffer", "data", data)
        result = alias(source).requires_grad_(source.requires_grad)
        vars(result)["_persistent_buffer"] = persistent
        return result


class _Uninitialized(Tensor):
    """A placeholder for a tensor whose shape a lazy module has yet to learn."""

    _becomes: type[Tensor]

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary tensor of that shape, with arbitrary contents."""
        self.data = empty(shape, device=device_or_own(device, self), dtype=dtype or self.dtype)
        self.__class__ = self._becomes  # type: ignore[assignment]

    @property
    def shape(self) -> Size:
        raise RuntimeError("an uninitialized tensor has no shape yet; call its module once, or load a state dict")

    def numel(self) -> int:
        raise ValueError("an uninitialized tensor has no elements yet; call its module once, or load a state dict")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, str(self.device), self.dtype), vars(self)


class UninitializedParameter(_Uninitialized, Parameter):
    """A `Parameter` whose shape is not known yet."""

    _becomes = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return alias(empty(0, device=device, dtype=dtype), cls).requires_grad_(requires_grad)


class UninitializedBuffer(_Uninitialized):
    """A buffer whose shape is not known yet."""

    _becomes = Tensor

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Any:
        result = alias(empty(0, device=device, dtype=dtype), cls).requires_grad_(requires_grad)
        vars(result)["_persistent_buffer"] = persistent
        return result


def is_lazy(param: Any) -> bool:
    return isinstance(param, _Uninitialized)
