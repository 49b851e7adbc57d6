"""Convolution with one filter for each channel or small group, and its gradients. Images are (N, H, W, C).

Vectors run along the channels, and a few neighbouring pixels share each load. A tap outside the image reads zeros.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._base.dtypes import float32
from ..._base.sizes import Shape, ceil_div
from ..._base.symbolic import larger
from ..._kernel import language as kl
from ..._kernel.kernel import Fixed, View
from ..._loops.copying import fill, in_order
from ..._loops.epilogue import Epilogue, finish_block, in_vectors
from ..._loops.formula import Formula
from ..._loops.mapping import block
from ..._loops.reducing import summed_over_splits, summing_in_parts
from ..._runtime.program import Builder
from .tile import zero_scratch

MOST_TAPS = 81  # they are unrolled
_TASK_CHANNELS = 256
_TASK_ELEMENTS = 16 << 10
_SPLIT_PIXELS = 1024


class Stencil(NamedTuple):
    """If `transposed`, it leads from the convolution's result back to its input."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    group: int  # channels, which must divide a vector
    transposed: bool = False

    @property
    def pixels(self) -> int:
        """How many go together. Transposed, the taps that reach a pixel repeat with the stride."""
        return self.stride[1] * max(1, 4 // self.stride[1]) if self.transposed else 4

    def source(self, dim: int, place: Any, tap: int) -> tuple[Any, Any]:
        """Where a tap reads, and whether it falls on a pixel and not between two."""
        stride, shift = self.stride[dim], tap * self.dilation[dim] - self.padding[dim]
        if not self.transposed:
            return place * stride + shift, True
        return (place - shift) // stride, (place - shift) % stride == 0


def _reads(stencil: Stencil, image: kl.Buffer, corner: Sequence[Any], zeros: kl.Pointer) -> list[Any]:
    """For each row of taps, each pixel of `image` that it reads, with the (pixel, tap) pairs that want it."""
    (sample, y, x, channel), uses = corner, collections.defaultdict(list)
    for pixel in range(stencil.pixels):
        for tap in range(stencil.kernel[1]):
            offset, hits = stencil.source(1, pixel, tap)
            if hits:
                uses[offset].append((pixel, tap))
    left, rows = x // stencil.stride[1] if stencil.transposed else x * stencil.stride[1], []
    across = {offset: (left + offset >= 0) & (left + offset < image.shape[2]) for offset in sorted(uses)}
    for tap in range(stencil.kernel[0]):
        row, hits = stencil.source(0, y, tap)
        within, start = (row >= 0) & (row < image.shape[1]) & hits, image.at(sample, row, left, channel)
        rows.append(
            [((start + at * image.strides[2]).if_else(within & fits, zeros), uses[at]) for at, fits in across.items()]
        )
    return rows


def _member(place: kl.Pointer, count: Any, member: int, stencil: Stencil) -> kl.Value:
    """In each lane, that channel of the lane's own group."""
    lanes = kl.target().lanes(place.dtype)
    if stencil.group == lanes:
        return kl.splat(place[member], lanes)
    value = place.load(lanes, count=count)
    picks = [lane - lane % stencil.group + member for lane in range(lanes)]
    return value if stencil.group == 1 else kl.shuffle(value, value, picks)


def _prefetch(stencil: Stencil, image: kl.Buffer, reads: Any, other: kl.Buffer, pixels: Any, channel: Any) -> None:
    """What the group after next is the first to touch. The processor cannot follow so many short streams."""
    fresh = stencil.pixels // stencil.stride[1] if stencil.transposed else stencil.pixels * stencil.stride[1]
    for sources in reads[-1 if stencil.transposed else -stencil.stride[0] :]:
        for source, _ in sources[-fresh:]:
            (source + (channel + 2 * fresh * image.strides[2])).prefetch()
    for pixel in pixels:
        (pixel + (channel + 2 * stencil.pixels * other.strides[2])).prefetch()


def _corners(stencil: Stencil, image: kl.Buffer, task_rows: Any) -> Iterator[tuple[Any, ...]]:
    """This thread's groups of pixels: the block of rows, the first element, and how many pixels and channels."""
    samples, height, width, channels = image.shape
    for row_block, channel_block in kl.parallel():
        first, stop = block(channel_block, _TASK_CHANNELS, channels)
        for row in kl.range(*block(row_block, task_rows, samples * height)):
            sample, y = kl.unravel(row, (samples, height))
            for x in kl.range(0, width, stencil.pixels):
                yield row_block, (sample, y, x, first), kl.minimum(stencil.pixels, width - x), stop - first


@kl.kernel
def depthwise_kernel(
    image: kl.Buffer,
    weight: kl.Buffer,
    bias: Any,
    out: kl.Buffer,
    task_rows: Any,
    finishing: Any,
    *,
    stencil: Stencil,
    ragged: bool,
    formula: Formula | None,
) -> None:
    lanes, zeros = kl.target().lanes(out.dtype), zero_scratch(out.dtype, _TASK_CHANNELS)
    for part, corner, pixels, channels in _corners(stencil, out, task_rows):
        (sample, y, x, first), reads = corner, _reads(stencil, image, corner, zeros)
        # A pixel past the edge goes where the last one inside is then written.
        goals = [out.at(sample, y, x + kl.minimum(pixel, pixels - 1), first) for pixel in range(stencil.pixels)]

        def convolve(channel: Any, count: Any) -> None:
            start = (
                kl.constant(0, out.dtype, lanes) if bias is None else bias.at(first + channel).load(lanes, count=count)
            )
            totals = [start] * stencil.pixels
            for (row, sources), member in itertools.product(enumerate(reads), range(stencil.group)):
                taps = [
                    weight.at(row, tap, member, first + channel).load(lanes, count=count)
                    for tap in range(stencil.kernel[1])
                ]
                for source, uses in sources:
                    value = _member(source + channel, count, member, stencil)
                    for pixel, tap in uses:
                        totals[pixel] = kl.fma(value, taps[tap], totals[pixel])
            _prefetch(stencil, image, reads, out, goals, channel)
            for goal, total in zip(goals[::-1], totals[::-1]):
                (goal + channel).store(total, count=count)

        in_vectors(0, channels, lanes, convolve, ragged)
        if formula is not None:
            row = (sample * out.shape[1] + y) * out.shape[2] + x
            finish_block(formula, finishing, (0,), (row, row + pixels), (first, first + channels), part, ragged)


@kl.kernel
def depthwise_gradient_kernel(
    image: kl.Buffer, incoming: kl.Buffer, out: kl.Buffer, task_rows: Any, *, stencil: Stencil, ragged: bool
) -> None:
    """Adds to `out`, which is (blocks of rows, taps, taps, group, C)."""
    lanes, zeros = kl.target().lanes(out.dtype), zero_scratch(out.dtype, _TASK_CHANNELS)
    for part, corner, pixels, channels in _corners(stencil, incoming, task_rows):
        (sample, y, x, first), reads = corner, _reads(stencil, image, corner, zeros)
        places = [incoming.at(sample, y, x + n, first).if_else(n < pixels, zeros) for n in range(stencil.pixels)]

        def correlate(channel: Any, count: Any) -> None:
            grads = [(place + channel).load(lanes, count=count) for place in places]
            _prefetch(stencil, image, reads, incoming, places, channel)
            for (row, sources), member in itertools.product(enumerate(reads), range(stencil.group)):
                goals = [out.at(part, row, tap, member, first + channel) for tap in range(stencil.kernel[1])]
                totals = [goal.load(lanes, count=count) for goal in goals]
                for source, uses in sources:
                    value = _member(source + channel, count, member, stencil)
                    for pixel, tap in uses:
                        totals[tap] = kl.fma(value, grads[pixel], totals[tap])
                for goal, total in zip(goals, totals):
                    goal.store(total, count=count)

        in_vectors(0, channels, lanes, correlate, ragged)


def _launch(
    b: Builder, kernel: Any, over: View, task_rows: int, stencil: Stencil, *arguments: Any, **more: Any
) -> None:
    samples, height, _, channels = over.shape
    b.launch(
        kernel,
        *arguments,
        grid=(ceil_div(samples * height, task_rows), ceil_div(channels, _TASK_CHANNELS)),
        work=over.numel * math.prod(stencil.kernel) * stencil.group // 4,
        stencil=stencil,
        ragged=channels % b.target.lanes(float32) > 0,
        **more,
    )


def _by_channel(packed: View) -> View:
    return packed.restrided((*packed.shape[:-2], math.prod(packed.shape[-2:])), (*packed.strides[:-2], Fixed(1)))


def convolve(
    b: Builder, out: View, image: View, weight: View, bias: View | None, stencil: Stencil, epilogue: Epilogue | None
) -> None:
    """`weight` is (taps, taps, inputs of a group, groups, outputs of a group)."""
    weight = in_order(b.deriving(weight), weight, (0, 1, 2, 3, 4))
    weight = _by_channel(weight)
    task_rows = larger(1, _TASK_ELEMENTS // (out.shape[2] * min(out.shape[3], _TASK_CHANNELS)))
    with summing_in_parts(b, epilogue, ceil_div(out.shape[0] * out.shape[1], task_rows)) as finishing:
        arguments = (image, weight, bias, out, task_rows, finishing and finishing.operands())
        _launch(b, depthwise_kernel, out, task_rows, stencil, *arguments, formula=finishing and finishing.formula)


def correlate(b: Builder, out: View, image: View, incoming: View, stencil: Stencil) -> None:
    """`out` is like the weight of `convolve`."""
    task_rows = ceil_div(_SPLIT_PIXELS, incoming.shape[2])
    with summed_over_splits(b, out, ceil_div(incoming.shape[0] * incoming.shape[1], task_rows), packed=True) as partial:
        fill(b, partial)
        arguments = (image, incoming, _by_channel(partial), task_rows)
        _launch(b, depthwise_gradient_kernel, incoming, task_rows, stencil, *arguments)
