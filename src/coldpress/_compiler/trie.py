"""Records seen before, as a trie. Following an edge that exists needs no type rule."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

from .._base import settings
from .._base.bounded import remember
from .._base.device import CPU, Device
from .._base.layout import Layout
from .._core.primitive import Params, Primitive
from .._runtime.loader import Foreign, describe
from .._runtime.memory import require_possible


class Access(NamedTuple):
    """A tensor in a record. Storages and numbers get slots in the order in which the record meets them.

    `offset` counts bytes from the storage's first access, so that the next batch of a data set matches the last.
    """

    slot: int
    layout: Layout
    offset: int
    hidden: tuple[Layout, Layout] | None  # `Hidden.layouts`, at the first access of a storage that has them


class Shortcut(NamedTuple):
    """What a stretch of pure ops, such as a backward pass, added to the record when it last followed an entry."""

    numbers: list[str]  # the Python numbers that it was given
    last: Entry
    slots: list[Any]
    created: int  # how many storages it makes
    storages: list[tuple[int, int, int]]  # those that outlive it: the slot, which of the created it is, and its size
    results: list[tuple[int, Layout, int] | None]  # the slot, layout and offset of each


class Call:
    """A primitive with its constants and its operands' types, wherever in whichever record it comes."""

    __slots__ = ("_description", "device", "key", "result_bytes", "results")

    def __init__(self, primitive: Primitive, params: Params, count: int, *operands: Any) -> None:
        self.key = (primitive, params, count, operands)
        self.results = primitive.infer(operands[:count], params, operands[count:])
        self.result_bytes = sum(layout.span_bytes for layout in self.results) if count == len(operands) else 0
        layouts = [x for x in (*operands, *self.results) if isinstance(x, Layout)]
        self.device: Device | None = next((x.device for x in layouts if x.device is not CPU), CPU)
        if (primitive.has_effects or not self.results) and self.device is CPU and not any(x.numel for x in layouts):
            self.device = None  # it can be part of any device's record
        # As eagerly; fused away, such a result would make a loop with no end.
        (require_possible if self.device in (CPU, None) else self.device._gpu.allocator.require_possible)(
            self.result_bytes
        )
        self._description: bytes | None = None

    def description(self) -> bytes | None:
        """The same in every process; None for a user's op."""
        primitive, params, *rest = self.key
        if self._description is None and primitive.built_in:
            try:
                text = " ".join(describe((primitive.name, params if self.results else (), *rest)))
            except Foreign:
                return None
            self._description = hashlib.blake2b(text.encode(), digest_size=20).digest()
        return self._description


_MAX_CALLS = 16384
_calls: dict[tuple[Any, ...], Call] = {}
settings.on_change(_calls.clear)


def call_of(*key: Any) -> Call:
    return _calls.get(key) or remember(_calls, key, Call(*key), _MAX_CALLS)


class Entry:
    """One op of a record, and so the whole record up to it.

    An input is an `Access`, None, or a number as (slot, type). New outputs take the last slots.
    """

    __slots__ = (
        *("following", "inputs", "length", "origin", "params", "plans", "previous", "primitive", "results"),
        *("call", "created_bytes", "device", "digest", "shortcut", "skeleton", "slot_count", "targets"),
    )

    primitive: Primitive
    params: Params
    inputs: tuple[Any, ...]
    targets: tuple[Access, ...]
    results: tuple[Layout, ...]  # of the new outputs, or of the values written into `targets`
    call: Call
    origin: str | None  # the user's line that first made it; for an op that can fail, that is part of the match

    def __init__(self, previous: Entry | None = None, slot_count: int = 0) -> None:
        self.previous, self.slot_count = previous, slot_count
        self.length: int = previous.length + 1 if previous else 0
        self.device: Device | None = None  # of the whole record
        self.created_bytes = 0  # by the whole record
        self.skeleton = 0  # a hash of the record's ops and slots, without their shapes
        self.digest: bytes | None = None
        self.shortcut: Shortcut | None = None
        self.following: dict[tuple[Any, ...], Entry] = {}
        self.plans: dict[bytes, Any] = {}  # by which new storages are live: a plan, or its sightings so far

    @property
    def output_slots(self) -> range:
        return range(self.slot_count - (0 if self.targets else len(self.results)), self.slot_count)

    def history(self) -> list[Entry]:
        entries, entry = [], self
        while entry.previous is not None:
            entries.append(entry)
            entry = entry.previous
        return entries[::-1]
