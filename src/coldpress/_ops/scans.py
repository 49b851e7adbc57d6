"""Running products, extremes and log-sums along a dimension."""

from __future__ import annotations

from typing import Any

from .._base import dtypes
from .._base.dtypes import int64
from .._base.layout import Layout
from .._base.sizes import dimension, with_item
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._loops.combining import accumulator_type
from .._loops.reducing import scan
from .._runtime.program import Builder
from .comparison import where
from .creation import arange
from .expose import method, require_float, with_in_place
from .joining import cat
from .results import named_result
from .sorting import require_ordered

__all__ = ["cummax", "cummin", "cumprod", "logcumsumexp"]


def positions_along(input: Tensor, dim: int) -> Tensor:
    """0, 1, 2 and so on along `dim`, shaped to broadcast against `input`."""
    return arange(input.shape[dim], device=input.device).view(
        with_item([1] * input.ndim, dim % input.ndim, input.shape[dim])
    )


def delayed(x: Tensor, dim: int, first: Any) -> Tensor:
    """`x` one step later along `dim`, starting with `first`."""
    if not x.shape[dim]:
        return x
    return cat([x.new_full(with_item(x.shape, dim % x.ndim, 1), first), x.narrow(dim, 0, x.shape[dim] - 1)], dim)


@primitive()
def _recurrence(factor: Layout, term: Layout, *, dim: int) -> Layout:
    """`out[i] = term[i] + factor[i] * out[i - 1]`, from `out[0] = term[0]`."""
    return term.packed()


@kl.kernel
def recurrence_kernel(factor: kl.Buffer, term: kl.Buffer, out: kl.Buffer) -> None:
    dtype = accumulator_type("sum", out.dtype)
    for line in kl.parallel():
        total = kl.Variable(term[*line, 0].to(dtype))
        out[*line, 0] = total.value
        for i in kl.range(1, out.shape[-1]):
            total.value = factor[*line, i].to(dtype) * total.value + term[*line, i].to(dtype)
            out[*line, i] = total.value


@_recurrence.kernel
def _(b: Builder, out: View, factor: View, term: View, *, dim: int) -> None:
    order = [*(other for other in range(len(out.shape)) if other != dim), dim]
    views = [view.permuted(order) for view in (factor, term, out)]
    if out.numel:
        b.launch(recurrence_kernel, *views, grid=views[0].shape[:-1], work=6 * out.numel)


def _carried_back(grad: Tensor, factor: Tensor, dim: int) -> Tensor:
    """What each step of a recurrence adds to all later ones. It never divides, so zero factors are no special case."""
    return call(_recurrence, delayed(factor.flip(dim), dim, 0), grad.flip(dim), dim=dim).flip(dim)


_recurrence.gradients(
    factor=lambda grad, factor, out, dim: _carried_back(grad, factor, dim) * delayed(out, dim, 0), term=_carried_back
)


@primitive()
def _running(x: Layout, *, how: str, dim: int) -> Layout:
    return x.packed()


@_running.kernel
def _(b: Builder, out: View, x: View, *, how: str, dim: int) -> None:
    scan(b, how, x, out, dim)


# Of the product. The extremes are only ever taken off the tape.
_running.gradients(x=lambda grad, x, out, dim: _carried_back(grad, x, dim) * delayed(out, dim, 1))


@with_in_place
@method
def cumprod(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running product along `dim`."""
    x = input.to(dtype or (input.dtype if input.dtype._inexact else int64))
    dim = dimension("cumprod", dim, x.ndim)
    return call(_running, x, how="prod", dim=dim) if x.ndim else x.clone()


def running_max(x: Tensor, dim: int) -> Tensor:
    return call(_running, x.detach(), how="max", dim=dim % x.ndim)


def _running_extreme(op: str, input: Tensor, dim: int) -> Any:
    require_ordered(op, input.dtype)
    dim, x = dimension(op, dim, input.ndim), input.detach()
    if not x.ndim:
        return named_result(op, input.clone(), x.new_zeros((), dtype=int64))
    leads = (x == call(_running, x, how=op.removeprefix("cum"), dim=dim)) | x.isnan()
    places = running_max(where(leads, positions_along(x, dim), 0), dim)
    return named_result(op, input.gather(dim, places), places)


@method
def cummax(input: Tensor, dim: int) -> Any:
    """The (values, indices) of the largest element so far along `dim`; of equal ones, the latest."""
    return _running_extreme("cummax", input, dim)


@method
def cummin(input: Tensor, dim: int) -> Any:
    """The (values, indices) of the smallest element so far along `dim`; of equal ones, the latest."""
    return _running_extreme("cummin", input, dim)


@method
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))` along `dim`. The sum is kept relative to the running maximum, so it cannot overflow."""
    require_float("logcumsumexp", input.dtype)
    dim, x = dimension("logcumsumexp", dim, input.ndim), input.to(dtypes.arithmetic_type(input.dtype))
    if not x.ndim:
        return input.clone()
    peak = running_max(x, dim)
    peak = where(peak.isinf(), 0, peak)
    rescaling = (delayed(peak, dim, 0) - peak).clamp(max=0).exp()
    return (call(_recurrence, rescaling, (x - peak).exp(), dim=dim).log() + peak).to(input.dtype)
