"""Matrix products by cuBLAS."""

from __future__ import annotations

import functools
import math
from typing import Any

from ..._base import settings
from ..._base.layout import merge_dimensions
from ..._kernel.kernel import View
from ..._loops.copying import in_order
from ..._loops.mapping import map_body
from ..._ops.products import Flips, flipped, product
from ..._runtime.gpu.cublas import TYPES, Matrices, Product
from ..._runtime.gpu.program import GpuBuilder

_MOST = (1 << 31) - 1


def _transposes(view: View) -> Matrices | None:
    """cuBLAS stores by columns, so it is given the transposes. None if it cannot address these."""
    *batch, rows, columns = view.shape
    loops, (down, across) = merge_dimensions(batch, [view.strides[:-2]]), view.strides[-2:]
    for transposed, length, step, lines, pitch in (
        (False, columns, across, rows, down),
        (True, rows, down, columns, across),
    ):
        pitch = pitch if lines > 1 else length
        if len(loops) < 2 and (step == 1 or length == 1) and length <= pitch <= _MOST:
            return Matrices(transposed, pitch, loops[0][1][0] if loops else 0)
    return None


def add_bias(b: GpuBuilder, out: View, bias: View | None) -> None:
    """In a pass of its own, as when a plan fuses it with what follows."""
    if bias is not None:
        map_body(b, lambda total, term: total + term, [out, bias], [out])


@product.tuned("cuda")
def _(b: GpuBuilder, out: View, x: View, y: View, bias: View | None, *, flips: Flips) -> Any:
    x, y = flipped(x, flips[0]), flipped(y, flips[1])
    sizes, result = (out.shape[-1], out.shape[-2], x.shape[-1], math.prod(out.shape[:-2])), _transposes(out)
    if out.dtype not in TYPES or not 0 < min(sizes) <= max(sizes) <= _MOST or result is None or result.transposed:
        return NotImplemented
    views = [view if _transposes(view) else in_order(b, view, tuple(range(len(view.shape)))) for view in (y, x)]
    operands: Any = (*map(_transposes, views), result)
    call = Product(out.dtype, sizes, operands, settings.algorithms.tf32_products)
    b.call("cublas_product", functools.partial(b.gpu.cublas.multiply, call), *views, out)
    return add_bias(b, out, bias)
