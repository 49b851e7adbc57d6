"""An allocator that surrounds each buffer with known bytes, and fills it with NaN."""

import sys

import numpy as np

from coldpress._runtime import memory

MARGIN = 256


def install(monkeypatch):
    buffers, real = [], memory.allocate

    def allocate(size):
        if size > 1 << 30:
            return real(size)
        array = np.full(size + 2 * MARGIN, 0xFF, np.uint8)
        array[:MARGIN] = array[MARGIN + size :] = 0xFE
        buffers.append(array)
        return array, array.ctypes.data + MARGIN

    for name, module in list(sys.modules.items()):
        if name.startswith("coldpress.") and vars(module).get("allocate") is real:
            monkeypatch.setattr(module, "allocate", allocate)
    return buffers


def verify(buffers):
    for array in buffers:
        assert (array[:MARGIN] == 0xFE).all(), "a kernel wrote before its buffer"
        assert (array[-MARGIN:] == 0xFE).all(), "a kernel wrote past its buffer"
