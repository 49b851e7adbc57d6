"""`Module`: a tree of parameters, buffers and other modules, with a `forward`."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, Self

from ..._base import dtypes
from ..._base.layout import MemoryFormat
from ..._compiler.compiled import compile, compile_function
from ..._core.handles import RemovableHandle
from ..._core.state import no_grad
from ..._core.tensor import Tensor
from ..._ops.conversion import cuda_device, parse_destination
from ..._ops.creation import empty_like
from ..._ops.gradients import clear_gradients
from ..parameter import Buffer, Parameter, is_lazy
from . import _hooks
from ._hooks import Hook, HookedModule, after_backward, after_forward, before_backward, before_forward
from ._state import IncompatibleKeys, StatefulModule

__all__ = [
    "Module", "register_module_backward_hook", "register_module_buffer_registration_hook",
    "register_module_forward_hook", "register_module_forward_pre_hook", "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook", "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]  # fmt: skip
_IncompatibleKeys = IncompatibleKeys
_REGISTRIES = ("_parameters", "_buffers", "_modules")
_HOOKS = (
    "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks", "_state_dict_pre_hooks",
    "_state_dict_hooks", "_load_state_dict_pre_hooks", "_load_state_dict_post_hooks",
)  # fmt: skip


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module(HookedModule, StatefulModule):
    """The base of all networks. Assign parameters and other modules as attributes, and define `forward`."""

    training: bool
    call_super_init = False  # whether `__init__` goes on to the classes after this one
    _compiled_call: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}.__init__() got unexpected arguments: {[*args, *kwargs]}")
        vars(self).update(training=True, _parameters={}, _buffers={}, _modules={}, _non_persistent_buffers_set=set())
        vars(self).update({name: OrderedDict() for name in _HOOKS})
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def _undefined(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    forward: Callable[..., Any] = _undefined

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._compiled_call is not None:
            return self._compiled_call(self, args, kwargs)
        own = self._forward_pre_hooks or self._forward_hooks or self._backward_pre_hooks or self._backward_hooks
        if own or before_forward or after_forward or before_backward or after_backward:
            return _hooks.call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs) if kwargs else self.forward(*args)

    def compile(self, **options: Any) -> None:
        """Make this module's own calls compiled, as `coldpress.compile` does for a twin of it."""
        self._compiled_call = compile(_hooks.call_with_hooks, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled_call"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for registry in _REGISTRIES:
            if name in (members := attributes.get(registry, ())):
                return members[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        home = next((registry for registry in _REGISTRIES if name in attributes.get(registry, ())), None)
        wanted = _registry_for(value)
        if wanted is None and home is None:
            object.__setattr__(self, name, value)
            return
        # A name may go from a buffer to a module, and from either to a parameter, but not back.
        wanted = next(registry for registry in ("_parameters", "_modules", "_buffers") if registry in (wanted, home))
        if home not in (None, wanted):
            delattr(self, name)
        attributes.pop(name, None)
        if wanted == "_parameters":
            self.register_parameter(name, value)
        elif wanted == "_modules":
            self._register(wanted, name, value, may_shadow=True)
        else:
            persistent = getattr(value, "_persistent_buffer", name not in self._non_persistent_buffers_set)
            self.register_buffer(name, value, persistent)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in self.__dict__[registry]:
                del self.__dict__[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        registered = [name for registry in _REGISTRIES for name in self.__dict__[registry] if name.isidentifier()]
        return [*super().__dir__(), *registered]

    def _register(self, registry: str, name: str, value: Any, may_shadow: bool = False) -> None:
        if registry not in self.__dict__:
            raise AttributeError(f"cannot assign '{name}' before Module.__init__() is called")
        kind = {"_parameters": Parameter, "_buffers": Tensor, "_modules": Module}[registry]
        if not (value is None or isinstance(value, kind)):
            raise TypeError(
                f"cannot assign a {type(value).__name__} to '{name}', which holds a {kind.__name__} or None"
            )
        if not isinstance(name, str):
            raise TypeError(f"a name in a module must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a name in a module cannot be empty or contain a dot: {name!r}")
        if name not in self.__dict__[registry] and not may_shadow and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        for hook in list(_hooks.on_registering[registry].values()):
            changed = hook(self, name, value)
            value = value if changed is None else changed
        self.__dict__[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that is not learned. It is in the `state_dict` if it is `persistent`."""
        self._register("_buffers", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        self.add_module(name, module)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen: set[int] = set()
        for name, module in self._modules.items():
            if module is not None and id(module) not in seen:
                seen.add(id(module))
                yield name, module

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it."""
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, module in self._modules.items():
                if module is not None:
                    yield from module.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(None, "", remove_duplicate))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path such as "layers.0.norm"."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"'{name}' in '{target}' is not a module")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. If `strict`, there must be one there already."""
        if not target or not isinstance(module, Module):
            raise ValueError(f"set_submodule: expected a path and a module, not {target!r} and {type(module).__name__}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        if not isinstance(found := getattr(self.get_submodule(path), name), Parameter):
            raise AttributeError(f"'{target}' is not a parameter")
        return found

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        if name not in (buffers := self.get_submodule(path)._buffers):
            raise AttributeError(f"'{target}' is not a buffer")
        return buffers[name]

    def _named(self, registry: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        seen: set[int] = set()
        for path, module in self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name, tensor in module.__dict__[registry].items():
                if tensor is not None and not (remove_duplicate and id(tensor) in seen):
                    seen.add(id(tensor))
                    yield _joined(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def train(self, mode: bool = True) -> Self:
        """Switch dropout, batch norm and the like to training, here and below."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module below, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Replace every tensor by `fn` of it. Parameters stay the same objects, so optimizers still hold them."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for parameter in self._parameters.values():
                for tensor in () if parameter is None else (parameter, parameter.grad):
                    if tensor is not None and (converted := fn(tensor)) is not tensor:
                        tensor.data = converted
            for name, buffer in self._buffers.items():
                if is_lazy(buffer):
                    buffer.data = fn(buffer)
                elif buffer is not None:
                    self._buffers[name] = fn(buffer)
        return self

    def to(
        self,
        *args: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Self:
        """Move the parameters and buffers, and convert the floating-point ones, in place."""
        place, goal = parse_destination(args, device, dtype)
        if goal is not None and not (goal.is_floating_point or goal.is_complex):
            raise TypeError(f"Module.to accepts only floating-point and complex dtypes, not {goal}")
        ranks = {MemoryFormat.channels_last: (4,), MemoryFormat.channels_last_3d: (5,)}.get(memory_format, (4, 5))  # type: ignore[arg-type]

        def convert(tensor: Tensor) -> Tensor:
            wanted = goal if tensor.is_floating_point() or tensor.is_complex() else None
            return tensor.to(place, wanted, memory_format=memory_format if tensor.ndim in ranks else None)

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Give every parameter and buffer new memory, with arbitrary contents."""
        return self._apply(lambda tensor: empty_like(tensor, device=device), recurse)

    def share_memory(self) -> Self:
        return self._apply(lambda tensor: tensor.share_memory_())

    def type(self, dst_type: Any) -> Self:
        """Convert every parameter and buffer, integers included."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def _with_floats_as(self, dtype: dtypes.DType) -> Self:
        return self._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def float(self) -> Self:
        return self._with_floats_as(dtypes.float32)

    def double(self) -> Self:
        return self._with_floats_as(dtypes.float64)

    def half(self) -> Self:
        return self._with_floats_as(dtypes.float16)

    def bfloat16(self) -> Self:
        return self._with_floats_as(dtypes.bfloat16)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        return self.to(cuda_device(device))

    def extra_repr(self) -> str:
        """What `repr` shows of the module's own settings."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        lines = [*self.extra_repr().splitlines(), *self._child_lines()]
        body = "\n".join(lines)
        if self._modules or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{self._get_name()}({body})"

    def _compiled_twin(self, history: Any = None) -> Module:
        """A module of a subclass that compiles its calls, and that shares this one's every attribute."""
        cls = type(self)
        calls = {
            "__call__": compile_function(cls.__call__, history),
            "__reduce_ex__": _reduce_twin,
            "_orig_mod": property(_original),
        }
        twin = object.__new__(type(cls)(cls.__name__, (cls,), {"__module__": cls.__module__, **calls}))  # type: ignore[misc]
        object.__setattr__(twin, "__dict__", self.__dict__)
        return twin


def _original(twin: Module) -> Module:
    original: Module = object.__new__(type(twin).__mro__[1])
    object.__setattr__(original, "__dict__", twin.__dict__)
    return original


def _reduce_twin(twin: Module, protocol: Any) -> tuple[Any, ...]:
    return Module._compiled_twin, (_original(twin),)


def _registry_for(value: Any) -> str | None:
    if isinstance(value, Tensor):
        return "_parameters" if isinstance(value, Parameter) else "_buffers" if isinstance(value, Buffer) else None
    return "_modules" if isinstance(value, Module) else None


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_forward_pre_hook`, for every module."""
    return _hooks.add(before_forward, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`Module.register_forward_hook`, for every module."""
    return _hooks.add(after_forward, hook, with_kwargs=with_kwargs, always_call=always_call)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_pre_hook`, for every module."""
    return _hooks.add(before_backward, hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """`Module.register_full_backward_hook`, for every module."""
    return _hooks.add(after_backward, hook)


register_module_backward_hook = register_module_full_backward_hook


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` whenever one is registered. It may return another."""
    return _hooks.add(_hooks.on_registering["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` whenever one is registered. It may return another."""
    return _hooks.add(_hooks.on_registering["_buffers"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, submodule)` whenever one is registered. It may return another."""
    return _hooks.add(_hooks.on_registering["_modules"], hook)


def tensors_of(module: Module, *names: str) -> list[Any]:
    """Attributes by name. Reaching a parameter through `__getattr__` costs an exception, and a microsecond."""
    parameters, found = module._parameters, []
    for name in names:
        if name in parameters:
            found.append(parameters[name])
        else:
            found.append(module._buffers[name] if name in module._buffers else getattr(module, name))
    return found
