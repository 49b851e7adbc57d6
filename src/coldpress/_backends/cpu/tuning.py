"""Choosing among ways to run an op by timing them. The cost model's order stands unless tuning is switched on."""

from __future__ import annotations

import ctypes
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..._base import settings
from ..._kernel.kernel import View
from ..._runtime import disk_cache, loader
from ..._runtime.memory import allocate
from ..._runtime.program import Builder

Option = TypeVar("Option")
_ROUNDS = 5


def _runner(lower: Callable[..., Any], option: Any, views: Sequence[View], steady: Any, slots: Any) -> Any:
    b = Builder(steady, len(views))
    lower(b, option, *views)
    program = b.finish(len(views))
    if program.preparation is None:
        return lambda: program.run(slots)
    kept = allocate(program.kept_bytes)
    program.preparation.run([*slots, kept[1]])
    return lambda: program.run([*slots, kept[1]])


def _timed(run: Callable[[], None]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def choose(b: Builder, options: Sequence[Option], lower: Callable[..., Any], *operands: View) -> Option:
    """One of `options`, which are in the cost model's order. `lower(b, option, *operands)` adds an option's steps."""
    if not settings.algorithms.tune or len(options) == 1 or settings.interpreting() or not b.runs_here:
        return options[0]
    steady = [slot for slot, view in enumerate(operands) if b.deriving(view) is not b]
    views = [dataclasses.replace(view, slot=slot, offset=0) for slot, view in enumerate(operands)]
    key = loader.cache_key(f"tuned {lower.__qualname__} {options} {views} {steady} {b.target} {b.threads}")
    if (stored := disk_cache.read(key)) is not None:
        return options[int(stored)]
    memory = [allocate(view.span_bytes) for view in views]
    for view, (_, address) in zip(views, memory):
        ctypes.memset(address, 0, view.span_bytes)
    runs = [_runner(lower, option, views, steady, [address for _, address in memory]) for option in options]
    times = [min(each) for each in zip(*([_timed(run) for run in runs] for _ in range(_ROUNDS)))]
    disk_cache.write(key, b"%d" % times.index(min(times)))
    return options[times.index(min(times))]
