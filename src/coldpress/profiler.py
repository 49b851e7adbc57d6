"""Where the time goes: each kernel's time, arithmetic and memory traffic, with the line that asked for it.

with profiler.profile() as p:
    step(batch)
print(p.table())
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from ._base.files import replacing
from ._base.frames import users_line
from ._compiler.recorder import Record
from ._core.state import thread
from ._runtime.gpu import devices
from ._tools import timing, wording
from ._tools.costs import Cost
from ._tools.peak import peak_flops

__all__ = ["ProfilerActivity", "profile", "record_function"]  # fmt: skip

_REFUSED = (
    "schedule", "on_trace_ready", "profile_memory", "with_stack", "with_modules", "experimental_config",
    "execution_trace_observer", "custom_trace_id_callback", "post_processing_timeout_s", "use_cuda",
)  # fmt: skip
_ORDERS = {
    "time": "cpu_time_total",
    "calls": "count",
    **{name: name for name in ("cpu_time_total", "self_cpu_time_total", "cpu_time", "count", "flops", "bytes")},
    **{name: name for name in ("gflops_per_second", "gigabytes_per_second")},
}


class ProfilerActivity(enum.Enum):
    CPU = 0
    XPU = 1
    CUDA = 2


@dataclasses.dataclass
class _Row:
    """Sums over `count` calls. Times are in microseconds, as in PyTorch."""

    key: str
    category: str  # "eager", "compiled" or "label"; or "mixed"
    source: str  # "file:line"
    input_shapes: list[list[int]]
    count: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    flops: int = 0
    bytes: int = 0

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count

    @property
    def gflops_per_second(self) -> float:
        return self.flops / (self.cpu_time_total or 1e-3) / 1e3

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / (self.cpu_time_total or 1e-3) / 1e3


def _duration(microseconds: float) -> str:
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:.2f} s"
    return f"{microseconds / 1e3:.2f} ms" if microseconds >= 1e3 else f"{microseconds:.1f} us"


class _Rows(list[_Row]):
    def __init__(self, rows: Iterable[_Row], peak: float | None) -> None:
        super().__init__(rows)
        self._peak = peak

    @property
    def self_cpu_time_total(self) -> float:
        return sum(row.self_cpu_time_total for row in self)

    def __str__(self) -> str:
        return self.table()

    def table(self, sort_by: str | None = None, row_limit: int = 100, max_name_column_width: int = 55) -> str:
        """The greatest first; by time unless `sort_by` says otherwise. A `row_limit` of -1 gives every row."""
        if (order := _ORDERS.get(sort_by or "time")) is None:
            raise ValueError(f"table: sort_by must be one of {', '.join(_ORDERS)}; not {sort_by!r}")
        rows = sorted(self, key=lambda row: getattr(row, order), reverse=True)[: None if row_limit < 0 else row_limit]
        total, has_shapes = self.self_cpu_time_total, any(row.input_shapes for row in rows)
        cells = [("name", "calls", "time", "share", "GFLOP/s", "GB/s", "of peak", "line", "input shapes" * has_shapes)]
        cells += [
            (
                wording.shortened(wording.printable(row.key), max_name_column_width),
                f"{row.count:,}",
                _duration(row.cpu_time_total),
                f"{row.cpu_time_total / (total or 1):.1%}",
                f"{row.gflops_per_second:.1f}" if row.flops else "",
                f"{row.gigabytes_per_second:.1f}" if row.bytes else "",
                f"{row.gflops_per_second * 1e9 / self._peak:.1%}" if row.flops and self._peak else "",
                wording.place(row.source) if row.source else "",
                wording.shortened(str(row.input_shapes), 80) if row.input_shapes else "",
            )
            for row in rows
        ]
        lines = wording.columns(cells, "<>>>>>><<")
        if len(rows) < len(self):
            lines.append(f"... {wording.counted(len(self) - len(rows), 'more row')}")
        peak = f" The float32 peak is {self._peak / 1e9:.1f} GFLOP/s." if self._peak else ""
        return "\n".join([*lines, f"{_duration(total)} in all.{peak}"])


class profile:
    """Times every kernel that this thread runs, eager or compiled, between `start` and `stop` or in a `with` block.

    With `record_shapes`, rows are kept apart by their inputs' shapes. FLOPs are always counted. The trace keeps the
    first 200,000 events, and the tables go on counting after that.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        record_shapes: bool = False,
        with_flops: bool = False,
        acc_events: bool = False,
        **options: Any,
    ) -> None:
        for name, value in options.items():
            if name not in _REFUSED:
                raise TypeError(f"profile: unexpected argument {name!r}")
            if value:
                raise NotImplementedError(f"profile: {name} is not supported")
        for activity in activities or ():
            if activity is not ProfilerActivity.CPU and not (
                activity is ProfilerActivity.CUDA and devices.count("cuda")
            ):
                raise NotImplementedError(
                    f"profile: the activity {activity} is not supported, or its device is not here"
                )
        self.record_shapes, self._accumulates, self.step_num = record_shapes, acc_events, 0
        self._timer, self._running = timing.Timer(), False
        self._peak: float | None = None
        self._step_start = self._thread = 0
        self._mode: Any = None

    def __enter__(self) -> profile:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._running or thread.watcher is not None:
            raise RuntimeError("profile: another profile, or explain, is already running")
        if isinstance(thread.mode, Record):
            thread.mode.flush("a profile started")
        elif thread.mode is not None:
            raise RuntimeError("profile: it cannot start under vmap; start it outside")
        if not self._accumulates:
            self._timer = timing.Timer()
        thread.watcher = self._timer
        self._mode = thread.mode = thread.mode or self._timer
        self._running, self._thread, self._step_start = True, threading.get_native_id(), time.perf_counter_ns()

    def stop(self) -> None:
        if not self._running:
            raise RuntimeError("profile: it is not running")
        if thread.watcher is not self._timer or (self._mode is self._timer and thread.mode is not self._timer):
            raise RuntimeError("profile: stop it where it was started, not in another thread or a compiled function")
        try:
            if isinstance(thread.mode, Record):
                thread.mode.flush("a profile stopped")
        finally:
            thread.watcher, thread.mode = None, None if thread.mode is self._timer else thread.mode
            self._running, self._mode = False, None
            self._timer.finish()
        self._peak = peak_flops()

    def step(self) -> None:
        """Mark the end of a step in the trace."""
        now = time.perf_counter_ns()
        if self._running:
            site = timing.Site(Cost(f"ProfilerStep#{self.step_num}", (), 0, 0), "step", None)
            self._timer.mark(site, self._step_start, now)
        self.step_num, self._step_start = self.step_num + 1, now

    def _rows(self, by_line: bool, by_shape: bool) -> _Rows:
        rows: dict[Any, _Row] = {}
        for totals in self._timer.totals.values():
            cost, category, origin = totals.site
            shapes, source = cost.shapes if by_shape and self.record_shapes else (), origin or ""
            key = (cost.name, shapes, category == timing.LABEL, by_line and (source, category))
            row = rows.setdefault(key, _Row(cost.name, category, source, [list(shape) for shape in shapes]))
            row.source = source if row.source == source else "(several)"
            row.category = category if row.category == category else "mixed"
            row.count += totals.calls
            row.cpu_time_total += totals.time / 1e3
            row.self_cpu_time_total += totals.own_time / 1e3
            row.flops += totals.flops
            row.bytes += totals.bytes
        return _Rows(rows.values(), self._peak)

    def kernels(self) -> _Rows:
        """A row for each kernel at each line."""
        return _Rows((row for row in self._rows(True, True) if row.category != timing.LABEL), self._peak)

    def table(self, sort_by: str | None = None, row_limit: int = 30) -> str:
        """`kernels` as text, the slowest first unless `sort_by` says otherwise. A `row_limit` of -1 gives them all."""
        return self.kernels().table(sort_by, row_limit)

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> _Rows:
        """A row for each name, whether of a kernel or of a `record_function`."""
        if group_by_stack_n:
            raise NotImplementedError("key_averages: group_by_stack_n is not supported; `table` gives each line")
        return self._rows(False, group_by_input_shape)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write Trace Event JSON, for Perfetto or chrome://tracing."""
        timer, process = self._timer, os.getpid()
        if timer.dropped:
            warnings.warn(
                f"the trace has the first {len(timer.events):,} events, not the last {timer.dropped:,}", stacklevel=2
            )
        events = sorted(timer.events, key=lambda event: (event[1], -event[2]))
        with replacing(path) as file:
            file.write(b'{"displayTimeUnit": "ms", "droppedEvents": %d, "traceEvents": [' % timer.dropped)
            for number, ((cost, category, origin), start, end) in enumerate(events):
                details: dict[str, Any] = {"source": origin} if origin else {}
                if cost.flops or cost.bytes:
                    speed = cost.flops / max(end - start, 1)
                    details |= {"flops": cost.flops, "bytes": cost.bytes, "GFLOP/s": round(speed, 3)}
                    details |= {"share of peak": round(speed * 1e9 / self._peak, 4)} if self._peak else {}
                    details |= {"input shapes": cost.shapes} if self.record_shapes else {}
                event = {"name": cost.name, "cat": category, "ph": "X", "pid": process, "tid": self._thread}
                event |= {"ts": (start - events[0][1]) / 1e3, "dur": (end - start) / 1e3, "args": details}
                file.write(b"," * bool(number) + b"\n" + json.dumps(event).encode())
            file.write(b"\n]}\n")


class record_function:
    """Names a stretch of the program in a profile. It is a context manager and a decorator.

    Inside a compiled function it does not split the plan, so it covers the recording and not the kernels.
    """

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = str(name)
        self._open: list[tuple[timing.Timer, str, int, int] | None] = []

    def __enter__(self) -> record_function:
        timer = thread.watcher
        is_timed = isinstance(timer, timing.Timer)
        self._open.append((timer, users_line(), timer.accounted, time.perf_counter_ns()) if is_timed else None)
        return self

    def __exit__(self, *_: object) -> None:
        opened = self._open.pop()
        if opened is not None and opened[0] is thread.watcher:
            timer, origin, accounted, start = opened
            site = timing.Site(Cost(self.name, (), 0, 0), timing.LABEL, origin)
            timer.add(site, start, time.perf_counter_ns(), timer.accounted - accounted)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def labelled(*args: Any, **kwargs: Any) -> Any:
            with record_function(self.name):
                return function(*args, **kwargs)

        return labelled
