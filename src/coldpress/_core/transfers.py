"""Moving tensors between devices. A transfer runs at once, even in a compiled function, and is no part of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.device import CPU, Device
from .._base.layout import COMPLEX_NUMBER, Layout
from . import tape
from .state import thread
from .storage import Storage, new_storage
from .tensor import Tensor, alias, make_tensor


class Pinned:
    """Owns host memory that a GPU can read while the program goes on."""

    def __init__(self, memory: Any) -> None:
        self.memory = memory


def copy_bytes(goal: tuple[Device, int], source: tuple[Device, int], size: int, pinned: Any = None) -> None:
    """Between two different devices. Each end is a device and an address."""
    (taker, there), (giver, here) = ((device._gpu, address) for device, address in (goal, source))
    if not size:
        return
    if giver is None:
        with taker:
            taker.upload(there, here, size, pinned)
    elif taker is None:
        with giver:
            giver.download(there, here, size)
    elif not taker.copy_from(giver, there, here, size):
        between = new_storage(size)
        copy_bytes((CPU, between.address), source, size)
        copy_bytes(goal, (CPU, between.address), size)


def stretch_on(device: Device, storage: Storage, home: Device, start: int, size: int, waits: bool = True) -> Storage:
    """A copy of some bytes of a storage that is on `home`."""
    storage.settle()
    result, pinned = new_storage(size, device), None if waits or type(storage.owner) is not Pinned else storage.owner
    copy_bytes((device, result.address), (home, storage.address + start), size, pinned)
    return result


def copy_on(device: Device, tensor: Tensor, waits: bool = True) -> Tensor:
    """Off the tape, with the same strides unless those leave wide gaps."""
    if tensor._layout.span_bytes > 2 * tensor.nbytes:
        tensor = alias(tensor).clone()
    layout = tensor._layout
    storage = stretch_on(device, tensor._storage, layout.device, tensor._offset, layout.span_bytes, waits)
    return make_tensor(storage, layout.on(device))


class _TransferNode(tape.Node):
    """It has no signature, so a backward pass through it is always walked."""

    def __init__(self, source: Tensor, result: Layout) -> None:
        super().__init__("to_copy", (tape.edge_of(source),), (result,))
        self.home = source.device

    def backward(self, grads: Sequence[Any]) -> Sequence[Tensor | None]:
        return (transferred(grads[0], self.home),)


def transferred(tensor: Tensor, device: Device, waits: bool = True) -> Tensor:
    """On another device. Gradients flow back."""
    if not tensor._layout.dense:
        tensor = tensor.clone()
    is_batching = getattr(thread.mode, "is_batching", False)
    result = thread.mode.transfer(tensor, device) if is_batching else copy_on(device, tensor, waits)
    if thread.mode is not None:
        thread.mode.adopt(result._storage)
    if thread.grad_enabled and tape.is_tracked(tensor):
        tape.attach(result, _TransferNode(tensor, result._layout))
    return result


def with_scalars_moved(inputs: Sequence[Any], device: Device) -> list[Any] | None:
    """A tensor on the CPU with no dimensions goes with any device, as a number does. None if there is no such."""

    def strays(item: Any) -> bool:
        return isinstance(item, Tensor) and item.device is CPU and not item.ndim

    if device is CPU or not any(map(strays, inputs)):
        return None
    moved = [transferred(item, device) if strays(item) else item for item in inputs]
    for old, new in zip(inputs, moved):
        if strays(old) and old._layout is COMPLEX_NUMBER:
            new._layout = COMPLEX_NUMBER.on(device)
    return moved
