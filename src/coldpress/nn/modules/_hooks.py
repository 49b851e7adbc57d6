"""A module's hooks: registering them, and calling the module through them."""

from __future__ import annotations

import dataclasses
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from ..._base.layout import Layout
from ..._core import tape
from ..._core.handles import RemovableHandle
from ..._core.state import thread
from ..._core.tensor import Tensor
from ..._ops.creation import zeros

Hook = Callable[..., Any]
Hooks = OrderedDict[int, Any]
# The hooks of all modules. They run before a module's own.
before_forward: Hooks = OrderedDict()
after_forward: Hooks = OrderedDict()
before_backward: Hooks = OrderedDict()
after_backward: Hooks = OrderedDict()
on_registering: dict[str, Hooks] = {name: OrderedDict() for name in ("_parameters", "_buffers", "_modules")}


@dataclasses.dataclass
class WithOptions:
    hook: Hook
    with_kwargs: bool = False
    always_call: bool = False
    with_module: bool = True

    def __call__(self, *args: Any) -> Any:
        return self.hook(*args if self.with_module else args[1:])


def add(hooks: Hooks, hook: Hook, prepend: bool = False, **options: bool) -> RemovableHandle:
    wrapped, earlier = WithOptions(hook, **options), dict(hooks)
    hook = hook if wrapped == WithOptions(hook) else wrapped
    while (handle := RemovableHandle(hooks, hook)).id in earlier:  # an unpickled module brings its own numbers
        hooks[handle.id] = earlier[handle.id]
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


def discard(hooks: Hooks, is_unwanted: Callable[[Any], bool]) -> list[Any]:
    """Remove some hooks, and return them."""
    plain = {key: hook.hook if isinstance(hook, WithOptions) else hook for key, hook in hooks.items()}
    unwanted = {key: hook for key, hook in plain.items() if is_unwanted(hook)}
    for key in unwanted:
        del hooks[key]
    return list(unwanted.values())


class _TapNode(tape.Node):
    """Passes the gradients of several tensors through a callback, together."""

    def __init__(self, callback: Hook, tensors: Sequence[Tensor]) -> None:
        super().__init__("backward_hook", [tape.edge_of(x) for x in tensors], tuple(x._layout for x in tensors))
        self.callback = callback

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        return self.callback(grads)


def _tapped(values: tuple[Any, ...], callback: Callable[[tuple[Any, ...]], Sequence[Any]]) -> tuple[Any, ...]:
    """`callback` gets and returns a gradient or None for every value. With no gradient to come, nothing changes."""
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    if not places:
        return values
    count = len(values)

    def on_gradients(grads: Sequence[Any]) -> list[Any]:
        changed = callback(tuple(map(dict(zip(places, grads)).get, range(count))))
        return [changed[place] for place in places]

    # Copies, so that what follows may write to them in place.
    node = _TapNode(on_gradients, [values[place] for place in places])
    copies = {place: tape.attach(values[place].detach().clone(), node, index) for index, place in enumerate(places)}
    return tuple(copies.get(place, value) for place, value in enumerate(values))


class _BackwardHooks:
    """The backward hooks of one call of a module."""

    def __init__(self, module: Any, before: Sequence[Hook], after: Sequence[Hook]) -> None:
        self.module, self.before, self.after = module, before, after
        self.output_grads: tuple[Any, ...] | None = None
        self.inputs: list[Layout | None] = []
        self.inputs_learn = False

    def tap_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        tapped = _tapped(args, self.at_inputs) if self.after else args
        self.inputs = [arg._layout if isinstance(arg, Tensor) else None for arg in args]
        self.inputs_learn = tapped is not args
        return tapped

    def tap_output(self, result: Any) -> Any:
        if isinstance(result, Tensor):
            return _tapped((result,), self.at_outputs)[0]
        if not isinstance(result, tuple):
            warnings.warn("backward hooks are called only for a module that returns a tensor or a tuple", stacklevel=4)
            return result
        return getattr(type(result), "_make", type(result))(_tapped(result, self.at_outputs))

    def through(self, hooks: Sequence[Hook], grads: tuple[Any, ...], *more: Any) -> tuple[Any, ...]:
        for hook in hooks:
            changed = hook(self.module, grads, *more)
            if changed is not None and len(changed) != len(grads):
                raise RuntimeError(f"a backward hook returned {len(changed)} gradients, not {len(grads)}")
            grads = grads if changed is None else tuple(changed)
        return grads

    def at_outputs(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        self.output_grads = grads = self.through(self.before, grads)
        if not self.inputs_learn and any(grad is not None for grad in self.at_inputs((None,) * len(self.inputs))):
            raise RuntimeError("a backward hook returned a gradient for an input that does not require one")
        return grads

    def at_inputs(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        outputs, self.output_grads = self.output_grads, None
        if self.inputs_learn:  # as in PyTorch, every tensor then shows a gradient
            pairs = zip(grads, self.inputs)
            grads = tuple(
                zeros(like.shape, dtype=like.dtype, device=like.device) if like and x is None else x
                for x, like in pairs
            )
        return grads if outputs is None else self.through(self.after, grads, outputs)


def _takes_kwargs(hook: Hook) -> bool:
    return isinstance(hook, WithOptions) and hook.with_kwargs


def _prepared(module: Any, hook: Hook, args: Any, kwargs: Any) -> Any:
    if _takes_kwargs(hook):
        changed = hook(module, args, kwargs)
        if not (changed is None or (isinstance(changed, tuple) and len(changed) == 2)):
            raise RuntimeError(f"a forward pre-hook with kwargs must return None or (args, kwargs), not {changed!r}")
        return changed or (args, kwargs)
    changed = hook(module, args)
    return args if changed is None else changed if isinstance(changed, tuple) else (changed,), kwargs


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    before = [*before_backward.values(), *module._backward_pre_hooks.values()]
    after = [*after_backward.values(), *module._backward_hooks.values()]
    backward = _BackwardHooks(module, before, after) if (before or after) and thread.grad_enabled else None
    result, called = None, 0

    def forward_hooks() -> list[Hook]:
        return [*after_forward.values(), *module._forward_hooks.values()]

    def finish(hook: Hook) -> Any:
        changed = hook(module, args, kwargs, result) if _takes_kwargs(hook) else hook(module, args, result)
        return result if changed is None else changed

    try:
        for hook in [*before_forward.values(), *module._forward_pre_hooks.values()]:
            args, kwargs = _prepared(module, hook, args, kwargs)
        args = backward.tap_inputs(args) if backward else args
        result = module.forward(*args, **kwargs)
        for hook in forward_hooks():
            called += 1
            result = finish(hook)
    except Exception:
        for hook in forward_hooks()[called:]:
            try:
                result = finish(hook) if isinstance(hook, WithOptions) and hook.always_call else result
            except Exception as second:
                warnings.warn(f"a forward hook raised {second!r} while another error was pending", stacklevel=3)
        raise
    return backward.tap_output(result) if backward else result


class HookedModule:
    """`Module`'s hooks round `forward` and `backward`."""

    _forward_pre_hooks: Hooks
    _forward_hooks: Hooks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns, if anything, replaces the arguments.

        If `with_kwargs`, it is `hook(module, args, kwargs)` and may return both.
        """
        return add(self._forward_pre_hooks, hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns, if anything, replaces the output.

        If `with_kwargs`, those come before the output. If `always_call`, it runs even when `forward` raises.
        """
        return add(self._forward_hooks, hook, prepend, with_kwargs=with_kwargs, always_call=always_call)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when the outputs' gradients are known. It may return others."""
        return add(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when the inputs' gradients are known. It may return others."""
        return add(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook
