"""Where a tensor's memory lives."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class Device:
    """A kind of processor and, optionally, which one: `device("cpu")`, `device("cuda:1")`."""

    __slots__ = ("_gpu", "index", "type")
    type: str
    index: int | None
    _gpu: Any  # its driver, on the one instance that a GPU's tensors have

    def __init__(self, type: str | int | Device, index: int | None = None) -> None:
        if isinstance(type, int) and not isinstance(type, bool):
            type = f"cuda:{type}"
        if not isinstance(type, (str, Device)):
            raise TypeError(f"device: expected a string such as 'cpu', not {type!r}")
        kind, colon, number = str(type).partition(":")
        if kind not in ("cpu", "cuda", "opencl", "mps", "xpu", "meta") or (colon and not number.isdecimal()):
            raise RuntimeError(f"device: {type!r} is not a device; expected a string such as 'cpu' or 'cuda:0'")
        self.type, self.index, self._gpu = kind, int(number) if colon else index, None

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.type, self.index)

    def __setstate__(self, state: Any) -> None:
        """For pickles that hold its slots."""
        self.__init__(state[1]["type"], state[1]["index"])  # type: ignore[misc]

    def __enter__(self) -> Device:
        """Within it, this thread's new tensors are made on this device."""
        device = available(self)
        defaults.outer, defaults.device = (*defaults.outer, vars(defaults).get("device")), device
        return device

    def __exit__(self, *_: object) -> None:
        *outer, before = defaults.outer
        defaults.outer, defaults.device = tuple(outer), before
        if before is None:
            del defaults.device


CPU = Device("cpu")


class _Defaults(threading.local):
    device: Any = CPU  # set on the class, it is every thread's
    outer: tuple[Device | None, ...] = ()


defaults = _Defaults()
open_gpu: Callable[[Device], Device]  # the runtime sets it


def available(device: Any) -> Device:
    """The one instance of the device that an argument names, which must be one that can hold tensors."""
    if device is None:
        return defaults.device
    if device is CPU or (type(device) is Device and device._gpu is not None):
        return device
    device = Device(device)
    if device.type == "meta":
        raise NotImplementedError("device 'meta' is not supported: every tensor has memory; use 'cpu'")
    return CPU if device.type == "cpu" else open_gpu(device)  # noqa: F821


class MixedDevices(RuntimeError):
    """An op was given tensors on two devices. The first is a GPU."""

    def __init__(self, op: str, device: Device, other: Device) -> None:
        super().__init__(
            f"{op}: expected all tensors to be on the same device, but found {device} and {other}; move them with .to()"
        )
        self.device = device

    def __reduce__(self) -> tuple[Any, ...]:
        return RuntimeError, self.args
