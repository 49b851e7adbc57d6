"""Tensors as matrices with contiguous rows, for the kernels that work along rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .._base.dtypes import float32
from .._kernel.kernel import Fixed, View
from .._loops.copying import copy, in_order
from .._ops.normalization import is_by_row
from .._runtime.program import Builder


def as_rows(b: Builder, length: int, view: View | None) -> Any:
    """As (rows, `length`) with contiguous rows; a copy if need be, so that layouts never change a result."""
    if view is None:
        return None
    shape = (view.numel // length, length)
    matrix = view.reshaped(shape)
    if matrix is None or matrix.strides[1] != 1:
        matrix = in_order(b, view, tuple(range(len(view.shape)))).restrided(shape, (length, 1))
    return matrix.with_fixed_stride()


@contextlib.contextmanager
def written_as_rows(b: Builder, length: int, out: View | None) -> Iterator[Any]:
    matrix = out and out.reshaped((out.numel // length, length))
    if out is None or (matrix is not None and matrix.strides[1] == 1):
        yield as_rows(b, length, out)
        return
    packed = b.temporary(out.dtype, out.shape)
    yield as_rows(b, length, packed)
    copy(b, packed, out)


def as_columns(*statistics: View) -> list[View]:
    return [view.restrided((view.numel,), (Fixed(1),)) for view in statistics]


def row_length(x: View, mean: View, *affine: Any) -> int:
    """Of a layer norm in float32; or zero, for any other norm."""
    return x.numel and mean.dtype is float32 and is_by_row(x, mean, *affine) and x.numel // mean.numel
