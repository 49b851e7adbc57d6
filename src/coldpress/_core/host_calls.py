"""A primitive that NumPy computes. Only dense linear algebra and Fourier transforms are done this way."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._base import dtypes
from .._base.device import CPU
from .._base.frames import users_line
from .._base.layout import Layout
from .primitive import Params, Primitive
from .storage import Storage, new_storage
from .tensor import make_tensor
from .transfers import copy_bytes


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
    is_native, gpu, preparation, work = False, None, None, 0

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


class _Staged(HostCall):
    """Makes a call on copies of a GPU's operands, and sends its outputs back."""

    def __init__(self, call: HostCall, operands: Sequence[Any], warning: str | None) -> None:
        self.call, self.operands, self.warning = call, operands, warning

    def run(self, slots: Sequence[Any]) -> None:
        if self.warning is not None:
            file, _, line = users_line().rpartition(":")
            warnings.warn_explicit(self.warning, UserWarning, file, int(line), registry=_warned)
        copies = {
            place: (new_storage(item.span_bytes), item)
            for place, item in enumerate(self.operands)
            if isinstance(item, Layout) and item.device is not CPU
        }
        for place, (copy, layout) in copies.items():
            if place < self.call.input_count or not layout.dense:  # an output's gaps must come back as they were
                copy_bytes((CPU, copy.address), (layout.device, slots[place]), copy.size)
        self.call.run([copies[place][0].address if place in copies else slot for place, slot in enumerate(slots)])
        for place, (copy, layout) in copies.items():
            if place >= self.call.input_count:
                copy_bytes((layout.device, slots[place]), (CPU, copy.address), copy.size)


_warned: dict[Any, Any] = {}


def host_call(primitive: Primitive, params: Params, operands: Sequence[Any], input_count: int) -> HostCall:
    kind = EffectCall if primitive.has_effects else HostCall
    gpu = next((x.device for x in operands if isinstance(x, Layout) and x.device is not CPU), None)
    if gpu is None or dict(params).get("on_device"):
        return kind(primitive, params, operands, input_count)
    call = kind(primitive, params, [x.on(CPU) if isinstance(x, Layout) else x for x in operands], input_count)
    warning = f"{primitive.name} has no kernel for {gpu.type}, so its tensors are copied to the CPU and back"
    return _Staged(call, operands, None if primitive.has_effects else warning)
