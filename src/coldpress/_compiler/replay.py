"""Running a record on the eager kernels, which needs no compiling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core import eager
from .._core.storage import Hidden, Storage
from .._core.tensor import make_tensor
from .._runtime.linking import located
from .trie import Access, Entry


def replay(
    last: Entry,
    slots: Sequence[Any],
    existing: dict[Storage, Any],
    created: Sequence[Storage | None],
    execute: Any = eager.execute,
) -> None:
    """It works on stand-ins for the storages, so that other threads see no result until all are complete."""
    entries = [entry for entry in last.history() if entry.results]
    stand_ins: dict[int, Storage] = {}
    for storage, (slot, _, hidden) in existing.items():
        if slot < len(slots):
            stand_ins[slot] = Storage(storage.size, storage, slots[slot], hidden)
    promised = dict(zip((slot for entry in entries for slot in entry.output_slots), created))
    last_use = {slot: entry for entry in entries for slot in _slots_of(entry)}

    def operand(item: Any) -> Any:
        if type(item) is Access:
            return make_tensor(stand_ins[item.slot], item.layout, item.offset)
        return item and slots[item[0]]

    for entry in entries:
        try:
            outputs = execute(
                entry.primitive, [*map(operand, entry.inputs)], entry.params, [*map(operand, entry.targets)]
            )
        except Exception as error:
            raise located(error, entry.origin) from None
        stand_ins.update(zip(entry.output_slots, (output._storage for output in outputs)))
        for slot in _slots_of(entry):
            if last_use[slot] is entry and promised.get(slot) is None:
                del stand_ins[slot]
    for slot, promise in promised.items():
        if promise is not None:
            result = stand_ins[slot]
            memory = result.unsettled if type(result.unsettled) is Hidden else result
            promise.take_memory(memory.owner, memory.address, getattr(memory, "layouts", None))


def _slots_of(entry: Entry) -> set[int]:
    return {item.slot for item in (*entry.inputs, *entry.targets) if type(item) is Access}.union(entry.output_slots)


def salvage(last: Entry, slots: Sequence[Any], created: Sequence[Storage | None]) -> None:
    """After a failure, make the new storages that were still only constants when it came.

    An optimizer's first step makes its state this way, and could otherwise never step again.
    """
    entries = [entry for entry in last.history() if entry.results]
    promised = dict(zip((slot for entry in entries for slot in entry.output_slots), created))
    last_check = max((entry.length for entry in entries if entry.primitive.checked), default=0)
    made: dict[int, Storage] = {}
    overwritten: set[int] = set()
    for entry in entries:
        places = [target.slot for target in entry.targets] or entry.output_slots
        constant = not entry.primitive.checked and all(type(item) is not Access for item in entry.inputs)
        if constant and all(promised.get(slot) is not None and slot not in overwritten for slot in places):
            targets = [make_tensor(made[x.slot], x.layout, x.offset) for x in entry.targets]
            outputs = eager.execute(entry.primitive, [x and slots[x[0]] for x in entry.inputs], entry.params, targets)
            made.update(zip(entry.output_slots, (output._storage for output in outputs)))
        else:
            overwritten.update(places)
            for slot in places if entry.length <= last_check else ():  # the write may have come before the failure
                made.pop(slot, None)
    for slot, result in made.items():
        promised[slot].take_memory(result.owner, result.address, None)  # type: ignore[union-attr]
