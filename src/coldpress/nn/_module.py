"""`Module`: a tree of parameters, buffers and other modules, with a `forward`."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from .._base import dtypes
from .._base.layout import MemoryFormat
from .._compiler.compiled import compile_function
from .._core.tensor import Tensor
from .._ops.conversion import parse_destination
from .._ops.gradients import RemovableHandle, clear_gradients
from .parameter import Parameter

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        return f"IncompatibleKeys{tuple(self)}" if any(self) else "<All keys matched successfully>"


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base of all networks. Assign parameters and other modules as attributes, and define `forward`."""

    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _shown: tuple[str, ...] = ()  # the attributes that `repr` lists

    def __init__(self) -> None:
        vars(self).update({registry: {} for registry in (*_REGISTRIES, "_forward_pre_hooks", "_forward_hooks")})
        vars(self).update(training=True, _non_persistent_buffers_set=set())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_hooks):
            return self.forward(*args, **kwargs)
        for hook in list(self._forward_pre_hooks.values()):
            if (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        result = self.forward(*args, **kwargs)
        for hook in list(self._forward_hooks.values()):
            if (changed := hook(self, args, result)) is not None:
                result = changed
        return result

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns, if anything, replaces the arguments."""
        return RemovableHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns, if anything, replaces the output."""
        return RemovableHandle(self._forward_hooks, hook)

    def __getattr__(self, name: str) -> Any:
        attributes = self.__dict__
        for registry in _REGISTRIES:
            if name in attributes.get(registry, ()):
                return attributes[registry][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        home = next((registry for registry in _REGISTRIES if name in attributes.get(registry, ())), None)
        wanted = "_parameters" if isinstance(value, Parameter) else "_modules" if isinstance(value, Module) else home
        if wanted is None:
            object.__setattr__(self, name, value)
            return
        if home is not None and home != wanted and home != "_parameters":
            del attributes[home][name]
        attributes.pop(name, None)
        self._register("_parameters" if home == "_parameters" else wanted, name, value)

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

    def _register(self, registry: str, name: str, value: Any) -> None:
        if registry not in self.__dict__:
            raise AttributeError(f"cannot assign '{name}' before Module.__init__() is called")
        kind = {"_parameters": Parameter, "_buffers": Tensor, "_modules": Module}[registry]
        if not (value is None or isinstance(value, kind)):
            raise TypeError(
                f"cannot assign a {type(value).__name__} to '{name}', which holds a {kind.__name__} or None"
            )
        if not name or "." in name:
            raise KeyError(f"a name in a module cannot be empty or contain a dot: {name!r}")
        if name not in self.__dict__[registry] and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        self.__dict__[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that is not learned. It is in the `state_dict` if it is `persistent`."""
        self._register("_buffers", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module)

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

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"'{name}' in '{target}' is not a module")
        return module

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

    def _state(self) -> Iterator[tuple[str, Tensor]]:
        for path, module in self.named_modules(remove_duplicate=False):
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None and name not in module._non_persistent_buffers_set:
                    yield _joined(path, name), tensor

    def state_dict(self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """Parameters and persistent buffers by name. The tensors share their memory with the module."""
        state = OrderedDict() if destination is None else destination
        state.update((prefix + name, tensor if keep_vars else tensor.detach()) for name, tensor in self._state())
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy values in. If anything is wrong with `state_dict`, nothing is copied."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a mapping of names to tensors, not {type(state_dict).__name__}")
        own = dict(self._state())
        missing = [name for name in own if name not in state_dict and not name.endswith("num_batches_tracked")]
        keys = IncompatibleKeys(missing, [name for name in state_dict if name not in own])
        problems = [
            f"{kind} key(s): {', '.join(names)}"
            for kind, names in zip(("Missing", "Unexpected"), keys)
            if names and strict
        ]
        shared = [(name, tensor, state_dict[name]) for name, tensor in own.items() if name in state_dict]
        for name, tensor, given in shared:
            if not isinstance(given, Tensor):
                problems.append(f"{name} must be a tensor, not {type(given).__name__}")
            elif given.shape != tensor.shape:
                problems.append(
                    f"size mismatch for {name}: {tuple(given.shape)} given, {tuple(tensor.shape)} in the model"
                )
        if problems:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *problems]))
        for _, tensor, given in shared:
            tensor.detach().copy_(given.detach())
        return keys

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

    def to(
        self,
        *args: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Self:
        """Convert the floating-point parameters and buffers in place."""
        goal = parse_destination("to", args, device, dtype)
        if goal is not None and not goal.is_floating_point:
            raise TypeError(f"Module.to accepts only floating-point dtypes, not {goal}")
        rank = 5 if memory_format is MemoryFormat.channels_last_3d else 4
        for owner in (*self.parameters(), *self.buffers()):
            for tensor in (owner, owner.grad):
                if tensor is not None and tensor.is_floating_point():
                    tensor.data = tensor.detach().to(goal, memory_format=memory_format if tensor.ndim == rank else None)
        return self

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        return self.to("cuda")

    def extra_repr(self) -> str:
        """What `repr` shows of the module's own settings."""
        values = [(name, getattr(self, name)) for name in self._shown]
        return ", ".join(f"{name}={value is not None if name == 'bias' else value!r}" for name, value in values)

    def __repr__(self) -> str:
        lines = [*self.extra_repr().splitlines(), *(f"({name}): {child!r}" for name, child in self._modules.items())]
        body = "\n".join(lines)
        if self._modules or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{type(self).__name__}({body})"

    def _compiled_twin(self) -> Module:
        """A module of a subclass that compiles its calls, and that shares this one's every attribute."""
        cls = type(self)
        calls = {"__call__": compile_function(cls.__call__), "__reduce_ex__": _reduce_twin}
        twin = object.__new__(type(cls)(cls.__name__, (cls,), {"__module__": cls.__module__, **calls}))  # type: ignore[misc]
        object.__setattr__(twin, "__dict__", self.__dict__)
        return twin


def _reduce_twin(twin: Module, protocol: Any) -> tuple[Any, ...]:
    original: Module = object.__new__(type(twin).__mro__[1])
    object.__setattr__(original, "__dict__", twin.__dict__)
    return Module._compiled_twin, (original,)
