"""Making a module's tensor a function of what is really stored and learned."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..modules.container import ModuleDict, ModuleList
from ..modules.module import Module
from ..parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "type_before_parametrizations",
]  # fmt: skip


class _Cache(threading.local):
    values: dict[Module, Tensor] | None = None


_cache = _Cache()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Within it, each parametrized tensor is computed only the first time that it is read."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def _keep(module: Module, name: str, tensor: Tensor) -> None:
    (module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer)(name, tensor)  # type: ignore[arg-type]


def _require_alike(before: Tensor, after: Any) -> None:
    if not isinstance(after, Tensor) or (after.shape, after.dtype) != (before.shape, before.dtype):
        found = after._layout if isinstance(after, Tensor) else type(after).__name__
        raise ValueError(
            f"a parametrization must keep the tensor {before._layout}, not give {found}; or pass unsafe=True"
        )


class ParametrizationList(ModuleList):
    """The functions that make one tensor, and what they start from: `original`, or `original0`, `original1`..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe, before, stored = unsafe, original.detach(), original
        with no_grad():
            for module in reversed(modules):
                with contextlib.suppress(NotImplementedError):
                    stored = module.right_inverse(stored) if hasattr(module, "right_inverse") else stored
        self.is_tensor = isinstance(stored, Tensor)
        self.ntensors = 1 if self.is_tensor else len(stored)
        if self.is_tensor:  # the same object, so that an optimizer that holds it goes on working
            original.data = stored
            _keep(self, "original", original)
        for name, part in () if self.is_tensor else zip(self._names(), stored):
            _keep(self, name, Parameter(part, original.requires_grad) if isinstance(original, Parameter) else part)
        if not unsafe:
            _require_alike(before, self())

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{number}" for number in range(self.ntensors)]

    def forward(self) -> Tensor:
        values = [getattr(self, name) for name in self._names()]
        for module in self:
            values = [module(*values)]
        return values[0]

    def right_inverse(self, value: Any) -> None:
        """Store what makes the tensor equal `value`."""
        with no_grad():
            for module in reversed(list(self)):
                if not hasattr(module, "right_inverse"):
                    raise RuntimeError(
                        f"the tensor cannot be assigned, since {type(module).__name__} has no right_inverse"
                    )
                value = module.right_inverse(value)
        for name, part in zip(self._names(), [value] if self.is_tensor else value, strict=True):
            getattr(self, name).data = part


def _computed(name: str) -> property:
    def read(module: Any) -> Tensor:
        functions, values = module.parametrizations[name], _cache.values
        if values is None:
            return functions()
        if functions not in values:
            values[functions] = functions()
        return values[functions]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _rebuilt(plain: type[Module], names: Sequence[str]) -> Module:
    return object.__new__(_class_with(plain, names))


def _reduce(module: Any, protocol: Any) -> tuple[Any, ...]:
    return _rebuilt, (type_before_parametrizations(module), list(module.parametrizations)), module.__getstate__()


def _class_with(plain: type[Module], names: Sequence[str]) -> Any:
    """A subclass in which each of `names` is a property."""

    def assign(module: Module, name: str, value: Any) -> None:
        (object.__setattr__ if name in names else plain.__setattr__)(module, name, value)

    members = {"__setattr__": assign, "__reduce_ex__": _reduce, **{name: _computed(name) for name in names}}
    return type(f"Parametrized{plain.__name__}", (plain,), members) if names else plain


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor of the module is parametrized, or with no name, whether any is."""
    found = vars(module).get("_modules", {}).get("parametrizations")
    return isinstance(found, ModuleDict) and (len(found) > 0 if tensor_name is None else tensor_name in found)


def type_before_parametrizations(module: Module) -> Any:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """Make a parameter or buffer read as `parametrization` of what it was.

    If that has a `right_inverse`, the tensor keeps its value and can be assigned. Unless `unsafe`, its shape and dtype
    must stay the same.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _require_alike(before, parametrization(before))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = module._parameters.get(tensor_name, module._buffers.get(tensor_name))
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named {tensor_name!r}")
    functions, plain = ParametrizationList([parametrization], original, unsafe), type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    module.__class__ = _class_with(plain, list(module.parametrizations))
    return module


def remove_parametrizations(module: Module, tensor_name: str, leave_parametrized: bool = True) -> Module:
    """Make a tensor plain again: with its present value if `leave_parametrized`, and otherwise with the stored one."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization of {tensor_name!r}")
    functions, plain = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if functions.is_tensor:
        tensor = functions.original
        tensor.data = functions() if leave_parametrized else tensor
    elif leave_parametrized:
        first, value = functions.original0, functions().detach()
        tensor = Parameter(value, first.requires_grad) if isinstance(first, Parameter) else value
    else:
        raise ValueError(f"{tensor_name!r} is made of several tensors, so leave_parametrized must be true")
    module.__class__ = _class_with(plain, [name for name in module.parametrizations if name != tensor_name])
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    _keep(module, tensor_name, tensor)
    return module
