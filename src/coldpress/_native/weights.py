"""The bytes that hold a model's constants, and the side file that they may go in.

The file has a header of 64 bytes: MAGIC, then its version, the length of the rest and its checksum, as 64-bit words.
"""

from __future__ import annotations

import hashlib
import struct
from typing import Any, NamedTuple

import numpy as np

from .._base import dtypes
from .._base.layout import Layout
from .._base.sizes import round_up
from .._core.interop import peek
from .._core.tensor import Tensor
from .._runtime.memory import ALIGNMENT
from .constants import Constants
from .runtime.layout import WEIGHTS_HEADER_BYTES, WEIGHTS_MAGIC, WEIGHTS_VERSION

PRECISIONS = ("float32", "float16", "int8")
_LEAST_NARROWED = 1024  # elements; smaller tensors, and biases, save little and matter much
_HALF_MOST = 65504


class Narrow(NamedTuple):
    """A float32 constant in fewer bits. Its `scales`, if it has any, broadcast to it."""

    offset: int
    layout: Layout
    scales: tuple[int, Layout] | None


def checksum(content: bytes) -> int:
    """Of 64-bit words: each is mixed, times an odd number that depends on its place. Any one change shows."""
    words, total = np.frombuffer(content, "<u8"), 0
    for start in range(0, len(words), 1 << 20):
        part = words[start : start + (1 << 20)]
        total += int(((part ^ part >> 31) * (2 * np.arange(start, start + len(part), dtype=np.uint64) + 1)).sum())
    return (total + (1 << 63)) % (1 << 64) - (1 << 63)


def side_file(content: bytes) -> bytes:
    header = WEIGHTS_MAGIC + struct.pack("<3q", WEIGHTS_VERSION, len(content), checksum(content))
    return header.ljust(WEIGHTS_HEADER_BYTES, b"\0") + content


class Weights:
    def __init__(self, constants: Constants, precision: str) -> None:
        self.constants, self.precision, self.size = constants, precision, 0
        self._parts: list[Any] = []
        self._offsets: dict[bytes, int] = {}
        self._stored: dict[int, int | Narrow] = {}

    def add(self, content: Any) -> int:
        """Equal contents are stored once."""
        digest = hashlib.sha256(content).digest()
        if digest not in self._offsets:
            self._offsets[digest], room = self.size, round_up(len(content), ALIGNMENT)
            self._parts += (content, bytes(room - len(content)))
            self.size += room
        return self._offsets[digest]

    def _add_tensor(self, tensor: Tensor) -> int:
        return self.add(
            np.ascontiguousarray(peek(tensor.permute(tensor._layout.order))).reshape(-1).view(np.uint8).data
        )

    def _narrowed(self, slot: int) -> Narrow | None:
        tensor = self.constants.tensors[slot]
        is_matrix = sum(size > 1 for size in tensor.shape) > 1 and tensor.numel() >= _LEAST_NARROWED
        if self.precision == "float32" or slot not in self.constants.learned or tensor.dtype is not dtypes.float32:
            return None
        if not is_matrix or not tensor.abs().max() < _HALF_MOST:
            return None
        if self.precision == "float16":
            halves = tensor.half()
            return Narrow(self._add_tensor(halves), halves._layout, None)
        # A scale for each slice along the first axis or along the last, whichever loses less: formats differ in that.
        options = []
        for axis in (0, tensor.ndim - 1):
            scales = tensor.abs().amax([dim for dim in range(tensor.ndim) if dim != axis], keepdim=True) / 127
            levels = (tensor / scales.clamp(min=1e-30)).round()
            loss = (levels * scales - tensor).square().sum().item() if tensor.numel() >= 8 * scales.numel() else np.inf
            options.append((loss, axis, levels.to(dtypes.int8), scales))
        _, _, levels, scales = min(options)
        return Narrow(self._add_tensor(levels), levels._layout, (self._add_tensor(scales), scales._layout))

    def stored(self, slot: int) -> int | Narrow:
        """Where a constant is."""
        if slot not in self._stored:
            self._stored[slot] = self._narrowed(slot) or self._add_tensor(self.constants.tensors[slot])
        return self._stored[slot]

    def content(self) -> bytes:
        return b"".join(self._parts)
