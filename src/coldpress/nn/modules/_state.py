"""Saving and loading a module's state."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..._core.handles import RemovableHandle
from ..._core.tensor import Tensor
from ..parameter import Parameter, is_lazy
from ._hooks import Hook, Hooks, add

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class StatefulModule:
    """`Module`'s state dict. A subclass may override `_save_to_state_dict` and `_load_from_state_dict`."""

    _version = 1  # saved in the state dict's `_metadata`, for classes whose keys have changed
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before the state is gathered."""
        return add(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` afterwards. It may change the state in place."""
        return add(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, *arguments)` with the arguments of `_load_from_state_dict`, before it loads."""
        return add(self._load_state_dict_pre_hooks, hook)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return add(self._load_state_dict_pre_hooks, hook, with_module=with_module)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may change the two lists in place."""
        return add(self._load_state_dict_post_hooks, hook)

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any object in the state dict."""
        raise RuntimeError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{type(self).__name__} does not define set_extra_state")

    def _overrides(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(StatefulModule, name)

    def _own_state(self) -> dict[str, Tensor]:
        both, skipped = (*self._parameters.items(), *self._buffers.items()), self._non_persistent_buffers_set
        return {name: tensor for name, tensor in both if tensor is not None and name not in skipped}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if self._overrides("get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """Parameters and persistent buffers by name. The tensors share their memory with the module."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            changed = hook(self, destination, prefix, metadata)
            destination = destination if changed is None else changed
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors, not its children's, and add what is wrong to the three lists."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        own: dict[str, Any] = self._own_state()
        if self._overrides("set_extra_state"):
            own[EXTRA_STATE] = None
        for name, tensor in own.items():
            if tensor is not None and tensor._shard is not None and prefix + name in state_dict:
                state_dict[prefix + name] = tensor._shard.own(state_dict[prefix + name])
            if prefix + name not in state_dict:
                missing_keys += [prefix + name] * strict
            elif tensor is not None and (fault := _misfit(prefix + name, state_dict[prefix + name], tensor)):
                error_msgs.append(fault)
            elif not local_metadata.get("rehearsal"):
                self._take(name, tensor, state_dict[prefix + name], local_metadata.get("assign_to_params_buffers"))
        for key in state_dict if strict else ():
            head, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and head not in (self._modules if dot else own):
                unexpected_keys.append(key)

    def _take(self, name: str, tensor: Any, given: Any, assign: bool | None) -> None:
        if tensor is None:
            self.set_extra_state(given)
        elif is_lazy(given):
            return
        elif not assign:
            if is_lazy(tensor):
                tensor.materialize(given.shape)
            tensor.detach().copy_(given.detach().reshape(tensor.shape))
        elif isinstance(tensor, Parameter):
            parameter = given if isinstance(given, Parameter) else Parameter(given, False)
            setattr(self, name, parameter.requires_grad_(tensor.requires_grad))
        else:
            setattr(self, name, given)

    def _tree(self) -> Iterator[StatefulModule]:
        yield self
        for child in self._modules.values():
            if child is not None:
                yield from child._tree()

    def _loads_plainly(self) -> bool:
        """Whether only our own code runs while it loads, so that it is safe to rehearse."""
        is_ours = type(self)._load_from_state_dict.__module__.startswith(__package__)
        return is_ours and not (self._load_state_dict_pre_hooks or self._load_state_dict_post_hooks)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values in; or with `assign`, keep the given tensors themselves.

        If anything is wrong with `state_dict`, nothing is copied, unless a hook or a subclass takes part in loading.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a mapping of names to tensors, not {type(state_dict).__name__}")
        if all(module._loads_plainly() for module in self._tree()):
            _load(self, state_dict, strict, {"rehearsal": True})
        return _load(self, state_dict, strict, {"assign_to_params_buffers": True} if assign else {})


def _misfit(key: str, given: Any, tensor: Tensor) -> str | None:
    if not isinstance(given, Tensor):
        return f"{key} must be a tensor, not {type(given).__name__}"
    if is_lazy(tensor):
        return None
    if is_lazy(given):
        return f"{key} is uninitialized"
    if given.shape != tensor.shape and (given.shape, tensor.shape) != ((1,), ()):  # scalars were once saved as vectors
        return f"size mismatch for {key}: {tuple(given.shape)} given, {tuple(tensor.shape)} in the model"
    return None


def _load(
    root: StatefulModule, state_dict: Mapping[str, Any], strict: bool, options: dict[str, Any]
) -> IncompatibleKeys:
    keys, metadata = IncompatibleKeys([], []), getattr(state_dict, "_metadata", None) or {}
    errors: list[str] = []

    def visit(module: StatefulModule, state: dict[str, Any], prefix: str) -> None:
        module._load_from_state_dict(state, prefix, {**metadata.get(prefix[:-1], {}), **options}, True, *keys, errors)
        for name, child in module._modules.items():
            if child is not None:
                inner = f"{prefix}{name}."
                visit(child, {key: value for key, value in state.items() if key.startswith(inner)}, inner)
        for hook in list(module._load_state_dict_post_hooks.values()):
            hook(module, keys)

    visit(root, OrderedDict(state_dict), "")
    problems = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names) + ". "
        for kind, names in zip(("Missing", "Unexpected"), keys)
        if names and strict
    ]
    if problems or errors:
        title = f"Error(s) in loading state_dict for {type(root).__name__}:"
        raise RuntimeError("\n\t".join([title, *problems, *errors]))
    return keys
