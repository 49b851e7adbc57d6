"""The block of data that tells a library's runtime all about its model. `runtime/layout.py` names its words."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from .._base.target import Target
from .runtime import layout

_LONGEST_TEXT = 400
# For each feature: which of `layout.FEATURE_WORDS` has its bit, and the bit.
_BITS = {
    "sse": [(0, bit) for bit in (0, 9, 13, 19, 20, 23)],
    "avx2": [*((0, bit) for bit in (12, 22, 27, 28, 29)), (1, 3), (1, 5), (1, 8), (4, 5), (5, 1), (5, 2)],
    "avx512": [*((1, bit) for bit in (16, 17, 28, 30, 31)), (5, 5), (5, 6), (5, 7)],
    "+avx512vnni": [(2, 11)],
    "+avxvnni": [(3, 4)],
    "+avx512bf16": [(3, 5)],
}
_LEVELS = ("sse", "avx2", "avx512")


def features_needed(target: Target) -> list[int]:
    names = [*_LEVELS[: _LEVELS.index(target.name) + 1], *target.features.split(",")] if target.is_x86 else []
    bits = [pair for name in names for pair in _BITS.get(name, ())]
    return [sum(1 << bit for place, bit in bits if place == word) for word in range(layout.FEATURE_WORDS)]


class Texts:
    """The image so far. Everything in it is found by its offset in bytes."""

    def __init__(self) -> None:
        self.content = bytearray(8 * layout.Image.WORDS)
        self._offsets: dict[bytes, int] = {}

    def add(self, content: bytes) -> int:
        if content not in self._offsets:
            self._offsets[content] = len(self.content)
            self.content += content + bytes(-len(content) % 8)
        return self._offsets[content]

    def add_words(self, words: Sequence[int]) -> int:
        return self.add(struct.pack(f"<{len(words)}q", *words))

    def offset_of(self, text: str, longest: int | None = _LONGEST_TEXT) -> int:
        return self.add(text[:longest].replace("\0", " ").encode("utf-8", "backslashreplace") + b"\0")

    def offset_of_origin(self, origin: str | None) -> int:
        """Without the folders of the machine that exported it."""
        is_line = origin is not None and origin.rpartition(":")[2].isdecimal()
        return self.offset_of(f" (in {os.path.basename(origin) if is_line else origin})" if origin else "", 100)

    def finished(self, header: Mapping[Any, int]) -> bytes:
        for word, value in header.items():
            struct.pack_into("<q", self.content, 8 * word, value)
        return bytes(self.content)
