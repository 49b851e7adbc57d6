"""Where a tensor's memory lives."""

from __future__ import annotations

from typing import Any


class Device:
    """A kind of processor and, optionally, which one: `device("cpu")`, `device("cuda:1")`."""

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: str | Device, index: int | None = None) -> None:
        if not isinstance(type, (str, Device)):
            raise TypeError(f"device: expected a string such as 'cpu', not {type!r}")
        kind, colon, number = str(type).partition(":")
        if kind not in ("cpu", "cuda", "opencl", "mps", "xpu", "meta") or (colon and not number.isdecimal()):
            raise RuntimeError(f"device: {type!r} is not a device; expected a string such as 'cpu' or 'cuda:0'")
        self.type, self.index = kind, int(number) if colon else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __enter__(self) -> Device:
        """Within it, new tensors are made on this device."""
        return available(self)

    def __exit__(self, *_: object) -> None:
        pass


CPU = Device("cpu")


def available(device: Any) -> Device:
    """The device that an argument names, which must be one that can hold tensors."""
    if device is None or device is CPU or Device(device).type == "cpu":
        return CPU
    if Device(device).type == "meta":
        raise NotImplementedError("device 'meta' is not supported: every tensor has memory; use 'cpu'")
    raise RuntimeError(f"device '{device}' is not available: this version of Coldpress computes on the CPU only")
