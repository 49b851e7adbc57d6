"""A stable sort that can stop at the first few places."""

from __future__ import annotations

from typing import Any

from .._base.dtypes import float64, int64, uint64
from .._base.sizes import ceil_div
from .._base.symbolic import smaller, usual
from .._kernel import language as kl
from .._kernel.kernel import View
from .._runtime.program import Builder
from .copying import copy
from .gpu.sorting import sorted_places
from .mapping import block

_HIGHEST = (1 << 63) - 1


def _key(x: kl.Value) -> kl.Value:
    """An integer that orders as `x` does. The two zeros are equal, and NaN comes last."""
    if not x.dtype.is_floating_point:
        return x.bitcast(int64) ^ ~_HIGHEST if x.dtype is uint64 else x.to(int64)
    bits = (x.to(float64) + 0.0).bitcast(int64)
    return kl.where(kl.isnan(x), _HIGHEST, bits ^ (bits >> 63 & _HIGHEST))


def _merge_sort(keys: kl.Pointer, places: kl.Pointer, side: kl.Variable, count: Any, capacity: Any) -> None:
    """Runs of doubling width pass between the buffers' two halves. `side` is where the current half starts."""
    width = kl.Variable(1)
    with kl.forever():
        kl.leave_if(width.value >= count)
        source, shift = side.value, capacity - 2 * side.value
        for start in kl.range(source, source + count, 2 * width.value):
            middle, stop = (kl.minimum(start + runs * width.value, source + count) for runs in (1, 2))
            left, right = kl.Variable(start), kl.Variable(middle)
            for goal in kl.range(start + shift, stop + shift):
                i, j = left.value, right.value
                # With no branch to mispredict. A run that is spent reads one entry past its end, and ignores it.
                from_left = (j >= stop) | ((i < middle) & (keys[i] <= keys[j]))
                chosen = kl.where(from_left, i, j)
                keys[goal], places[goal] = keys[chosen], places[chosen]
                left.value, right.value = i + from_left.to(int64), j + (~from_left).to(int64)
        side.value, width.value = source + shift, 2 * width.value


@kl.kernel
def sort_kernel(x: kl.Buffer, out: kl.Buffer, room: kl.Buffer, lines_per_task: Any, inversion: Any) -> None:
    """Entries collect until the room is full. It is then sorted and cut, and the last that stays is the bar to beat."""
    (outer, length, inner), wanted, capacity = x.shape, out.shape[1], room.shape[2] // 2
    for (task,) in kl.parallel():
        keys, places = room.at(task, 0), room.at(task, 1)
        for line in kl.range(*block(task, lines_per_task, outer * inner)):
            i, j = line // inner, line % inner
            position, held, side, bar = kl.Variable(0), kl.Variable(0), kl.Variable(0), kl.Variable(0)
            with kl.forever():
                with kl.forever():
                    kl.leave_if((position.value == length) | (held.value == capacity))
                    key = _key(x[i, position.value, j]) ^ inversion
                    keys[side.value + held.value], places[side.value + held.value] = key, position.value
                    held.value += ((position.value < capacity) | (key < bar.value)).to(int64)
                    position.value += 1
                _merge_sort(keys, places, side, held.value, capacity)
                kl.leave_if(position.value == length)
                held.value, bar.value = wanted, keys[side.value + wanted - 1]
            for rank in kl.range(wanted):
                out[i, rank, j] = places[side.value + rank]


def sort_places(b: Builder, x: View, out: View, descending: bool) -> None:
    """Along the middle of three dimensions, the places in `x` of as many of its first values as `out` holds."""
    if not out.numel:
        return
    if b.gpu is not None:
        return copy(b, sorted_places(b, x, descending, _key).narrowed(1, 0, out.shape[1]), out)
    lines, capacity = x.shape[0] * x.shape[2], smaller(x.shape[1], 2 * out.shape[1] + 6)
    lines_per_task = ceil_div(lines, 4 * b.threads)
    tasks = ceil_div(lines, lines_per_task)
    room = b.temporary(int64, (tasks, 2, 2 * capacity + 1)).with_fixed_stride()
    work = 4 * (x.numel + out.numel * usual(capacity).bit_length())
    b.launch(sort_kernel, x, out, room, lines_per_task, -int(descending), grid=(tasks,), work=work)
