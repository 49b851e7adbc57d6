"""Running one kernel on NumPy arrays."""

import numpy as np

from coldpress._base import dtypes
from coldpress._kernel.kernel import View
from coldpress._runtime.program import Builder


def launch(kernel, *arguments, **options):
    slots, views = [], []
    for item in arguments:
        if isinstance(item, np.ndarray):
            strides = tuple(stride // item.itemsize for stride in item.strides)
            slots.append(item.ctypes.data)
            item = View(len(slots) - 1, 0, dtypes.from_numpy(item.dtype), item.shape, strides)
        views.append(item)
    b = Builder()
    b.launch(kernel, *views, **options)
    program = b.finish(len(slots))
    program.run(slots)
    return program
