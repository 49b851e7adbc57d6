"""`Tensor`'s side of autograd."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core import engine, tape
from .._core.handles import RemovableHandle
from .._core.storage import VersionCounter
from .._core.tensor import Tensor, alias
from .expose import attach, method, method_only, require_tensor

__all__ = ["detach"]


@method_only
def requires_grad_(input: Tensor, requires_grad: bool = True) -> Tensor:
    """Set whether `backward` fills this leaf's `.grad`."""
    if requires_grad and not input._layout.dtype._inexact:
        raise RuntimeError(f"only Tensors of floating point and complex dtype can require gradients, not {input.dtype}")
    if _grad_fn(input) is None:
        input._requires_grad = bool(requires_grad)
        input._base = None if requires_grad else input._base
    elif not requires_grad:
        raise RuntimeError("you can only change requires_grad flags of leaf variables; use detach() instead")
    return input


def _grad_fn(input: Tensor) -> tape.Node | None:
    edge = tape.edge_of(input) if tape.is_tracked(input) else None
    return edge[0] if type(edge) is tuple else None


def _is_leaf(input: Tensor) -> bool:
    return _grad_fn(input) is None


def _requires_grad(input: Tensor) -> bool:
    return tape.is_tracked(input)


def _grad(input: Tensor) -> Any:
    return input._grad


def _set_grad(input: Tensor, grad: Tensor | None = None) -> None:
    if grad is not None and (require_tensor("grad", "the value", grad).shape, grad.dtype) != (input.shape, input.dtype):
        raise RuntimeError(f"a gradient {grad._layout} cannot be assigned to a tensor {input._layout}")
    input._grad = grad


def _data(input: Tensor) -> Tensor:
    """The same elements, off the tape. Autograd does not notice writes through it."""
    result = alias(input)
    result._counter = VersionCounter()
    return result


def _set_data(input: Tensor, data: Tensor) -> None:
    if not require_tensor("data", "the value", data).dtype._inexact and input._requires_grad:
        raise RuntimeError(f"the data of a tensor that requires gradients must be floating point, not {data.dtype}")
    input._storage, input._layout, input._offset, input._base = data._storage, data._layout, data._offset, None


attach(property(_requires_grad, requires_grad_), "requires_grad")  # type: ignore[arg-type]
attach(property(_grad, _set_grad, _set_grad), "grad")
attach(property(_grad_fn), "grad_fn")
attach(property(_is_leaf), "is_leaf")
attach(property(_data, _set_data), "data")


@method
def detach(input: Tensor) -> Tensor:
    """The same elements, off the tape."""
    return alias(input)


@method_only
def detach_(input: Tensor) -> Tensor:
    if input._base is not None:
        raise RuntimeError("Can't detach views in-place. Use detach() instead of detach_().")
    input._edge, input._requires_grad = None, False
    return input


@method_only
def backward(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf that it depends on."""
    engine.backward(input, gradient, retain_graph, create_graph, inputs=inputs)


def _hooks(op: str, input: Tensor) -> dict[int, Any]:
    if not tape.is_tracked(input):
        raise RuntimeError(f"{op}: the tensor doesn't require gradient")
    return tape.hooks_of(input)


@method_only
def register_hook(input: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook` with this tensor's gradient in each backward pass. A tensor that it returns replaces the gradient."""
    return RemovableHandle(_hooks("register_hook", input), hook)


@method_only
def register_post_accumulate_grad_hook(input: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    """Call `hook` with this leaf whenever a backward pass has changed its `.grad`."""
    if not (tape.is_tracked(input) and _is_leaf(input)):
        raise RuntimeError("register_post_accumulate_grad_hook: the tensor must be a leaf that requires gradient")
    if input._hooks_after_accumulating is None:
        input._hooks_after_accumulating = {}
    return RemovableHandle(input._hooks_after_accumulating, hook)


def _retains_grad(input: Tensor) -> bool:
    return not _is_leaf(input) and tape.RETAIN in tape.hooks_of(input)


attach(property(_retains_grad), "retains_grad")


@method_only
def retain_grad(input: Tensor) -> None:
    """Have `backward` fill `.grad`, though this is not a leaf."""
    hooks = _hooks("retain_grad", input)
    if not _is_leaf(input):
        hooks[tape.RETAIN] = weakref.ref(input)


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if parameter._grad is not None:
            parameter._grad = None if set_to_none else alias(parameter._grad).zero_()


def or_zeros(grads: Sequence[Tensor | None], like: Sequence[Tensor]) -> list[Tensor]:
    """Each gradient, or zeros shaped like its tensor where there is none."""
    return [x.new_zeros(x.shape) if grad is None else grad for grad, x in zip(grads, like)]
