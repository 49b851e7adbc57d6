"""Names for type annotations."""

from ._base.device import Device as _device
from ._base.dtypes import DType as _dtype
from ._base.sizes import Size

__all__ = ["Device", "Number", "_device", "_dtype", "_size"]
Device = _device | str | int | None
Number = int | float | bool
_size = Size | list[int] | tuple[int, ...]
