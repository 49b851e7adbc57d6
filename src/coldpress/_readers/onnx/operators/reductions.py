"""Reductions, running totals, softmaxes and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import coldpress as cp

from ...._base import dtypes
from ...._base.sizes import dimension
from ...._core.tensor import Tensor
from ....nn import functional as F
from ...plain import product_over, running
from ...table import Ints, only
from ._table import operator


def _inexact(x: Tensor) -> Tensor:
    return x.to(dtypes.arithmetic_type(x.dtype)) if x.is_floating_point() else x.double()


def _extreme(function: Any, end: int) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dims: Ints, keep: bool) -> Tensor:
        if x.numel():
            return function(x, dims, keep)
        return cp.full(x.sum(dims, keep).shape, dtypes.value_range(x.dtype)[end], dtype=x.dtype)

    return reduce


_REDUCERS: dict[str, tuple[Callable[..., Tensor], Any]] = {
    "Sum": (Tensor.sum, np.sum),
    "Mean": (lambda x, *how: _inexact(x).mean(*how), None),
    "Max": (_extreme(cp.amax, 0), None),
    "Min": (_extreme(cp.amin, 1), None),
    "Prod": (product_over, np.prod),
    "L1": (lambda x, *how: x.abs().sum(*how), None),
    "L2": (lambda x, *how: cp.linalg.vector_norm(_inexact(x), 2, *how), None),
    "SumSquare": (lambda x, *how: (x * x).sum(*how), None),
    "LogSum": (lambda x, *how: _inexact(x).sum(*how).log(), None),
    "LogSumExp": (lambda x, *how: _inexact(x).logsumexp(*how), None),
}


def _add_reduction(name: str, function: Callable[..., Tensor], on_host: Any) -> None:
    def chosen(rank: int, axes: Ints | None, none_is_none: int) -> Ints:
        return [dimension(name, axis, rank) for axis in axes] if axes else [] if none_is_none else list(range(rank))

    def host(x: Any, given: Any = None, *, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        return on_host(x, tuple(chosen(x.ndim, given or axes, noop_with_empty_axes)), x.dtype, keepdims=bool(keepdims))

    @operator(name, host=on_host and host)
    def reduce(
        x: Tensor,
        given: Ints | None = None,
        *,
        axes: Ints | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        dims = chosen(x.ndim, given or axes, noop_with_empty_axes)
        return (function(x, dims, bool(keepdims)) if dims else function(x[None], [0], False)).to(x.dtype)


for _name, _functions in _REDUCERS.items():
    _add_reduction(f"Reduce{_name}", *_functions)


def _place_of(function: Any) -> Callable[..., Tensor]:
    def find(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))

    return find


def _running(function: Any, start: int) -> Callable[..., Tensor]:
    def scan(x: Tensor, axes: Ints, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        return running(function, start, x, axes[0], exclusive=bool(exclusive), reverse=bool(reverse))

    return scan


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return cp.zeros_like(x).scatter(axis, x.argmax(axis, True), 1)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The largest term is left out of the sum, so that a chance near 1 keeps its small logarithm."""
    if not x.numel():
        return x
    wide = _inexact(x)
    peak, place = wide.max(axis, True)
    shifted = wide - peak
    is_peak = cp.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis)) == place
    return (shifted - shifted.exp().masked_fill(is_peak, 0).sum(axis, True).log1p()).to(x.dtype)


def _along_axis(function: Any) -> Callable[..., Tensor]:
    def normalise(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
        """Before version 13, all the axes from `axis` on count as one."""
        axis = dimension("axis", (-1 if opset >= 13 else min(1, x.ndim - 1)) if axis is None else axis, x.ndim)
        if opset >= 13 or axis == x.ndim - 1:
            return function(x, axis)
        return function(x.flatten(axis), axis).reshape(x.shape)

    return normalise


softmax = operator("Softmax")(_along_axis(Tensor.softmax))
operator("LogSoftmax")(_along_axis(_log_softmax))
operator("Hardmax")(_along_axis(_hardmax))
operator("ArgMax")(_place_of(cp.argmax))
operator("ArgMin")(_place_of(cp.argmin))
operator("CumSum")(_running(cp.cumsum, 0))
operator("CumProd")(_running(cp.cumprod, 1))
operator("LogCumSumExp")(lambda x, *, axis=0: x.logcumsumexp(axis))
operator("MatMul")(lambda x, y: x @ y)
operator("Einsum")(lambda *operands, equation: cp.einsum(equation, *operands))
operator("Det")(lambda x: cp.det(x))
operator("coldpress.Linear")(lambda x, weight, bias: F.linear(x, weight.t(), bias))


@operator("Gemm", check=only(broadcast=[1]))
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    a, weight = a.mT if transA and a.ndim > 1 else a, b if transB else b.t()
    if alpha == beta == 1 and (c is None or c.shape == weight.shape[:1]):
        return F.linear(a, weight, c)
    product = F.linear(a, weight) * alpha
    return (product if c is None or not beta else product + c * beta).to(a.dtype)


@operator("LpNormalization", check=only(p=[1, 2]))
def _lp_normalise(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return F.normalize(x, p, axis, eps=math.ulp(0) if x.dtype is dtypes.float64 else cp.finfo(x.dtype).tiny)


@operator("NegativeLogLikelihoodLoss")
def _likelihood_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    return F.nll_loss(x, target.long(), weight, ignore_index=ignore_index, reduction=reduction)


@operator("SoftmaxCrossEntropyLoss")
def _cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> tuple[Tensor, Tensor]:
    chances = _log_softmax(x, 1)
    return _likelihood_loss(chances, target, weight, ignore_index=ignore_index, reduction=reduction), chances
