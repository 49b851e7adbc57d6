"""Pooling, with a thread for each result. A gradient gathers from the windows over its pixel, so none collide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._base import dtypes
from ..._base.dtypes import float64
from ..._base.layout import Layout, channels_last_order
from ..._base.sizes import ceil_div
from ..._kernel import language as kl
from ..._kernel import teams
from ..._kernel.kernel import Kernel, View
from ..._ops.pooling import Windows, average_pool, average_pool_gradient, max_pool, max_pool_gradient
from ..._runtime.program import Builder
from ..windows import flat_position, window_at


@kl.kernel
def pool_kernel(shape: Any, out: kl.Buffer, x: kl.Buffer, winners: Any, *, windows: Windows) -> None:
    dtype, sizes = dtypes.arithmetic_type(x.dtype), x.shape[1:-1]
    for (thread,) in kl.parallel():
        sample, *place, channel = index = teams.coordinates(thread, shape)
        ranges, divisor = window_at(windows, place, sizes, out.shape[1:-1])
        if winners is None:
            total = kl.Variable(0, float64 if dtype.is_floating_point else dtype)
            for tap in kl.nest(*ranges):
                total.value += x[sample, *tap, channel].to(total.dtype)
            out[index] = total.value.to(dtype) / kl.as_value(divisor).to(dtype)
            continue
        best = kl.Variable(dtypes.value_range(dtype)[0], dtype)
        winner = kl.Variable(flat_position([start for start, _, _ in ranges], sizes))
        for tap in kl.nest(*ranges):
            value = x[sample, *tap, channel]
            wins = (value > best.value) | kl.isnan(value)
            best.value = kl.where(wins, value, best.value)
            winner.value = kl.where(wins, flat_position(tap, sizes), winner.value)
        out[index], winners[index] = best.value, winner.value


def _windows_over(windows: Windows, pixel: Sequence[Any], sizes: Sequence[Any], counts: Sequence[Any]) -> list[Any]:
    """Along each dimension, the range of the windows that span the pixel."""
    if windows.kernel is None:
        return [(at * n // size, ceil_div((at + 1) * n, size)) for at, size, n in zip(pixel, sizes, counts)]
    ranges = []
    for at, count, taps, stride, margin, step in zip(pixel, counts, windows.kernel, *windows[2:5]):
        first = ceil_div(kl.maximum(at + margin - (taps - 1) * step, 0), stride)
        ranges.append((first, kl.minimum((at + margin) // stride + 1, count)))
    return ranges


@kl.kernel
def unpool_kernel(shape: Any, out: kl.Buffer, incoming: kl.Buffer, winners: Any, *, windows: Windows) -> None:
    sizes, counts = out.shape[1:-1], incoming.shape[1:-1]
    for (thread,) in kl.parallel():
        sample, *pixel, channel = index = teams.coordinates(thread, shape)
        total = kl.Variable(0, dtypes.arithmetic_type(out.dtype))
        for place in kl.nest(*_windows_over(windows, pixel, sizes, counts)):
            grad = incoming[sample, *place, channel]
            if winners is None:
                total.value += grad / kl.as_value(window_at(windows, place, sizes, counts)[1]).to(grad.dtype)
            else:
                total.value += kl.where(winners[sample, *place, channel] == flat_position(pixel, sizes), grad, 0)
        out[index] = total.value


def _launch(b: Builder, kernel: Kernel, windows: Windows, out: View, *images: View | None) -> None:
    order = channels_last_order(len(out.shape))
    views, shape = [image and image.permuted(order) for image in (out, *images)], out.permuted(order).shape
    b.launch(kernel, teams.divisors(shape), *views, grid=(out.numel,), windows=windows._replace(counts=()))


@max_pool.tuned("gpu")
def _(b: Builder, out: View, winners: View, x: View, *, windows: Windows) -> None:
    _launch(b, pool_kernel, windows, out, x, winners)


@average_pool.tuned("gpu")
def _(b: Builder, out: View, x: View, *, windows: Windows) -> None:
    _launch(b, pool_kernel, windows, out, x, None)


@max_pool_gradient.tuned("gpu")
def _(b: Builder, out: View, grad: View, winners: View, *, windows: Windows, like: Layout) -> None:
    _launch(b, unpool_kernel, windows, out, grad, winners)


@average_pool_gradient.tuned("gpu")
def _(b: Builder, out: View, grad: View, *, windows: Windows, like: Layout) -> None:
    _launch(b, unpool_kernel, windows, out, grad, None)
