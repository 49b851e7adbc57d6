"""The recorder: the mode that puts ops off while a compiled function's Python runs.

It matches each op against the trie and hands back tensors whose storage is still to be written. A flush runs what has
been put off, and writes out only the storages that Python can still reach.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._base.device import CPU
from .._base.frames import users_line
from .._core import eager
from .._core.primitive import Params, Primitive
from .._core.state import thread
from .._core.storage import Hidden, Storage, finish_all_records, open_records
from .._core.tensor import Tensor, make_tensor
from .._runtime import host
from .checking import checked
from .history import History, Pending
from .trie import Access, Entry, Shortcut, call_of

MAX_RECORD_LENGTH = 10_000
_MAX_SNAPSHOT_BYTES = 32 << 20


class _Unfinished:
    """What a storage is left as when the flush that should have written it failed."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = f"{type(cause).__name__}: {cause}"

    def settle(self, storage: Storage) -> None:
        raise RuntimeError(f"this tensor was never computed, because a compiled function failed with {self.cause}")


class _OtherDevice(Exception):
    """A record's ops are all on one device, and this op is on another."""


def _saved_values(*operands: Any, key: Hashable) -> tuple[()]:
    """Computes nothing. It brings a stretch's operands into the record, so that matching it matches them all."""
    return ()


_MARK = Primitive(_saved_values, name="mark")
_MARK.allow_complex(holomorphic=False)


def _gone() -> None:
    """Stands for a dead weak reference."""


class Record:
    """One call's pending work. It belongs to its thread, but another that needs a result may flush it."""

    runs_kernels = True

    def __init__(self, history: History) -> None:
        self.history, self.lock = history, threading.RLock()
        self._restart()

    def _restart(self) -> None:
        self.history.forget_if_full()
        self.entry = self.history.root
        self.slots: list[Any] = []  # a number, an existing storage's address, or 0 for a new storage
        self.existing: dict[Storage, tuple[int, int, Hidden | None]] = {}  # the slot, and the first access's offset
        self.created: list[Callable[[], Storage | None]] = []  # weak references

    def execute(
        self, primitive: Primitive, inputs: Sequence[Any], params: Params, targets: Sequence[Tensor] = ()
    ) -> Any:
        try:
            with self.lock:
                operands: Any = (*inputs, *targets) if targets else inputs
                outputs = self._append(primitive, operands, params, len(targets), False)
            if outputs is None:
                # Preparing may flush another thread's record, so it must not hold this one's lock.
                operands = self._prepare(inputs, targets)
                if operands is None:
                    self.flush("an op wrote, or read much of, memory that is shared with other code")
                    return eager.execute(primitive, inputs, params, targets)
                with self.lock:
                    outputs = self._append(primitive, operands, params, len(targets), True)
        except _OtherDevice:
            if self.entry.device is not CPU and not primitive.has_effects:  # it touches nothing that is pending
                return eager.execute(primitive, inputs, params, targets)
            self.flush("the work moved to another device")
            return self.execute(primitive, inputs, params, targets)
        if self.entry.length >= MAX_RECORD_LENGTH:
            self.flush(f"the record reached {MAX_RECORD_LENGTH:,} ops")
        return outputs

    def adopt(self, storage: Storage) -> None:
        """Every mode hears of storages that are made without an op. A record meets them when they are used."""

    def repeat(
        self, key: Hashable, operands: Sequence[Any], compute: Callable[[Sequence[Any]], list[Tensor | None]]
    ) -> list[Tensor | None]:
        """`compute(operands)`, which is pure and depends on nothing else but `key`. If seen before, it is not run."""
        sample = next((item for item in operands if isinstance(item, Tensor)), None)  # they are on one device
        if sample is not None and self.entry.device not in (None, sample._layout.device):
            return compute(operands)
        numbers = [repr(item) for item in operands if not isinstance(item, Tensor)]
        prepared: Any = operands
        with self.lock:
            marked = self._append(_MARK, operands, (("key", key),), 0, False) is not None
        if not marked and (prepared := self._prepare(operands, ())) is None:
            return compute(operands)
        with self.lock:
            if not marked or self.entry.length == 0:  # another thread may have flushed the mark
                self._append(_MARK, prepared, (("key", key),), 0, True)
            start, slots, enlisted, first = self.entry, self.slots, len(self.existing), len(self.created)
            if start.shortcut is not None and start.shortcut.numbers == numbers:
                return self._take(start.shortcut)
        results = compute(prepared)
        with self.lock:
            storages = {x._storage for x in results if x is not None}
            if self.slots is slots and len(self.existing) == enlisted:  # no flush, and nothing read but the operands
                made = [(index, reference()) for index, reference in enumerate(self.created[first:])]
                kept: Any = [(s.slot, index, s.size) for index, s in made if s is not None and s in storages]
                places: Any = [None if x is None else (x._storage.slot, x._layout, x._offset) for x in results]
                if len(kept) == len(storages):
                    start.shortcut = Shortcut(numbers, self.entry, slots[start.slot_count :], len(made), kept, places)
        return results

    def _take(self, shortcut: Shortcut) -> list[Tensor | None]:
        created: list[Any] = [_gone] * shortcut.created
        storages = {}
        for slot, index, size in shortcut.storages:
            storages[slot] = storage = Storage(size, None, 0, self, slot)
            created[index] = weakref.ref(storage)
        self.slots += shortcut.slots
        self.created += created
        self.entry = shortcut.last
        return [place and make_tensor(storages[place[0]], place[1], place[2]) for place in shortcut.results]

    def _prepare(self, inputs: Sequence[Any], targets: Sequence[Tensor]) -> list[Any] | None:
        """The operands, made safe to use later; or None if the op must run now, since others can reach its memory."""
        for target in targets:
            storage = target._storage
            if storage.unsettled is not self:
                if storage.is_shared():
                    return None
                if self.existing.get(storage, (0, 0, None))[2]:  # it has been read in a hidden order
                    self.flush("an op overwrote an earlier convolution's result")
                storage.settle()
        operands = [*inputs, *targets]
        for index, item in enumerate(inputs):
            if isinstance(item, Tensor) and (storage := item._storage).unsettled is not self:
                while storage.unsettled is not None and type(storage.unsettled) is not Hidden:
                    storage.unsettled.settle(storage)
                if storage.outside and storage.is_shared():
                    if item.nbytes > _MAX_SNAPSHOT_BYTES:
                        return None
                    operands[index] = eager.snapshot(item)
        return operands

    def _append(
        self, primitive: Primitive, operands: Sequence[Any], params: Params, target_count: int, prepared: bool
    ) -> list[Tensor] | None:
        """Returns None, with nothing changed, if an operand needs preparing and has not been `prepared`.

        This is the whole cost of a matched op, so the key is flat: see `_extend` for how it reads.
        """
        slots, existing, entry = self.slots, self.existing, None
        key: list[Any] = [primitive, params, target_count, users_line() if primitive.checked else None]
        try:
            for item in operands:
                if not isinstance(item, Tensor):
                    if item is None:
                        key.append(None)
                    else:
                        key.append(type(item))
                        slots.append(item)
                    continue
                storage = item._storage
                unsettled = storage.unsettled
                if unsettled is self and storage.slot is not None:
                    key += (storage.slot, item._layout, item._offset)
                elif (storage.outside or (unsettled is not None and unsettled is not self)) and not prepared:
                    return None
                elif (seen := existing.get(storage)) is not None:
                    if seen[2] and not prepared:
                        return None
                    key += (seen[0], item._layout, item._offset - seen[1])
                elif unsettled is None:
                    existing[storage] = (len(slots), item._offset, None)
                    key += (len(slots), item._layout, 0)
                    slots.append(storage.address + item._offset)
                else:
                    key += self._enlist_unsettled(item)
            signature = tuple(key)
            entry = self.entry.following.get(signature) or self._extend(signature)
        finally:
            if entry is None:  # the op was refused, so the record must be as it was
                del slots[self.entry.slot_count :]
                while existing and next(reversed(existing.values()))[0] >= len(slots):
                    existing.popitem()
        if entry.length == 1:
            open_records.add(self)
        outputs = []
        if target_count:
            for target in operands[-target_count:]:
                target._storage.unsettled = self
        else:
            for layout in entry.results:
                storage = Storage(layout.span_bytes, None, 0, self, len(slots))
                slots.append(0)
                self.created.append(weakref.ref(storage))
                outputs.append(make_tensor(storage, layout))
        self.entry = entry
        return outputs

    def _enlist_unsettled(self, tensor: Tensor) -> tuple[Any, ...]:
        storage, slot = tensor._storage, len(self.slots)
        hidden = storage.unsettled
        if type(hidden) is not Hidden:
            raise RuntimeError("another thread is writing to a tensor that this compiled function reads")
        self.existing[storage] = (slot, 0, hidden)
        self.slots.append(hidden.address)
        return hidden.layouts, slot, tensor._layout, tensor._offset

    def _extend(self, signature: tuple[Any, ...]) -> Entry:
        """In the key, an operand is None, a number's type, or slot, layout and offset, perhaps after hidden layouts."""
        primitive, params, target_count, origin, *rest = signature
        words, next_slot = iter(rest), self.entry.slot_count
        operands: list[Any] = []
        for word in words:
            if word is None or isinstance(word, type):
                operands.append(word and (next_slot, word))
            else:
                hidden, slot = (word, next(words)) if type(word) is tuple else (None, word)
                operands.append(Access(slot, next(words), next(words), hidden))
            next_slot += operands[-1] is not None and operands[-1][0] == next_slot
        described = [item.layout if type(item) is Access else item and item[1] for item in operands]
        count = len(operands) - target_count
        call = call_of(primitive, params, count, *described)
        results, device = call.results, self.entry.device or call.device
        if call.device not in (None, device):
            raise _OtherDevice
        entry = Entry(self.entry, len(self.slots) + (0 if target_count else len(results)))
        entry.primitive, entry.params, entry.results, entry.origin = primitive, params, results, origin or users_line()
        entry.call, entry.created_bytes = call, self.entry.created_bytes + call.result_bytes
        entry.device = device
        entry.inputs, entry.targets = tuple(operands[:count]), tuple(operands[count:])
        entry.skeleton = hash((self.entry.skeleton, primitive, entry.slot_count))
        self.history.entries += 1
        return self.entry.following.setdefault(signature, entry)

    def flush(self, reason: str = "the process forked, or a setting changed") -> None:
        with self.lock:
            entry, slots, existing = self.entry, self.slots, self.existing
            created = [reference() for reference in self.created]
            self._restart()
            try:
                if entry.length:
                    self._run(Pending(entry, slots, existing, created), reason)
            except BaseException as error:
                for storage in created:
                    if storage is not None and storage.unsettled is self:
                        storage.unsettled = _Unfinished(error)
                raise
            finally:
                for written in existing:
                    if written.unsettled is self:
                        written.unsettled = None
                open_records.discard(self)

    def _run(self, pending: Pending, reason: str) -> None:
        del pending.slots[pending.last.slot_count :]  # an interrupt may have cut an op short
        if thread.watcher is not None:
            thread.watcher.run(self.history, pending, reason)
        elif self.history.checks:
            checked(pending, self.history.run)
        else:
            self.history.run(pending)

    def settle(self, storage: Storage) -> None:
        with self.lock:
            self.flush("Python needed a value")
            if storage.unsettled is self:  # an interrupt cut an earlier flush short
                storage.unsettled = None if storage.slot is None else _Unfinished(KeyboardInterrupt())

    def flush_if_using(self, storage: Storage) -> None:
        with self.lock:  # also waits for a flush that is under way
            # A record that is open but empty had a flush cut short by an interrupt.
            if storage in self.existing or storage.unsettled is self or not self.entry.length:
                self.flush("a tensor was handed to NumPy, or written by another thread")


def _free_locks() -> None:
    """Other threads may have recorded more while the fork was prepared. To the child, they were interrupted."""
    records: tuple[Any, ...] = (*open_records, thread.mode)
    for record in records:
        if hasattr(record, "lock"):
            record.lock = threading.RLock()


# A child has none of the other threads, so it could never have their results.
host.at_fork(before=finish_all_records, after_in_child=_free_locks)
