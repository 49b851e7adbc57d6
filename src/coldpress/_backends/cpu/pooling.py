"""Pooling over channels-last images, with a vector of channels at a time. Images here are (N, *spatial, C)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._base import dtypes
from ..._base.dtypes import float64
from ..._base.layout import Layout, channels_last_order
from ..._base.sizes import Shape, ceil_div
from ..._kernel import language as kl
from ..._kernel.kernel import Fixed, Kernel, View
from ..._loops.copying import in_order
from ..._loops.epilogue import Epilogue, finish_block
from ..._loops.formula import Formula
from ..._loops.mapping import block
from ..._loops.reducing import summing_in_parts
from ..._ops.pooling import Windows, average_pool, average_pool_gradient, max_pool, max_pool_gradient
from ..._runtime.program import Builder
from ..windows import flat_position, window_at
from .direct import as_matrices

_TASK_CHANNELS = 64
_MOST_UNROLLED = 9


def _taps(ranges: Sequence[Any], unrolled: Shape | None) -> Iterator[Sequence[Any]]:
    """A window's taps. `unrolled` is its shape, if it is small and no window is cut short."""
    if unrolled is None:
        return kl.nest(*ranges)
    return itertools.product(
        *([start + tap * step for tap in range(n)] for (start, _, step), n in zip(ranges, unrolled))
    )


def _each_vector(image: kl.Buffer, channel_block: Any, spare: int, run: Callable[[Any, Any], None]) -> None:
    """Calls `run(channel, count)` over a block of channels. `spare` is how many a last, partial vector holds."""
    lanes = kl.target().lanes(image.dtype)
    first, stop = block(channel_block, _TASK_CHANNELS, image.shape[-1])
    tail = stop & -lanes
    for channel in kl.range(first, tail, lanes):
        run(channel, None)
    if spare:
        with kl.when(tail < stop):
            run(tail, spare)


def _finish(formula: Formula | None, finishing: Any, out: kl.Buffer, part: Any, sizes: Any, channel_block: Any) -> None:
    """The epilogue of the task whose pixels are the block of `sizes` that is numbered `part`."""
    if formula is not None:
        pixels, channels = math.prod(sizes), block(channel_block, _TASK_CHANNELS, out.shape[-1])
        finish_block(formula, finishing, (0,), (part * pixels, (part + 1) * pixels), channels, part)


@kl.kernel
def pool_kernel(
    x: kl.Buffer,
    out: kl.Buffer,
    winners: kl.Buffer | None,
    finishing: Any,
    *,
    formula: Formula | None,
    windows: Windows,
    spare: int,
    unrolled: Shape | None,
) -> None:
    """Maxima if there are `winners` to record, and otherwise averages."""
    lanes, sizes, counts = kl.target().lanes(x.dtype), x.shape[1:-1], out.shape[1:-1]
    dtype = dtypes.arithmetic_type(x.dtype)
    for sample, row, channel_block in kl.parallel():
        for rest in kl.nest(*counts[1:]):
            place = (sample, row, *rest)
            ranges, divisor = window_at(windows, place[1:], sizes, counts)

            def maximum(channel: Any, count: Any) -> None:
                best = kl.Variable(dtypes.value_range(dtype)[0], dtype, lanes)
                winner = kl.Variable(flat_position([start for start, _, _ in ranges], sizes), lanes=lanes)
                for tap in _taps(ranges, unrolled):
                    value = x.at(sample, *tap, channel).load(lanes, count=count)
                    wins = (value > best.value) | kl.isnan(value)
                    best.value = kl.where(wins, value, best.value)
                    winner.value = kl.where(wins, flat_position(tap, sizes), winner.value)
                out.at(*place, channel).store(best.value, count=count)
                winners.at(*place, channel).store(winner.value, count=count)  # type: ignore[union-attr]

            def average(channel: Any, count: Any) -> None:
                wide = float64 if dtype.is_floating_point else dtype
                total = kl.Variable(0, wide, lanes)
                for tap in _taps(ranges, unrolled):
                    total.value += x.at(sample, *tap, channel).load(lanes, count=count).to(wide)
                out.at(*place, channel).store(total.value.to(dtype) / kl.as_value(divisor).to(dtype), count=count)

            _each_vector(x, channel_block, spare, average if winners is None else maximum)
        _finish(formula, finishing, out, sample * counts[0] + row, counts[1:], channel_block)


@kl.kernel
def unpool_kernel(
    out: kl.Buffer,
    incoming: kl.Buffer,
    winners: kl.Buffer | None,
    finishing: Any,
    *,
    formula: Formula | None,
    windows: Windows,
    spare: int,
    unrolled: Shape | None,
    tiles: bool,
) -> None:
    """Each window adds its gradient to its winner, or evenly to all its taps.

    If the windows tile the image (`tiles`), each tap is simply written.
    """
    lanes, sizes, counts = kl.target().lanes(out.dtype), out.shape[1:-1], incoming.shape[1:-1]
    zero = kl.constant(0, out.dtype, lanes)
    for sample, channel_block in kl.parallel():
        for pixel in () if tiles else kl.nest(*sizes):
            _each_vector(
                out, channel_block, spare, lambda at, count: out.at(sample, *pixel, at).store(zero, count=count)
            )
        for place in kl.nest(*counts):
            ranges, divisor = window_at(windows, place, sizes, counts)

            def spread(channel: Any, count: Any) -> None:
                grad = incoming.at(sample, *place, channel).load(lanes, count=count)
                if winners is None:
                    grad /= kl.as_value(divisor).to(grad.dtype)
                else:
                    winner = winners.at(sample, *place, channel).load(lanes, count=count)
                for tap in _taps(ranges, unrolled):
                    goal = out.at(sample, *tap, channel)
                    share = grad if winners is None else kl.where(winner == flat_position(tap, sizes), grad, 0)
                    goal.store(share if tiles else goal.load(lanes, count=count) + share, count=count)

            _each_vector(out, channel_block, spare, spread)
        _finish(formula, finishing, out, sample, sizes, channel_block)


def _is_uncut(windows: Windows, sizes: Shape) -> bool:
    """Whether every window lies wholly within the image."""
    if windows.kernel is None or any(windows.padding):
        return False
    terms = zip(windows.counts, windows.stride, windows.kernel, windows.dilation, sizes)
    return all((count - 1) * stride + (taps - 1) * step < size for count, stride, taps, step, size in terms)


def _tiles(windows: Windows, sizes: Shape) -> bool:
    """Whether every pixel is in exactly one window."""
    if windows.kernel != windows.stride or any(windows.padding) or max(windows.dilation) != 1:
        return False
    return all(count * stride == size for count, stride, size in zip(windows.counts, windows.stride, sizes))


def _launch(
    b: Builder,
    kernel: Kernel,
    windows: Windows,
    images: Sequence[Any],
    epilogue: Epilogue | None,
    rows: Sequence[int] = (),
    **constants: Any,
) -> Any:
    """The images are the large one, the pooled one and the winners."""
    large, matrices = images[0], epilogue and epilogue.arranged(lambda view: as_matrices(view, 1))
    if epilogue is not None and (matrices is None or not large.numel):
        return NotImplemented
    order, arguments, taps = channels_last_order(len(large.shape)), [], math.prod(windows.kernel or ())
    for image in images:
        view = image and in_order(b, image, order).permuted(order)
        arguments.append(view and view.restrided(view.shape, (*view.strides[:-1], Fixed(1))))
    with summing_in_parts(b, matrices, large.shape[0] * math.prod(rows)) as finishing:
        b.launch(
            kernel,
            *arguments,
            finishing and finishing.operands(),
            grid=(large.shape[0], *rows, ceil_div(large.shape[1], _TASK_CHANNELS)),
            work=large.numel + math.prod((*large.shape[:2], *windows.counts)) * taps,
            formula=finishing and finishing.formula,
            windows=windows._replace(counts=()),  # so that image sizes share kernels
            unrolled=windows.kernel if taps <= _MOST_UNROLLED and _is_uncut(windows, large.shape[2:]) else None,
            spare=large.shape[1] % b.target.lanes(large.dtype),
            **constants,
        )
    return None


@max_pool.tuned("cpu")
def _(b: Builder, out: View, winners: View, x: View, *, windows: Windows, epilogue: Any = None) -> Any:
    return _launch(b, pool_kernel, windows, (x, out, winners), epilogue, windows.counts[:1])


@average_pool.tuned("cpu")
def _(b: Builder, out: View, x: View, *, windows: Windows, epilogue: Any = None) -> Any:
    return _launch(b, pool_kernel, windows, (x, out, None), epilogue, windows.counts[:1])


@max_pool_gradient.tuned("cpu")
def _(b: Builder, out: View, grad: View, winners: View, *, windows: Windows, like: Layout, epilogue: Any = None) -> Any:
    return _launch(b, unpool_kernel, windows, (out, grad, winners), epilogue, tiles=_tiles(windows, out.shape[2:]))


@average_pool_gradient.tuned("cpu")
def _(b: Builder, out: View, grad: View, *, windows: Windows, like: Layout, epilogue: Any = None) -> Any:
    return _launch(b, unpool_kernel, windows, (out, grad, None), epilogue, tiles=_tiles(windows, out.shape[2:]))


for _op in (max_pool, average_pool, max_pool_gradient, average_pool_gradient):
    _op.takes_epilogue = _op.takes_sums = True
