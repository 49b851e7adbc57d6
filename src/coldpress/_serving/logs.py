"""The log: one JSON object a line, on standard error."""

from __future__ import annotations

import contextlib
import datetime
import json
import logging
import logging.handlers
import queue
from collections.abc import Iterator
from typing import Any

_MAX_WAITING = 10_000  # lines; more are dropped, so that a reader who has stopped cannot stop the server
_logger = logging.getLogger("coldpress.serve")


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(timespec="milliseconds")
        line = {"time": moment, "level": record.levelname.lower(), "event": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "fields", {}), default=str)


class _Dropping(logging.handlers.QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(queue.Full):
            super().enqueue(record)


@contextlib.contextmanager
def logging_as_json() -> Iterator[None]:
    """The libraries' warnings go the same way."""
    lines: queue.Queue[Any] = queue.Queue(_MAX_WAITING)
    handler, writer = _Dropping(lines), logging.handlers.QueueListener(lines, logging.StreamHandler())
    handler.setFormatter(_AsJson())
    logging.root.addHandler(handler)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)
    writer.start()
    try:
        yield
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)
        with contextlib.suppress(queue.Full):
            writer.stop()


def tell(event: str, /, **fields: Any) -> None:
    _logger.info(event, extra={"fields": fields})


def warn(event: str, /, **fields: Any) -> None:
    _logger.warning(event, extra={"fields": fields})


def report(event: str, cause: BaseException | None = None, /, **fields: Any) -> None:
    _logger.error(event, exc_info=cause, extra={"fields": fields})
