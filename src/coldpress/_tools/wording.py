"""How the tools write numbers, places and tables."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Sequence

from .._base.layout import Layout


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def in_bytes(size: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def typed(layout: Layout) -> str:
    return f"{layout.dtype._name} {tuple(layout.shape)}"


def printable(text: str) -> str:
    """A file's name may hold what no terminal or XML document can."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def place(origin: str | None) -> str:
    """A "file:line", from the working folder if it is in there, and otherwise with no folder."""
    if origin is None:
        return "an unknown line"
    inside = origin.removeprefix(os.path.join(os.getcwd(), ""))
    return printable(os.path.basename(origin) if os.path.isabs(inside) else inside)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 3, 0)] + "..."


def joined(names: Iterable[str]) -> str:
    runs = [(name, len(list(same))) for name, same in itertools.groupby(names)]
    return " + ".join(name if count == 1 else f"{name} x{count}" for name, count in runs)


def columns(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """Each of `alignments` is "<" or ">"."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths) if width).rstrip()
        for row in rows
    ]
