"""Batches of sequences of different lengths: padded, or packed for the recurrent layers."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from ..._base import dtypes
from ..._core.tensor import Tensor
from ..._ops.creation import arange, tensor
from ..._ops.expose import require_tensor
from ..._ops.joining import stack
from ..._ops.padding import pad

__all__ = [
    "PackedSequence", "invert_permutation", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence",
    "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Packed):
    """The rows of each time step in turn, longest sequence first, and how many sequences reach each step.

    `sorted_indices` gives each sequence's place in the original batch, and `unsorted_indices` is its inverse.
    """

    def __new__(
        cls, data: Any, batch_sizes: Any = None, sorted_indices: Any = None, unsorted_indices: Any = None
    ) -> Self:
        if batch_sizes is None:
            data, batch_sizes = data[:2]
        inverse = invert_permutation(sorted_indices) if unsorted_indices is None else unsorted_indices
        return super().__new__(cls, data, batch_sizes, sorted_indices, inverse)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        return type(self)(data, self.batch_sizes, *(x if x is None else x.to(data.device) for x in self[2:]))

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        return self.to(self.data.cuda(*args, **kwargs).device)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def long(self) -> Self:
        return self.to(dtypes.int64)

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    if permutation is None:
        return None
    return permutation.new_zeros(len(permutation)).scatter_(
        0, permutation, arange(len(permutation), device=permutation.device)
    )


def _conjugate(counts: Sequence[int]) -> list[int]:
    """How many of the falling `counts` exceed 0, 1, 2... It turns lengths into batch sizes, and back."""
    return [bisect.bisect_left(counts, -level, key=lambda count: -count) for level in range(max(counts, default=0))]


def _places(batch_sizes: Sequence[int], order: Sequence[int]) -> Tensor:
    """Where each packed row lies among the rows of (steps, sequences)."""
    places = [step * len(order) + column for step, size in enumerate(batch_sizes) for column in order[:size]]
    return tensor(places, dtype=dtypes.int64)


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack (L, N, *) without its padding. If `enforce_sorted`, the `lengths` must already be falling."""
    op = "pack_padded_sequence"
    sizes = [int(length) for length in (lengths.tolist() if isinstance(lengths, Tensor) else lengths)]
    x = require_tensor(op, "input", input).transpose(0, 1) if batch_first else input
    if x.ndim < 2 or not sizes or len(sizes) != x.shape[1] or not 0 < min(sizes) <= max(sizes) <= len(x):
        raise RuntimeError(f"{op}: lengths {sizes} must be positive and fit the input {tuple(input.shape)}")
    order = sorted(range(len(sizes)), key=lambda column: -sizes[column])
    if enforce_sorted and order != sorted(order):
        raise RuntimeError(f"{op}: lengths {sizes} must be sorted in decreasing order; or pass enforce_sorted=False")
    batch_sizes = _conjugate([sizes[column] for column in order])
    data = x.flatten(0, 1).index_select(0, _places(batch_sizes, order).to(x.device))
    return PackedSequence(data, tensor(batch_sizes), None if enforce_sorted else tensor(order, device=data.device))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The sequences padded to (L, N, *), in their original order, and their lengths."""
    data, batch_sizes = sequence.data, sequence.batch_sizes.tolist()
    steps, lengths = len(batch_sizes) if total_length is None else total_length, tensor(_conjugate(batch_sizes))
    if steps < len(batch_sizes):
        raise ValueError(f"pad_packed_sequence: total_length {steps} is less than the longest, {len(batch_sizes)}")
    order = range(len(lengths)) if sequence.sorted_indices is None else sequence.sorted_indices.tolist()
    rows = data.new_full((steps * len(order), *data.shape[1:]), padding_value)
    rows[_places(batch_sizes, order)] = data
    padded = rows.unflatten(0, (steps, len(order)))
    lengths = lengths if sequence.unsorted_indices is None else lengths[sequence.unsorted_indices.to(lengths.device)]
    return padded.transpose(0, 1).contiguous() if batch_first else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Tensors of (length, *) stacked as (longest, N, *), each padded on the "right" or the "left"."""
    parts = [require_tensor("pad_sequence", "each sequence", part) for part in sequences]
    if not parts or padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: expected sequences and a side, not {len(parts)} and {padding_side!r}")
    longest, step = max(map(len, parts)), 1 if padding_side == "right" else -1
    margins = [(0, 0) * (part.ndim - 1) + (0, longest - len(part))[::step] for part in parts]
    padded = [pad(part.to(parts[0].dtype), margin, value=padding_value) for part, margin in zip(parts, margins)]
    return stack(padded, 0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Any, batch_first: bool = False) -> list[Tensor]:
    return [part[: int(length)] for part, length in zip(padded_sequences.unbind(0 if batch_first else 1), lengths)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack tensors of (length, *)."""
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
