"""Plans in the disk cache, beside the kernels that they name. Like those, they are tied to the package's source."""

from __future__ import annotations

import hashlib
import marshal
from typing import Any

from .._base import dtypes, settings, target
from .._base.layout import strided
from .._runtime import disk_cache, loader, native
from .._runtime.linking import Linked, Schedule
from .plan import Derived, Plan
from .trie import Access, Entry


def _digest(last: Entry) -> bytes | None:
    """Of the whole record; None if it holds a user's op. Each entry keeps its own, so a prefix is hashed once."""
    entries, entry = [], last
    while entry.previous is not None and entry.digest is None:
        entries.append(entry)
        entry = entry.previous
    digest = entry.digest or b"start"
    for entry in reversed(entries):
        call = entry.call.description()
        if call is None:
            return None
        places = [
            x and (x.slot, x.offset, repr(x.hidden)) if type(x) is Access else x and x[0]
            for x in (*entry.inputs, *entry.targets)
        ]
        digest = entry.digest = hashlib.blake2b(digest + call + repr(places).encode(), digest_size=20).digest()
    return digest


def key_of(last: Entry, live: bytes, budget: int | None) -> str | None:
    digest = None if settings.interpreting() else _digest(last)
    context = (
        f"{target.current()} {native.get_num_threads()} {dtypes.get_default_dtype()} {budget} {settings.algorithms}"
    )
    return (digest and loader.cache_key(f"plan {context} {digest.hex()} {live.hex()}")) or None


def write(key: str, plan: Plan) -> None:
    def schedule(item: Schedule) -> Any:
        return [part.stored() for part in item.parts if isinstance(part, Linked)], item.arena_bytes

    def layouts(hidden: Any) -> Any:
        return hidden and [(x.dtype._name, tuple(x.shape), x.strides) for x in hidden]

    if plan.schedule.is_native:
        derived = [part and (schedule(part.schedule), part.size) for part in plan.derived]
        results = [(*result[:3], layouts(result[3])) for result in plan.results]
        contents = (schedule(plan.schedule), derived, plan.sources, results, plan.equal_slots, tuple(plan.guesses))
        disk_cache.write(key, marshal.dumps(contents))


def read(key: str) -> Plan | None:
    def schedule(parts: Any, arena_bytes: int) -> Schedule:
        return Schedule([Linked.restored(*part) for part in parts], arena_bytes)

    def layouts(hidden: Any) -> Any:
        return hidden and tuple(strided(dtypes.by_name(name), *rest) for name, *rest in hidden)

    if (payload := disk_cache.read(key)) is None:
        return None
    main, derived, sources, results, equal_slots, guesses = marshal.loads(payload)
    try:
        derived = [part and Derived(schedule(*part[0]), part[1]) for part in derived]
        plan = Plan(
            schedule(*main), derived, sources, [(*result[:3], layouts(result[3])) for result in results], equal_slots
        )
    except LookupError:
        return None
    plan.guesses = guesses
    return plan
