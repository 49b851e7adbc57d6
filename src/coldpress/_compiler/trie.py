"""Records seen before, as a trie. Following an edge that exists needs no type rule."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._base.layout import Layout
from .._core.primitive import Params, Primitive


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


class Entry:
    """One op of a record, and so the whole record up to it.

    An input is an `Access`, None, or a number as (slot, type). New outputs take the last slots.
    """

    __slots__ = (
        *("following", "inputs", "length", "origin", "params", "plans", "previous", "primitive", "results"),
        *("shortcut", "slot_count", "targets"),
    )

    primitive: Primitive
    params: Params
    inputs: tuple[Any, ...]
    targets: tuple[Access, ...]
    results: tuple[Layout, ...]  # of the new outputs, or of the values written into `targets`
    origin: str | None  # the user's line, for an op that can fail

    def __init__(self, previous: Entry | None = None, slot_count: int = 0) -> None:
        self.previous, self.slot_count = previous, slot_count
        self.length: int = previous.length + 1 if previous else 0
        self.shortcut: Shortcut | None = None
        self.following: dict[tuple[Any, ...], Entry] = {}
        self.plans: dict[bytes, Any] = {}  # by which new storages are live: a plan, or how often there was none

    @property
    def output_slots(self) -> range:
        return range(self.slot_count - (0 if self.targets else len(self.results)), self.slot_count)

    def history(self) -> list[Entry]:
        entries, entry = [], self
        while entry.previous is not None:
            entries.append(entry)
            entry = entry.previous
        return entries[::-1]
