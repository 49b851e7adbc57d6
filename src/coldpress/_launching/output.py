"""The ranks' output as one stream, in which no line holds the words of two."""

from __future__ import annotations

import re
import time
from typing import IO

_PATIENCE_SECONDS = 0.2  # for the rest of a line, which may be a prompt that gets no more
_LONGEST_HELD = 1 << 16


class Merged:
    def __init__(self, file: IO[bytes], labels: dict[int, bytes]) -> None:
        """Only the ranks that have labels are shown."""
        self.file, self.labels = file, labels
        self._held: dict[int, tuple[bytes, float]] = {}
        self._open: int | None = None  # the rank whose line is unfinished
        self._at_start = True

    def add(self, rank: int, content: bytes) -> None:
        if rank in self.labels:
            held, since = self._held.pop(rank, (b"", time.monotonic()))
            lines, newline, rest = (held + content).rpartition(b"\n")
            self._write(rank, lines + newline)
            if rest:
                self._held[rank] = rest, time.monotonic() if newline else since

    def release(self, everything: bool = False) -> None:
        """Show the unfinished lines that have waited long enough. With `everything`, end them all."""
        for rank, (held, since) in list(self._held.items()):
            if everything or len(held) > _LONGEST_HELD or time.monotonic() - since > _PATIENCE_SECONDS:
                self._write(rank, self._held.pop(rank)[0])
        if everything and self._open is not None:
            self._write(self._open, b"\n")

    def _write(self, rank: int, content: bytes) -> None:
        if not content:
            return
        if self._open not in (None, rank):
            self.file.write(b"\n")
            self._at_start = True
        for piece in re.findall(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", content):  # a progress bar returns to the start
            is_blank = piece == b"\r" or (piece == b"\n" and self._open == rank)
            self.file.write(self.labels[rank] + piece if self._at_start and not is_blank else piece)
            self._at_start, self._open = piece.endswith((b"\r", b"\n")), None if piece.endswith(b"\n") else rank
        self.file.flush()
