"""The progress bar of a training run, and its answer to Ctrl-C."""

from __future__ import annotations

import signal
import sys
from typing import Any

from tqdm import tqdm

_PATIENCE_SECONDS = 0.15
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

    A step that goes on for longer, as one does while its kernels compile, is interrupted.
    """

    def __init__(self, epochs: int, samples_per_epoch: int) -> None:
        self.epochs, self.total = epochs, epochs * samples_per_epoch
        self.stop_requested = self.interruptible = False
        self.loss: float | None = None
        self.bar: Any = None

    def __enter__(self) -> TrainingDisplay:
        handlers = {signal.SIGINT: self._request_stop, signal.SIGTERM: self._request_stop, signal.SIGALRM: self._insist}
        self.replaced = {number: signal.signal(number, handler) for number, handler in handlers.items()}
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        if self.bar is not None:
            self.bar.close()
        for number, handler in self.replaced.items():
            signal.signal(number, handler)

    def _request_stop(self, *_: object) -> None:
        self.stop_requested = True
        signal.setitimer(signal.ITIMER_REAL, _PATIENCE_SECONDS, _PATIENCE_SECONDS)

    def _insist(self, *_: object) -> None:
        if self.interruptible:
            raise KeyboardInterrupt

    def stepped(self, epoch: int, samples: int, loss: float) -> None:
        self.loss = loss if self.loss is None else 0.95 * self.loss + 0.05 * loss
        if self.bar is None:  # made now, so that compiling does not count toward the rate
            log = {} if sys.stderr.isatty() else {"file": _Lines(), "mininterval": _LOG_SECONDS, "ncols": 80}
            options = {"dynamic_ncols": not log, "leave": False, "delay": 0.1, "miniters": 1, "smoothing": 0.1}
            self.bar = tqdm(total=self.total, unit=" samples", unit_scale=True, bar_format=_FORMAT, **options, **log)
        self.bar.set_description_str(f"epoch {epoch}/{self.epochs}", refresh=False)
        self.bar.set_postfix_str(f"loss {self.loss:.4f}", refresh=False)
        self.bar.update(samples)

    def finished_epoch(self, record: dict[str, Any]) -> None:
        self.bar.clear() if sys.stderr.isatty() else self.bar.refresh()
        print(
            f"epoch {record['epoch']}/{self.epochs}: loss {record['train_loss']:.4f}, "
            f"test accuracy {record['test_accuracy']:.2%}, {record['samples_per_second']:,.0f} samples/s",
            flush=True,
        )
