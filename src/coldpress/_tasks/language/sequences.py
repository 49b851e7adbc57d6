"""Sequences of numbers, and padded batches of them."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from ..._core.interop import on_default_device
from ..._core.tensor import Tensor
from ..task import Array

PADDING, UNKNOWN = 0, 1
FREE_AXES = {0: "batch", 1: "length"}
UNSCORED = -100  # the target that cross-entropy leaves out


def rounded(length: int) -> int:
    """8, 16, 24, 32, 48, 64, 96 and so on, since each length of a batch needs a plan of its own."""
    step = max(8, 1 << max(length - 1, 1).bit_length() >> 2)
    return max(-(-length // step), 1) * step


def tensor_of(numbers: Array) -> Tensor:
    return on_default_device(numbers.astype(np.int64, copy=False))


def digest_of(*arrays: Array) -> bytes:
    return b"".join(hashlib.sha256(np.ascontiguousarray(each).data).digest() for each in arrays)


class Sequences:
    """Laid end to end. An entry is a number, or a row of them."""

    def __init__(self, entries: Array, lengths: Iterable[int]) -> None:
        self.entries, self.lengths = entries, np.fromiter(lengths, np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int] | Array]) -> Sequences:
        return cls(np.fromiter(itertools.chain.from_iterable(sequences), np.int32), map(len, sequences))

    def __len__(self) -> int:
        return len(self.lengths)

    def width(self, indices: Array) -> int:
        return rounded(int(self.lengths[indices].max(initial=0)))

    def places(self, indices: Array, width: int) -> tuple[Array, Array]:
        """Where a batch is not padding, and which entries lie there."""
        real = np.arange(width) < self.lengths[indices, None]
        return real, (self.starts[indices, None] + np.arange(width))[real]

    def padded(self, indices: Array, fill: int = PADDING, width: int | None = None) -> Array:
        real, taken = self.places(indices, width or self.width(indices))
        batch = np.full(real.shape + self.entries.shape[1:], fill, np.int64)
        batch[real] = self.entries[taken]
        return batch

    def digest(self) -> bytes:
        return digest_of(self.entries, self.lengths)
