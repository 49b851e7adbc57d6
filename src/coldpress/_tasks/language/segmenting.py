"""Cutting a sentence, as someone typed it, into tokens like those that a tagger was trained on."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

from .vocabularies import UNSPACED

_LONGEST_WORD = 8
_SPACE_IN_CHINESE = re.compile(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")
_SPACED_OUT = re.compile(rf"{_SPACE_IN_CHINESE.pattern}|\s[.,!?;:]($|\s)")
_OTHER = rf"[^\W{UNSPACED}]"
_TOKEN = re.compile(rf"[{UNSPACED}]+|{_OTHER}+(?:[-.'\u2019/@&]{_OTHER}+|[,:]\d+)*|\S")


def _longest_words(run: str, known: Container[str]) -> list[str]:
    """From the end, since that parts Chinese better than from the start."""
    words, stop = [], len(run)
    while stop:
        start = next((n for n in range(max(stop - _LONGEST_WORD, 0), stop) if run[n:stop] in known), stop - 1)
        words.append(run[start:stop])
        stop = start
    return words[::-1]


def tokens_of(text: str, known: Container[str]) -> list[str]:
    """A text with spaces before its stops or between Chinese words has been cut already."""
    if _SPACED_OUT.search(text):
        return text.split()
    tokens: list[str] = []
    for piece in text.split():
        for token in [piece] if piece in known else _TOKEN.findall(piece):
            tokens += _longest_words(token, known) if re.match(f"[{UNSPACED}]+$", token) else [token]
    return tokens


def joined(tokens: Sequence[str]) -> str:
    return _SPACE_IN_CHINESE.sub("", " ".join(tokens))
