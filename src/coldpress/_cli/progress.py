"""The progress bar of a training run, and its answer to Ctrl-C."""

from __future__ import annotations

import contextlib
import math
import signal
import sys
import time
from typing import Any

from tqdm import tqdm

from .._runtime import host
from .._tasks.wording import listed
from .text import printable

_PATIENCE_SECONDS = 0.15
_LISTED_EPOCHS = 30  # with more, a line a second is printed at most
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {rate_noinv_fmt}{postfix}, {remaining} left"
_LOG_SECONDS = 5  # between updates when the output is a file


class _Lines:
    """Gives each update of the bar a line of its own, for a log."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)

    def flush(self) -> None:
        """Each line is flushed as it is written."""


class TrainingDisplay:
    """While it is entered, Ctrl-C and SIGTERM ask training to stop after its step, so that the run can be saved.

    Work that would lose nothing, such as compiling, is interrupted. A second Ctrl-C interrupts anything.
    """

    def __init__(self) -> None:
        self.stop_requested = self.interruptible = False
        self.loss: float | None = None
        self.bar: Any = None
        self.printed_at, self.requested_at = -math.inf, math.inf

    def __enter__(self) -> TrainingDisplay:
        self.undo = contextlib.ExitStack()
        self.insist_every = self.undo.enter_context(host.repeating_alarm(self._insist))
        for number in (signal.SIGINT, signal.SIGTERM):
            self.undo.callback(signal.signal, number, signal.signal(number, self._request_stop))
        return self

    def __exit__(self, *_: object) -> None:
        self.interruptible = False
        with self.undo:
            if self.bar is not None:
                self.bar.close()

    def _request_stop(self, number: int, _: object) -> None:
        self.requested_at = min(self.requested_at, time.monotonic())
        if number == signal.SIGINT and time.monotonic() - self.requested_at > host.SECOND_PRESS_SECONDS:
            raise KeyboardInterrupt
        self.stop_requested = True
        self.insist_every(_PATIENCE_SECONDS)

    def _insist(self, *_: object) -> None:
        if self.interruptible:
            raise KeyboardInterrupt

    def stepped(self, epoch: int, epochs: int, done: int, total: int, loss: float) -> None:
        self.loss = loss if self.loss is None else 0.95 * self.loss + 0.05 * loss
        if self.bar is None:  # made now, so that compiling does not count toward the rate
            log = {} if sys.stderr.isatty() else {"file": _Lines(), "mininterval": _LOG_SECONDS, "ncols": 80}
            options = {"dynamic_ncols": not log, "leave": False, "delay": 0.1, "miniters": 1, "smoothing": 0.1}
            self.bar = tqdm(initial=done, unit=" samples", unit_scale=True, bar_format=_FORMAT, **options, **log)
        self.bar.total = total
        self.bar.set_description_str(f"epoch {epoch}/{epochs}", refresh=False)
        self.bar.set_postfix_str(f"loss {self.loss:.4f}", refresh=False)
        self.bar.update(done - self.bar.n)

    def say(self, text: str) -> None:
        if self.bar is not None and sys.stderr.isatty():
            self.bar.clear()
        print(printable(text), flush=True)

    def finished_epoch(self, record: dict[str, Any], epochs: int) -> None:
        if epochs <= _LISTED_EPOCHS or record["epoch"] == epochs or time.monotonic() - self.printed_at > 1:
            if self.bar is not None and record["epoch"] == 1 and not sys.stderr.isatty():
                self.bar.refresh()
            self.printed_at = time.monotonic()
            self.say(
                f"epoch {record['epoch']}/{epochs}: loss {record['train_loss']:.4f}; "
                f"validation {listed(record, 'validation')}; {record['samples_per_second']:,.0f} samples/s"
            )
