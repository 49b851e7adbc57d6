"""Softmax and its logarithm."""

from __future__ import annotations

from typing import Any

from .._base.dtypes import arithmetic_type
from .._base.layout import Layout
from .._base.sizes import dimension, with_item
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._loops.formula import identity
from .._loops.mapping import map_body
from .._loops.reducing import reduce_body
from .._runtime.program import Builder
from .expose import method, require_float

__all__ = ["log_softmax", "softmax"]


@primitive(keeps_order=True)
def _softmax(x: Layout, *, dim: int, logarithm: bool) -> Layout:
    require_float("log_softmax" if logarithm else "softmax", x.dtype)
    return x.packed()


@_softmax.kernel
def _(b: Builder, out: View, x: View, *, dim: int, logarithm: bool) -> None:
    peak, total = (b.temporary(arithmetic_type(x.dtype), with_item(x.shape, dim, 1)) for _ in range(2))
    reduce_body(b, "max", identity, [x], [peak])
    reduce_body(b, "sum", lambda x, peak: kl.exp(x - peak), [x, peak], [total])
    if logarithm:
        map_body(b, kl.log, [total], [total])
        map_body(b, lambda x, peak, log_total: x - peak - log_total, [x, peak, total], [out])
    else:
        map_body(b, lambda x, peak, total: kl.exp(x - peak) / total, [x, peak, total], [out])


def _gradient(grad: Tensor, out: Tensor, dim: int, logarithm: bool) -> Tensor:
    if logarithm:
        return grad - out.exp() * grad.sum(dim, True)
    return out * (grad - (grad * out).sum(dim, True))


_softmax.gradients(x=_gradient)


def _along(op: str, input: Tensor, dim: int, dtype: Any) -> Tensor:
    x, dim = input if dtype is None else input.to(dtype), dimension(op, dim, input.ndim)
    result = call(_softmax, x if x.ndim else x.unsqueeze(0), dim=dim, logarithm=op == "log_softmax")
    return result if x.ndim else result.squeeze(0)


@method
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """`exp(input) / sum(exp(input))` along `dim`."""
    return _along("softmax", input, dim, dtype)


@method
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """`log(softmax(input))`, without overflow."""
    return _along("log_softmax", input, dim, dtype)
