"""`compile(check=True)`: each flush also runs on the eager kernels, over copies, so the Python still runs only once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import dtypes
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
        twin = twins[storage] = eager.snapshot(make_tensor(stand_in, packed(dtypes.uint8, (storage.size,))))._storage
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
    results = iter(zip(created, expected))
    written = {existing[storage][0]: (_settled(storage), twin, existing[storage][1]) for storage, twin in twins.items()}
    for entry in last.history():
        for layout in () if entry.targets else entry.results:
            got, wanted = next(results)
            if got is not None:
                _compare(entry, layout, 0, _alias(got), wanted)
        for target in entry.targets:
            if target.slot in written:
                got, wanted, start = written[target.slot]
                _compare(entry, target.layout, start + target.offset, got, wanted)


def _settled(storage: Storage) -> Storage:
    """The memory of a storage that the record is to write, which cannot be read through the storage itself."""
    return Storage(storage.size, storage, storage.address)


def _alias(storage: Storage) -> Storage:
    """So that comparing leaves a hidden order as it is."""
    return Storage(storage.size, storage, storage.address, storage.unsettled)


def _compare(entry: Entry, layout: Layout, offset: int, *storages: Any) -> None:
    got, expected = (np.array(peek(make_tensor(storage, layout, offset))) for storage in storages)
    if layout.dtype._inexact:
        got, expected = (
            x.astype(np.result_type(x.dtype if x.dtype.kind == "c" else "f4", "f8")) for x in (got, expected)
        )
        slack = _TOLERANCE[layout.dtype.to_real().itemsize] * np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
        wrong = ~np.isclose(got, expected, 0, slack, equal_nan=True)
    else:
        wrong = got != expected
    if wrong.any():
        index = tuple(map(int, np.argwhere(wrong)[0])) if wrong.ndim else ()
        raise RuntimeError(
            f"compile(check=True): the result of {entry.primitive.name} at {entry.origin}, {layout}, differs from "
            f"eager mode's in {wrong.sum()} elements; at {index} it is {got[index]}, not {expected[index]}"
        )
