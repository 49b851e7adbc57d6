"""From text to numbers, by lists that are made from the training data."""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from ..._core.tensor import Tensor
from ..._formats.errors import InputError
from ..run_folders import VOCABULARY
from ..task import Array
from .sequences import FREE_AXES, PADDING, UNKNOWN, Sequences, tensor_of

START, END = 2, 3
# Scripts that put no spaces between words: Thai and Lao, Burmese, Khmer, Japanese and Chinese.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_MARKS = r"\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0980-\u0dff"  # parts of words that `\w` lacks
_LETTERS = rf"(?:[^\W{UNSPACED}]|[{_MARKS}])+"
_WORD = re.compile(rf"{_LETTERS}(?:'{_LETTERS})?|\S")
_SPACED_WORD = re.compile(rf" ?[^\W\d{UNSPACED}]+|.", re.S)
_IS_UNSPACED = re.compile(f"[{UNSPACED}]").match

Describe = Callable[[Sequence[str]], Iterable[Sequence[str]]]  # each word's features, with the word itself first


def words_of(text: str, most: int | None = None) -> list[str]:
    """Words and signs in lower case. In Chinese, each character is a word."""
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    return list(map(re.Match.group, itertools.islice(_WORD.finditer(plain), most)))


def composed(text: str) -> str:
    """macOS stores an accent as a character of its own."""
    return unicodedata.normalize("NFC", text)


def alone(words: Sequence[str]) -> Iterable[Sequence[str]]:
    return zip(words)


@functools.lru_cache(1 << 16)
def _stretches(word: str) -> tuple[str, ...]:
    return tuple("#" + f"<{word}>"[start : start + 4] for start in range(min(len(word) - 1, 8)))


def with_ngrams(words: Sequence[str]) -> Iterable[Sequence[str]]:
    """The pair that ends at a word, and its stretches of four letters; or for a Chinese character, the triple."""
    for earlier, before, word in zip(("", "", *words), ("", *words), words):
        yield word, f"{before} {word}", *((f"{earlier} {before} {word}",) if _IS_UNSPACED(word) else _stretches(word))


@functools.lru_cache(1 << 16)
def _affixes(word: str) -> tuple[str, ...]:
    word = composed(word)
    kinds = "".join("9" if c.isnumeric() else "A" if c.isupper() else "a" if c.isalpha() else "." for c in word[:20])
    shape, lower = re.sub(r"(.)\1{4,}", r"\1" * 4, kinds), word.casefold()
    ends = (f"{lower[:1]} >", f"{lower[:2]} >", f"< {lower[-1:]}", f"< {lower[-2:]}", f"< {lower[-3:]}")
    return word, f"= {lower}", f"~ {shape}", *ends


def with_affixes(words: Sequence[str]) -> Iterable[Sequence[str]]:
    """What tells about a word that is new: its lower case, its pattern of capitals and digits, and its two ends."""
    return map(_affixes, words)


def stored(read: Callable[[str], bytes]) -> list[str]:
    with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        if isinstance(entries := json.loads(read(VOCABULARY)), list) and all(isinstance(each, str) for each in entries):
            return entries
    raise InputError(f"the run's {VOCABULARY} is damaged: it is not a list of strings")


class Vocabulary:
    """Strings by number, after some numbers that stand for none."""

    reserved = 2

    def __init__(self, entries: list[str]) -> None:
        self.entries, self.numbers = entries, {entry: n for n, entry in enumerate(entries, self.reserved)}

    def __len__(self) -> int:
        return self.reserved + len(self.entries)

    def files(self) -> dict[str, bytes]:
        return {VOCABULARY: json.dumps(self.entries, ensure_ascii=False).encode("utf-8", "backslashreplace")}


class Features(Vocabulary):
    """Gives each word `width` numbers: its own, and those of its features that are known."""

    def __init__(self, entries: list[str], describe: Describe, width: int) -> None:
        super().__init__(entries)
        if type(width) is not int or not 0 < width <= 64:
            raise ValueError(f"a word has {width!r} features")
        self.describe, self.width = describe, width
        self.first_rare = len(self)  # those from this number on were seen only once

    @classmethod
    def fitted(cls, sentences: Iterable[Sequence[str]], describe: Describe, most: int) -> Self:
        counts: collections.Counter[str] = collections.Counter()
        widths: collections.Counter[int] = collections.Counter()
        for words in sentences:
            described = list(describe(words))
            counts.update(itertools.chain.from_iterable(described))
            widths.update(map(len, described))
            if len(counts) > 50 * most:  # so that memory does not grow with the data
                counts = collections.Counter(dict(counts.most_common(10 * most)))
        covered = zip(sorted(widths), itertools.accumulate(widths[width] for width in sorted(widths)))
        width = next((width for width, count in covered if count >= 0.95 * widths.total()), 1)
        kept = counts.most_common(most)
        features = cls([feature for feature, _ in kept], describe, width)
        features.first_rare -= sum(count == 1 for _, count in kept)
        return features

    def encode(self, sentences: Iterable[Sequence[str]]) -> Sequences:
        numbers, lengths, blank = array.array("i"), [], [""] * self.width
        for words in sentences:
            features = [each for row in self.describe(words) for each in (*row, *blank)[: self.width]]
            numbers.extend(map(self.numbers.get, features, itertools.repeat(PADDING)))
            lengths.append(len(words))
        entries = np.array(numbers, np.int32).reshape(-1, self.width)
        entries[:, 0] = entries[:, 0].clip(UNKNOWN)
        return Sequences(entries, lengths)

    def inputs(self, sequences: Sequences, indices: Array, chance: np.random.Generator | None, lost: float) -> Tensor:
        """In training a share of the features is `lost`, and half of the rare, which readies the model for new ones."""
        batch = sequences.padded(indices)
        if chance is not None:
            known = batch[:, :, 0] != PADDING
            batch *= chance.random(batch.shape, np.float32) >= np.where(batch < self.first_rare, lost, 0.5)
            batch[:, :, 0] = np.maximum(batch[:, :, 0], known * UNKNOWN)
        return tensor_of(batch[:, :, 0] if self.width == 1 else batch)

    def example_inputs(self) -> tuple[tuple[Tensor, ...], dict[str, dict[int, str]]]:
        return (tensor_of(np.full((2, 8, self.width)[: 2 + (self.width > 1)], UNKNOWN)),), {"tokens": FREE_AXES}


class Alphabet(Vocabulary):
    """Characters, and perhaps common words. Other words are spelled out, so that decoding gives the text back."""

    reserved = 4
    banned: Sequence[int] = (PADDING, UNKNOWN, START, END)  # from a continuation
    end: int | None = None

    def __init__(self, entries: list[str]) -> None:
        super().__init__(entries)
        self.has_words, self.start = any(len(entry) > 1 for entry in entries), self.numbers.get("\n", START)

    @classmethod
    def fitted(cls, texts: Sequence[str], characters: int, words: int = 0) -> Self:
        """With at most so many of each."""
        texts = list(map(composed, texts))
        entries = [
            each for each, _ in collections.Counter(itertools.chain.from_iterable(texts)).most_common(characters)
        ]
        if words:
            counts = collections.Counter(word for text in texts for word in _SPACED_WORD.findall(text) if len(word) > 1)
            entries += [word for word, count in counts.most_common(words) if count >= 5]
        return cls(entries)

    def encode(self, text: str) -> Array:
        text = composed(text)
        units: Iterable[str] = text
        if self.has_words:
            units = (each for word in _SPACED_WORD.findall(text) for each in ([word] if word in self.numbers else word))
        return np.fromiter(map(self.numbers.get, units, itertools.repeat(UNKNOWN)), np.int32)

    def decode(self, numbers: Sequence[int]) -> str:
        return "".join(self.entries[n - self.reserved] for n in numbers if n >= self.reserved)

    def unknown(self, text: str) -> str:
        return "".join(each for each in dict.fromkeys(composed(text)) if each not in self.numbers)
