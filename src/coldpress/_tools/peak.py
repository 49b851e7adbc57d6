"""The most float32 arithmetic that the threads can do."""

from __future__ import annotations

import ctypes
import functools
import timeit
from collections.abc import Callable

from .._base import dtypes, settings
from .._base.layout import packed
from .._core.storage import view_of
from .._kernel import language as kl
from .._runtime import memory, native
from .._runtime.program import Builder

_CHAINS = 12  # independent sums: enough to hide the latency of two FMA units
_FLOPS_PER_THREAD, _ROUNDS = 1 << 28, 8  # a few milliseconds each


@kl.kernel
def fma_loop(out: kl.Buffer, repeats: kl.Value) -> None:
    lanes = kl.target().lanes(out.dtype)
    for (task,) in kl.parallel():
        factor = out.at(task).load(lanes)
        totals = [kl.Variable(factor + chain) for chain in range(_CHAINS)]
        for _ in kl.range(repeats):
            for total in totals * 2:
                total.value = kl.fma(factor, factor, total.value)
        out.at(task).store(sum((total.value for total in totals[1:]), totals[0].value) * 0)


def fma_run(flops: int) -> Callable[[], None]:
    """A run of about `flops` operations that touches no memory."""
    b = Builder()
    tasks = 64 * b.threads
    layout = packed(dtypes.float32, (tasks, 32))
    repeats = flops // (tasks * 2 * _CHAINS * 2 * b.target.lanes(layout.dtype))
    b.launch(fma_loop, view_of(0, layout).with_fixed_stride(), repeats, grid=(tasks,), work=flops)
    program, out = b.finish(1), memory.allocate(layout.span_bytes)
    ctypes.memset(out[1], 0, layout.span_bytes)
    return lambda: program.run(out[1:])


@functools.cache
def _measured(threads: int) -> float:
    flops = threads * _FLOPS_PER_THREAD
    return flops / min(timeit.repeat(fma_run(flops), number=1, repeat=_ROUNDS))


settings.on_change(_measured.cache_clear)


def peak_flops() -> float | None:
    """In a second. It is measured once for each number of threads. Interpreted kernels have none."""
    return None if settings.interpreting() else _measured(native.get_num_threads())
