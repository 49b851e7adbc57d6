"""A run's curves, for TensorBoard: TFRecords of its `Event` message."""

from __future__ import annotations

import struct
import time
from pathlib import Path

from .._formats.records import framed
from .task import Record
from .training import Progress

_NAME = "events.out.tfevents.{:d}.coldpress"


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _event(step: int, content: bytes) -> bytes:
    return framed(b"\x09" + struct.pack("<d", time.time()) + b"\x10" + _varint(step) + content)


def _scalars(step: int, values: Record) -> bytes:
    """`validation_loss` is tagged `loss/validation`, so that TensorBoard shows the losses side by side."""
    summary = b""
    for name, value in values.items():
        part, _, metric = name.partition("_")
        tag = f"{metric}/{part}" if part in ("train", "validation", "test") else name
        summary += _field(1, _field(1, tag.encode()) + b"\x15" + struct.pack("<f", max(min(value, 3e38), -3e38)))
    return _event(step, _field(5, summary))


class Board:
    """Each start of training writes the whole history to a file of its own, and removes those before it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path, self.written = folder, folder / _NAME.format(time.time_ns() // 1000), 0

    def write(self, progress: Progress, metrics: Record) -> None:
        events = []
        if not self.path.exists():
            self.folder.mkdir(exist_ok=True)
            for path in self.folder.glob(_NAME.replace("{:d}", "*")):
                path.unlink()
            events, self.written = [_event(0, _field(3, b"brain.Event:2"))], 0
        for record in progress.epochs[self.written :]:
            values = {name: value for name, value in record.items() if name != "epoch"}
            events.append(_scalars(record["epoch"] * progress.schedule.steps_per_epoch, values))
        tested = {
            f"final_{name}": value for name, value in metrics.items() if name[:5] == "test_" and value is not None
        }
        with open(self.path, "ab") as file:
            file.write(b"".join(events) + (_scalars(progress.step, tested) if tested else b""))
        self.written = len(progress.epochs)
