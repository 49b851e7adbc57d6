"""Running a primitive now: one cache lookup, one allocation and one native call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base import settings
from .._base.bounded import remember
from .._base.device import CPU
from .._base.layout import Layout
from .._runtime.memory import allocate
from .._runtime.program import Program
from .lowering import program_of
from .primitive import REGISTRY, Params, Primitive
from .storage import Hidden, Storage, allocate_on
from .tensor import Tensor, make_tensor

_MAX_PROGRAMS = 16384
# The key: the primitive, its constants, the number of targets, and each input and target as `describe` gives it.
# The value: the program, and for each new output its layout and, if its order is hidden, `Hidden.layouts`.
_programs: dict[tuple[Any, ...], tuple[Program, tuple[tuple[Layout, Any], ...]]] = {}
settings.on_change(_programs.clear)


def execute(primitive: Primitive, inputs: Sequence[Any], params: Params, targets: Sequence[Tensor] = ()) -> Any:
    """Returns the new outputs, or nothing if they go into `targets`."""
    if targets:
        inputs = (*_safe_to_read(primitive, inputs, targets), *targets)
    key: list[Any] = [primitive, params, len(targets)]
    slots: list[Any] = []
    held: tuple[Any, ...] = ()
    for item in inputs:
        if not isinstance(item, Tensor):
            key.append(None if item is None else type(item))
            slots.append(0 if item is None else item)
        elif item._storage.unsettled is None or (hidden := usable_as_hidden(item)) is None:
            key.append(item._layout)
            slots.append(item._storage.address + item._offset)
        else:
            key.append(hidden.layouts)
            slots.append(hidden.address)
            held += (hidden,)
    signature = tuple(key)
    program, results = _programs.get(signature) or _build(signature)
    outputs = []
    for layout, layouts in results:
        size = layout.span_bytes
        owner, address = allocate(size) if layout.device is CPU else allocate_on(layout.device, size)
        slots.append(address)
        storage = Storage(size, None, 0, Hidden(layouts, owner, address)) if layouts else Storage(size, owner, address)
        outputs.append(make_tensor(storage, layout))
    if program.arena_bytes:
        program.run(slots)
    elif fault := program.call(program.address, 0, *slots):
        raise program.error(fault)
    return outputs


def execute_pair(primitive: Primitive, x: Tensor, y: Tensor) -> Tensor:
    """`execute` without its loops, for an elementwise operator between two tensors. They are half its cost."""
    first, second = x._storage, y._storage
    found = _programs.get((primitive, (), 0, x._layout, y._layout))
    if found is None or first.unsettled is not None or second.unsettled is not None or primitive.checked:
        return execute(primitive, (x, y), ())[0]
    program, ((layout, _),) = found
    size = layout.span_bytes
    owner, address = allocate(size) if layout.device is CPU else allocate_on(layout.device, size)
    program.call(program.address, 0, first.address + x._offset, second.address + y._offset, address)
    return make_tensor(Storage(size, owner, address), layout)


def usable_as_hidden(tensor: Tensor) -> Hidden | None:
    """The storage's hidden form if `tensor` is the whole of it. Otherwise the storage is settled."""
    storage = tensor._storage
    while (unsettled := storage.unsettled) is not None:
        if type(unsettled) is Hidden and unsettled.layouts[0] is tensor._layout and not tensor._offset:
            return unsettled
        unsettled.settle(storage)
    return None


def _safe_to_read(primitive: Primitive, inputs: Sequence[Any], targets: Sequence[Tensor]) -> list[Any]:
    """The inputs, with a copy in place of any that the kernel could overwrite before reading it."""
    safe = list(inputs)
    for index, item in enumerate(inputs):
        if isinstance(item, Tensor):
            storage = item._storage
            for target in targets:
                related = storage is target._storage or (storage.outside and target._storage.outside)
                if related and not _is_written_as_read(primitive, index, item, target) and _overlap(item, target):
                    safe[index] = snapshot(item)
    return safe


def _is_written_as_read(primitive: Primitive, index: int, item: Tensor, target: Tensor) -> bool:
    same = item._storage is target._storage and item._layout is target._layout and item._offset == target._offset
    return same and (primitive.elementwise or index == 0)


def _overlap(a: Tensor, b: Tensor) -> bool:
    a._storage.settle()
    b._storage.settle()
    gap = b._storage.address + b._offset - a._storage.address - a._offset
    return -b._layout.span_bytes < gap < a._layout.span_bytes


def snapshot(tensor: Tensor) -> Tensor:
    """A copy made now, off the tape and outside any record."""
    layout = tensor._layout
    return execute(REGISTRY["convert"], (tensor,), (("like", layout.packed(order=layout.order)),))[0]


def _build(signature: tuple[Any, ...]) -> tuple[Program, tuple[tuple[Layout, Any], ...]]:
    primitive, params, target_count, *operands = signature
    count = len(operands) - target_count
    logical = [item[0] if type(item) is tuple else item for item in operands]
    physical = [item[1] if type(item) is tuple else item for item in operands]
    layouts = primitive.infer(logical[:count], params, logical[count:])
    results: tuple[tuple[Layout, Any], ...] = ()
    if not target_count:
        actual = primitive.physical(layouts, [item[1] for item in operands if type(item) is tuple])
        results = tuple((a, None if a is b else (a, b)) for a, b in zip(layouts, actual))
        physical += actual
    program = program_of(primitive, params, tuple(physical), count, bool(target_count) and primitive.updates)
    return remember(_programs, signature, (program, results), _MAX_PROGRAMS)
