"""Softmax and its logarithm."""

from __future__ import annotations

import math
import warnings
from typing import Any

from .._base.dtypes import DType, arithmetic_type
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
from .expose import method, on_tensor, require_float, require_tensor

__all__ = ["log_softmax", "softmax"]


@primitive(keeps_order=True)
def _softmax(x: Layout, *, dim: int, logarithm: bool, masked: bool) -> Layout:
    """If `masked`, a row that is all minus infinity gives zeros, not NaN."""
    require_float("log_softmax" if logarithm else "softmax", x.dtype)
    return x.packed()


def _measure(b: Builder, peak: View, total: View, x: View, logarithm: bool, masked: bool) -> None:
    reduce_body(b, "max", identity, [x], [peak])
    if masked:
        map_body(b, lambda peak: kl.where(peak == -math.inf, 0, peak), [peak], [peak])
    reduce_body(b, "sum", lambda x, peak: kl.exp(x - peak), [x, peak], [total])
    if masked:
        map_body(b, lambda total: kl.where(total == 0, 1, total), [total], [total])
    if logarithm:
        map_body(b, kl.log, [total], [total])


@primitive(outputs=("peak", "log_total"))
def softmax_statistics(x: Layout, *, dim: int) -> tuple[Layout, Layout]:
    """`log_softmax(x)` is `x - peak - log_total`. They have no gradient."""
    return (x.packed(with_item(x.shape, dim, 1), arithmetic_type(x.dtype)),) * 2


@softmax_statistics.kernel
def _(b: Builder, peak: View, log_total: View, x: View, *, dim: int) -> None:
    _measure(b, peak, log_total, x, True, False)


@_softmax.kernel
def _(b: Builder, out: View, x: View, *, dim: int, logarithm: bool, masked: bool) -> None:
    peak, total = (b.temporary(arithmetic_type(x.dtype), with_item(x.shape, dim, 1)) for _ in range(2))
    _measure(b, peak, total, x, logarithm, masked)
    if logarithm:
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
    result = call(_softmax, x if x.ndim else x.unsqueeze(0), dim=dim, logarithm=op == "log_softmax", masked=False)
    return result if x.ndim else result.squeeze(0)


@method
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """`exp(input) / sum(exp(input))` along `dim`."""
    return _along("softmax", input, dim, dtype)


@method
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """`log(softmax(input))`, without overflow."""
    return _along("log_softmax", input, dim, dtype)


def masked_softmax(scores: Tensor) -> Tensor:
    """Along the last dimension. A row with every score at minus infinity gives zeros, and gets no gradient."""
    return call(_softmax, scores, dim=scores.ndim - 1, logarithm=False, masked=True)


def _functional(op: str, input: Tensor, dim: int | None, stacklevel: Any, dtype: Any) -> Tensor:
    if isinstance(stacklevel, DType):  # given in the place that it has in `coldpress.softmax`
        stacklevel, dtype = 3, stacklevel
    if dim is None:
        warnings.warn(f"{op}: leaving out dim is deprecated; say which dimension is meant", stacklevel=stacklevel + 1)
        dim = 0 if input.ndim in (0, 1, 3) else 1
    return _along(op, input, dim, dtype)


@on_tensor
def functional_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """`exp(input) / sum(exp(input))` along `dim`."""
    return _functional("softmax", input, dim, _stacklevel, dtype)


@on_tensor
def functional_log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """`log(softmax(input))`, without overflow."""
    return _functional("log_softmax", input, dim, _stacklevel, dtype)


@on_tensor
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """`softmax(-input)`."""
    return _functional("softmin", -input, dim, _stacklevel, dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Tensor:
    """A relaxed sample of the classes, at temperature `tau`. If `hard` it is one-hot, with the relaxed gradient."""
    wide = require_tensor("gumbel_softmax", "logits", logits).to(arithmetic_type(logits.dtype))
    uniform = wide.new_empty(wide.shape).uniform_().clamp(min=1e-30)
    soft = softmax((wide - (-uniform.log()).log()) / tau, dim).to(logits.dtype)
    return (
        soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, True), 1) + (soft - soft.detach()) if hard else soft
    )
