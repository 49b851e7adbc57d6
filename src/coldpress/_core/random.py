"""Random state. A draw is a pure function of a seed and a counter, so eager and compiled runs draw alike."""

from __future__ import annotations

import os
import threading
from typing import Any

import numpy as np

from .._base.device import available
from .._base.dtypes import uint8
from .._base.sizes import integer
from .._runtime import host
from .interop import copy_of_array, peek
from .state import thread
from .tensor import Tensor

_MASK = (1 << 64) - 1
_lock = threading.Lock()
host.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def scramble(counter: Any, mask: int = _MASK) -> Any:
    """SplitMix64 (Steele, Lea and Flood, 2014) at position `counter`, for a Python integer or a kernel's uint64."""
    z = counter * 0x9E3779B97F4A7C15 & mask
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & mask
    z = (z ^ z >> 27) * 0x94D049BB133111EB & mask
    return z ^ z >> 31


class Generator:
    """A stream of random numbers. The values differ from PyTorch's for the same seed."""

    def __init__(self, device: Any = "cpu") -> None:
        self.device = available(device)
        self._seed = self._drawn = 0

    def manual_seed(self, seed: int) -> Generator:
        seed = integer("manual_seed", "seed", seed)
        if not -(1 << 63) <= seed <= _MASK:
            raise ValueError(f"manual_seed: the seed must fit in 64 bits, not {seed}")
        self._seed, self._drawn = seed & _MASK, 0
        return self

    def seed(self) -> int:
        """Seed from the operating system's entropy, and return that seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        return copy_of_array(np.array([self._seed, self._drawn], "<u8").view(np.uint8))

    def set_state(self, new_state: Tensor) -> Generator:
        if not isinstance(new_state, Tensor) or (new_state.dtype, new_state.shape) != (uint8, (16,)):
            raise RuntimeError("set_state: expected the 16 bytes that get_state returned")
        self._seed, self._drawn = np.frombuffer(peek(new_state).tobytes(), "<u8").tolist()
        return self

    def _position(self) -> tuple[int, int]:
        return self._seed, self._drawn

    def _move_to(self, position: tuple[int, int]) -> None:
        self._seed, self._drawn = position

    def _reserve(self, count: int) -> Any:
        """The first of `count` counters that nothing else will use, as a signed 64-bit integer.

        Under `vmap` it can be a tensor, with a counter for each example.
        """
        if hasattr(thread.mode, "reserve_random"):
            return thread.mode.reserve_random(self, count)
        with _lock:
            start = (scramble(self._seed + 1) + self._drawn) & _MASK
            self._drawn = (self._drawn + count) & _MASK
        return start - (start >> 63 << 64)


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator."""
    return default_generator.manual_seed(int(seed))


seed, initial_seed = default_generator.seed, default_generator.initial_seed
get_rng_state, set_rng_state = default_generator.get_state, default_generator.set_state
