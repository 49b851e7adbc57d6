"""The memory that tensors view.

Unsettled storage: a storage's bytes may not yet be where its tensors' strides say. Either a record has still to
write them, or they lie in a hidden order (`Hidden`). `settle` puts that right, for every alias at once.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any, Protocol

from .._base import settings
from .._base.device import CPU, Device
from .._base.layout import Layout
from .._kernel.kernel import View
from .._loops.copying import copy
from .._runtime import host
from .._runtime.gpu import devices  # noqa: F401, for it is what opens them
from .._runtime.memory import allocate
from .._runtime.program import Builder, Program

BORROWED, READ_ONLY, EXPORT = 1, 2, 4  # a borrowed storage's owner is a NumPy array that came from outside


class Unsettled(Protocol):
    def settle(self, storage: Storage) -> None: ...


class VersionCounter:
    """Autograd's count of writes, for an alias such as `.data` whose writes the other aliases must not count."""

    __slots__ = ("version",)

    def __init__(self) -> None:
        self.version = 0


class Storage(VersionCounter):
    __slots__ = ("__weakref__", "address", "outside", "owner", "size", "slot", "unsettled", "writes")

    def __init__(
        self, size: int, owner: Any, address: int, unsettled: Unsettled | None = None, slot: int | None = None
    ) -> None:
        self.size = size
        self.owner = owner
        self.address = address
        self.unsettled = unsettled
        self.slot = slot  # its place in the record that is still to create it
        self.version = self.writes = 0  # `writes` counts those through `.data` too
        self.outside = 0  # the flags BORROWED and READ_ONLY, plus EXPORT for each array or capsule that points here

    def settle(self) -> None:
        while (unsettled := self.unsettled) is not None:
            unsettled.settle(self)

    def take_memory(self, owner: Any, address: int, hidden: tuple[Layout, Layout] | None) -> None:
        """Become the result that a record promised."""
        self.slot = None
        if hidden is None:
            self.owner, self.address, self.unsettled = owner, address, None
        else:
            self.unsettled = Hidden(hidden, owner, address)

    def is_shared(self) -> bool:
        """Whether code outside Coldpress can reach the memory."""
        if self.outside >= EXPORT or not self.outside:
            return self.outside > 0
        return not self.owner.flags.owndata or sys.getrefcount(self.owner) > 2  # ours, and the argument's


def allocate_on(device: Device, size: int) -> tuple[Any, int]:
    return allocate(size) if device is CPU else device._gpu.allocator.allocate(size)


def new_storage(size: int, device: Device = CPU) -> Storage:
    return Storage(size, *allocate_on(device, size))


def builder_on(device: Device, *options: Any) -> Builder:
    """`options` are those of the CPU's."""
    return Builder(*options) if device is CPU else device._gpu.builder()


def view_of(slot: Any, layout: Layout, offset: int = 0) -> View:
    return View(slot, offset, layout.dtype, tuple(layout.shape), layout.strides)


_converting = threading.Lock()


def _after_fork_in_child() -> None:
    global _converting
    _converting = threading.Lock()


host.at_fork(after_in_child=_after_fork_in_child)


class Hidden:
    """A whole tensor laid out as `physical`, though it reports `logical`, so that convolutions stay channels-last.

    It owns the memory, so a kernel on another thread can go on reading while the storage is converted.
    """

    __slots__ = ("address", "layouts", "owner")

    def __init__(self, layouts: tuple[Layout, Layout], owner: Any, address: int) -> None:
        self.layouts, self.owner, self.address = layouts, owner, address

    def settle(self, storage: Storage) -> None:
        program = _conversion(*self.layouts)
        owner, address = allocate_on(self.layouts[0].device, storage.size)
        program.run((self.address, address))
        with _converting:
            if storage.unsettled is self:
                storage.owner, storage.address = owner, address
                storage.unsettled = None


@functools.lru_cache(maxsize=1024)
def _conversion(logical: Layout, physical: Layout) -> Program:
    b = builder_on(logical.device)
    copy(b, view_of(0, physical), view_of(1, logical))
    return b.finish(2)


settings.on_change(_conversion.cache_clear)


class Reader(Protocol):
    def flush(self) -> None: ...

    def flush_if_using(self, storage: Storage) -> None: ...


# Records, of any thread, that hold work not yet run.
open_records: set[Reader] = set()


def finish_pending_reads(storage: Storage, sparing: Any = None) -> None:
    """Run recorded work that needs the storage's present contents, before they change or escape."""
    for record in tuple(open_records):
        if record is not sparing:
            record.flush_if_using(storage)


def finish_all_records() -> None:
    for record in tuple(open_records):
        record.flush()
