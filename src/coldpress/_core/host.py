"""A primitive that NumPy computes. Only dense linear algebra and Fourier transforms are done this way."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.layout import Layout
from .primitive import Params, Primitive
from .storage import Storage
from .tensor import make_tensor


def _array_at(address: int, layout: Layout, writable: bool) -> np.ndarray[Any, Any]:
    kind = dtypes.to_numpy(layout.dtype)
    if not layout.numel:
        return np.empty(layout.shape, kind)
    interface = {
        "version": 3,
        "data": (address, not writable),
        "typestr": f"|V{kind.itemsize}",
        "shape": tuple(layout.shape),
        "strides": tuple(stride * kind.itemsize for stride in layout.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(kind)


class HostCall:
    """Stands where a native `Program` would. `operands` describe the slots: the inputs, and then the outputs."""

    arena_bytes = scratch_bytes = -1  # not zero, so that `run` is used
    is_native, preparation, work = False, None, 0

    def __init__(self, primitive: Primitive, params: Params, operands: Sequence[Any], input_count: int) -> None:
        self.function: Any = primitive.host
        self.params, self.operands, self.input_count = dict(params), operands, input_count

    def reads(self, slot: int) -> bool:
        return True

    def run(self, slots: Sequence[Any]) -> None:
        values = [
            _array_at(slot, item, place >= self.input_count) if isinstance(item, Layout) else item and slot
            for place, (slot, item) in enumerate(zip(slots, self.operands))
        ]
        with np.errstate(all="ignore"):
            results = self.function(*values[: self.input_count], **self.params)
            results = results if isinstance(results, tuple) else (results,)
            for output, result in zip(values[self.input_count :], results, strict=True):
                np.copyto(output, result, casting="unsafe")


class EffectCall(HostCall):
    """Its function gets the inputs and the outputs as tensors, which do not own their memory."""

    def run(self, slots: Sequence[Any]) -> None:
        values = [
            make_tensor(Storage(item.span_bytes, None, slot), item) if isinstance(item, Layout) else slot
            for slot, item in zip(slots, self.operands)
        ]
        self.function(values[: self.input_count], values[self.input_count :])
