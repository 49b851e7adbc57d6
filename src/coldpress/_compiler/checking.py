"""`compile(check=True)`: each flush also runs on the eager kernels, over copies, so the Python still runs only once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.device import CPU
from .._base.layout import Layout, packed
from .._core import eager
from .._core.interop import peek
from .._core.storage import Storage
from .._core.tensor import make_tensor
from .history import Pending
from .replay import replay
from .trie import Entry

# Relative to a result's largest element. Fusing changes only rounding, but a deep network magnifies that.
_TOLERANCE = {8: 1e-8, 4: 1e-3, 2: 5e-2}


def checked(pending: Pending, run: Callable[[Pending], None]) -> None:
    last, slots, existing, created = pending
    twin_slots, twins = list(slots), {}
    for storage in pending.written():
        stand_in = _settled(storage)
        as_bytes = packed(dtypes.uint8, (storage.size,), device=last.device or CPU)
        twin = twins[storage] = eager.snapshot(make_tensor(stand_in, as_bytes))._storage
        twin_slots[existing[storage][0]] += twin.address - storage.address
    expected = [storage and Storage(storage.size, None, 0) for storage in created]
    failure = None
    try:
        replay(last, twin_slots, existing, expected)
    except Exception as error:
        failure = error
    run(pending)  # if it fails too, its error is the one that the user should see
    if failure is not None:
        raise RuntimeError(f"compile(check=True): the plan ran, but eager mode fails with: {failure}") from failure
    entries = last.history()
    pairs = {existing[storage][0]: (_settled(storage), twin, existing[storage][1]) for storage, twin in twins.items()}
    for slot, got, wanted in zip((slot for entry in entries for slot in entry.output_slots), created, expected):
        if got is not None and wanted is not None:
            pairs[slot] = _alias(got), wanted, 0
    for entry in entries:
        places = [x[:3] for x in entry.targets] or [(*x, 0) for x in zip(entry.output_slots, entry.results)]
        # An optimizer may scale up a gradient that is only rounding error. Its state, which comes last, shows where.
        noise: Any = False
        for slot, layout, offset in reversed(places):
            if slot in pairs:
                *storages, start = pairs[slot]
                found = _compare(entry, layout, start + offset, storages, noise)
                noise = noise | found if entry.targets and entry.primitive.elementwise else False


def _settled(storage: Storage) -> Storage:
    """The memory of a storage that the record is to write, which cannot be read through the storage itself."""
    return Storage(storage.size, storage, storage.address)


def _alias(storage: Storage) -> Storage:
    """So that comparing leaves a hidden order as it is."""
    return Storage(storage.size, storage, storage.address, storage.unsettled)


def _compare(entry: Entry, layout: Layout, offset: int, storages: list[Any], excused: Any) -> Any:
    """Returns where the two are close only beside the largest element, and not for their own size."""
    got, expected = (np.array(peek(make_tensor(storage, layout, offset))) for storage in storages)
    if layout.dtype._inexact:
        got, expected = (
            x.astype(np.result_type(x.dtype if x.dtype.kind == "c" else "f4", "f8")) for x in (got, expected)
        )
        tolerance = _TOLERANCE[layout.dtype.to_real().itemsize]
        slack = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
        wrong = ~np.isclose(got, expected, 0, slack, equal_nan=True) & np.logical_not(excused)
        noise = ~np.isclose(got, expected, tolerance, 0, equal_nan=True)
    else:
        wrong = noise = got != expected
    if wrong.any():
        index = tuple(map(int, np.argwhere(wrong)[0])) if wrong.ndim else ()
        raise RuntimeError(
            f"compile(check=True): the result of {entry.primitive.name} at {entry.origin}, {layout}, differs from "
            f"eager mode's in {wrong.sum()} elements; at {index} it is {got[index]}, not {expected[index]}"
        )
    return noise
