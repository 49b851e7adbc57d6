"""Comparing tensors in tests, and making inputs for them."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ._base import dtypes
from ._core.tensor import Tensor
from ._ops.creation import as_leaf, empty, tensor
from ._ops.selecting import unravel_index

__all__ = ["assert_close", "make_tensor"]

_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


@dataclasses.dataclass
class _Comparison:
    allow_subclasses: bool
    tolerances: tuple[Any, Any] | None
    equal_nan: bool
    check_device: bool
    check_dtype: bool
    check_stride: bool

    def difference(self, actual: Any, expected: Any, path: str = "") -> str | None:
        """The first thing that is not close, in words."""
        where = f"\n\nThe failure occurred for item {path}" if path else ""
        if all(isinstance(item, Mapping) for item in (actual, expected)):
            if actual.keys() != expected.keys():
                return f"The keys of the mappings do not match: {list(actual)} != {list(expected)}{where}"
            keys = list(expected)
        elif all(isinstance(item, Sequence) and not isinstance(item, str) for item in (actual, expected)):
            if len(actual) != len(expected):
                return f"The length of the sequences mismatch: {len(actual)} != {len(expected)}{where}"
            keys = list(range(len(expected)))
        elif actual is None or expected is None:
            return None if actual is expected else f"None mismatch: {actual} is not {expected}{where}"
        else:
            problem = self._of_leaves(actual, expected)
            return problem and problem + where
        return next(
            filter(None, (self.difference(actual[key], expected[key], f"{path}[{key!r}]") for key in keys)), None
        )

    def _of_leaves(self, actual: Any, expected: Any) -> str | None:
        if all(isinstance(item, (numbers.Number, np.bool_)) for item in (actual, expected)):
            return self._of_values(tensor(np.asarray(actual)), tensor(np.asarray(expected)), "Scalars")
        related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
        if not isinstance(actual, (Tensor, np.ndarray)) or not (
            related if self.allow_subclasses else type(actual) is type(expected)
        ):
            raise TypeError(f"assert_close: cannot compare a {type(actual).__name__} with a {type(expected).__name__}")
        x, y = (item.detach() if isinstance(item, Tensor) else tensor(item) for item in (actual, expected))
        for name, checked, read in (
            ("shape", True, lambda t: t.shape),
            ("stride()", self.check_stride, Tensor.stride),
            ("device", self.check_device, lambda t: t.device),
            ("dtype", self.check_dtype, lambda t: t.dtype),
        ):
            if checked and read(x) != read(y):
                return f"The values for attribute '{name}' do not match: {read(x)} != {read(y)}."
        x, y = (x, y) if x.device == y.device else (x.cpu(), y.cpu())
        return self._of_values(x, y, "Tensor-likes" if x.ndim else "Scalars")

    def _of_values(self, x: Tensor, y: Tensor, what: str) -> str | None:
        usual = [_TOLERANCES.get(item.dtype.to_real(), (0.0, 0.0)) for item in (x, y)]
        rtol, atol = self.tolerances or map(max, zip(*usual))
        dtype = dtypes.promote_types(x.dtype, y.dtype)
        wide = dtypes.promote_types(dtype, dtypes.float64)
        x, y = (item.to(wide if dtypes.is_half(dtype) else dtype) for item in (x, y))
        close = x.isclose(y, rtol, atol, self.equal_nan) if rtol or atol or self.equal_nan else x == y
        if close.all():
            return None
        gap = abs(x.to(wide) - y.to(wide))
        wrong = int((~close).sum())
        lines = [f"{what} are not {'close' if rtol or atol else 'equal'}!", ""]
        lines.append(f"Mismatched elements: {wrong} / {x.numel()} ({wrong / x.numel():.1%})")
        for kind, errors, allowed in (("absolute", gap, atol), ("relative", gap / abs(y.to(wide)), rtol)):
            worst, place = errors.masked_fill(close, 0).reshape(-1).max(0)
            index = tuple(map(int, unravel_index(place, x.shape)))
            lines.append(f"Greatest {kind} difference: {worst.item()} at index {index} (up to {allowed} allowed)")
        return "\n".join(lines)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    The two may be tensors, arrays, numbers, or sequences or mappings of them. The default tolerances suit the dtype.
    """
    __tracebackhide__ = True  # for pytest
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    comparison = _Comparison(
        allow_subclasses, None if rtol is None else (rtol, atol), equal_nan, check_device, check_dtype, check_stride
    )
    if problem := comparison.difference(actual, expected):
        raise AssertionError(msg(problem) if callable(msg) else problem if msg is None else msg)


def make_tensor(
    *shape: Any,
    dtype: Any,
    device: Any,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Uniform random values in [low, high), which by default are about -9 to 9, within what the dtype holds."""
    result = empty(*shape, dtype=dtype, device=device)
    if noncontiguous and result.numel() > 1:
        result = result.new_empty(*result.shape, 2)[..., 0].detach()
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    kind = result.dtype
    least, most = (dtypes.finfo(kind).min, dtypes.finfo(kind).max) if kind._inexact else dtypes.value_range(kind)
    low, high = max(-9 if low is None else low, least), min(10 - kind._inexact if high is None else high, most + 1)
    if not low < high:
        raise ValueError(f"make_tensor: the range [{low}, {high}) holds no value of {kind}")
    if kind._inexact:
        for part in (result.real, result.imag) if kind.is_complex else (result,):
            part.copy_(empty(result.shape, dtype=dtypes.float64).uniform_(low, high))
    else:
        result.random_(math.ceil(low), math.ceil(high))
    if exclude_zero:
        result.masked_fill_(result == 0, dtypes.finfo(kind).tiny if kind._inexact else 1)
    return as_leaf(result, requires_grad)
