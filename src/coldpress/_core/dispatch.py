"""The entries through which every op goes: `apply` for work, and `view` for what only rearranges strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.bounded import remember
from .._base.device import MixedDevices
from .._base.layout import Layout
from . import tape
from .eager import execute, execute_pair
from .primitive import Params, Primitive
from .state import thread
from .storage import READ_ONLY, finish_pending_reads, open_records
from .tensor import Tensor, make_tensor
from .transfers import with_scalars_moved


def apply(primitive: Primitive, inputs: Sequence[Any], params: Params = ()) -> Any:
    """The primitive's output, or a list if it has several. It is run or recorded, and taped if it needs to be."""
    mode = thread.mode
    try:
        if mode is None:
            outputs = execute(primitive, inputs, params)
        elif mode is thread.folding and (deferred := mode.defer(primitive, inputs, params)) is not None:
            return deferred
        else:
            outputs = mode.execute(primitive, inputs, params)
    except MixedDevices as mixed:
        if (moved := with_scalars_moved(inputs, mixed.device)) is None:
            raise
        return apply(primitive, moved, params)
    if thread.grad_enabled:
        for item in inputs:
            if isinstance(item, Tensor) and (item._requires_grad or (item._base is not None and tape.is_tracked(item))):
                tape.record(primitive, inputs, params, outputs)
                break
    return outputs[0] if len(outputs) == 1 else outputs


def apply_pair(primitive: Primitive, x: Tensor, y: Tensor) -> Tensor:
    """`apply`, for an elementwise operator between two tensors."""
    if thread.mode is not None:
        return apply(primitive, (x, y))
    try:
        result = execute_pair(primitive, x, y)
    except MixedDevices:
        return apply(primitive, (x, y))
    may_be_tracked = x._requires_grad or y._requires_grad or x._base is not None or y._base is not None
    if may_be_tracked and thread.grad_enabled and (tape.is_tracked(x) or tape.is_tracked(y)):
        tape.record(primitive, (x, y), (), (result,))
    return result


def call(primitive: Primitive, *inputs: Any, **params: Any) -> Any:
    return apply(primitive, inputs, tuple(params.items()))


def apply_into(primitive: Primitive, inputs: Sequence[Any], params: Params, *targets: Tensor) -> Tensor:
    """Write the outputs into `targets`, and return the first. The primitive is elementwise, or `updates` its input."""
    first, node, mode = targets[0], None, thread.mode
    if mode is not None and mode is thread.folding and mode.defer_write(primitive, inputs, params, targets):
        return first
    if thread.grad_enabled and any(map(tape.is_tracked, (*inputs, *targets))):
        node = tape.prepare_write(primitive, inputs, params, first)
    others_record = len(open_records) > (mode in open_records)
    for target in targets:
        if target._storage.outside & READ_ONLY:
            raise RuntimeError(f"{primitive.name}: the tensor shares a read-only array's memory; clone() it first")
        if others_record:
            finish_pending_reads(target._storage, sparing=mode)
    try:
        (execute if mode is None else mode.execute)(primitive, inputs, params, targets)
    except MixedDevices:
        if (moved := with_scalars_moved(inputs, first.device)) is None:
            raise
        return apply_into(primitive, moved, params, *targets)
    except BaseException:
        for target in targets:  # a kernel may have written some elements before it met a bad index
            target._storage.writes += 1
        raise
    for target in targets:
        storage = target._storage
        storage.writes += 1
        (target._counter or storage).version += 1
    if node is not None:
        tape.finish_write(node, first, any(item is first for item in inputs))
    return first


class ViewOp:
    """An op that moves no data. Its rule maps a layout and arguments to a new layout and an offset in elements."""

    gradient: Callable[..., Tensor]  # (grad, the input's layout, *arguments)

    def __init__(self, rule: Callable[..., tuple[Layout, int]]) -> None:
        self.rule, self.name = rule, rule.__name__.lstrip("_")


_MAX_VIEWS = 16384
_views: dict[tuple[Any, ...], tuple[Layout, int]] = {}


def view(op: ViewOp, x: Tensor, *arguments: Any) -> Tensor:
    """`arguments` must be plain integers and tuples of them."""
    if x._is_deferred and (deferred := x._deferred_view(op, arguments)) is not None:  # type: ignore[attr-defined]
        return deferred
    key = (op, x._layout, arguments)
    layout, skip = _views.get(key) or remember(_views, key, op.rule(x._layout, *arguments), _MAX_VIEWS)
    result = make_tensor(x._storage, layout, x._offset + skip * layout.dtype.itemsize)
    if x._counter is not None:
        result._counter = x._counter
    base = x if x._base is None else x._base
    if not base._requires_grad:
        result._base = base
    elif thread.grad_enabled:
        result._base, result._base_edge, result._requires_grad = base, base._edge, True
        result._edge = (tape.ViewNode(op.name, (tape.edge_of(x),), (layout,), key), 0)
    return result
