"""Pooling over regions, and convolution at learned offsets. `pictures` says which picture each box lies in."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from .._core.tensor import Tensor
from .._ops.creation import arange
from .._ops.joining import cat, stack
from ..nn import functional as F
from .limits import within
from .plain import rounded

_MAX_SAMPLES = 256  # along one side of a bin


def _bins(start: Tensor, length: Tensor, count: int, size: int) -> tuple[Tensor, Tensor]:
    """The first cell of each of `count` bins, and the one past its last: (boxes, count)."""
    edges = arange(count + 1, dtype=start.dtype) * (length / count)[:, None] + start[:, None]
    return edges[:, :-1].floor().clamp(0, size).long(), edges[:, 1:].ceil().clamp(0, size).long()


def _doublings(x: Tensor, dim: int) -> Tensor:
    """Stacked in front, for each power of two, the maxima of that many cells from each cell on."""
    size, levels = x.shape[dim], [x]
    for level in range(size.bit_length() - 1):
        levels.append(levels[-1].maximum(levels[-1].index_select(dim, (arange(size) + 2**level).clamp(max=size - 1))))
    return stack(levels)


def _halves(first: Tensor, end: Tensor, size: int) -> tuple[Tensor, list[Tensor]]:
    """Any run of cells is covered by two runs whose length is a power of two: its exponent, and their starts."""
    powers = first.new_tensor([2**level for level in range(size.bit_length())])
    level = ((end - first)[..., None] >= powers[1:]).sum(-1)
    return level, [first.clamp(max=size - 1), (end - powers[level]).clamp(min=0)]


def max_of_regions(x: Tensor, pictures: Tensor, boxes: Tensor, size: Sequence[int], scale: float) -> Tensor:
    """Fast R-CNN's RoI pooling. An empty bin gives zero."""
    left, top, right, bottom = rounded(boxes.detach() * scale).unbind(1)
    height, width = x.shape[2:]
    rows, columns = (
        [(edge + start.long()[:, None]).clamp(0, extent) for edge in _bins(start * 0, length, count, 1 << 30)]
        for start, length, count, extent in (
            (top, (bottom - top + 1).clamp(min=1), size[0], height),
            (left, (right - left + 1).clamp(min=1), size[1], width),
        )
    )
    maxima = _doublings(_doublings(x.permute(0, 2, 3, 1), 2), 2)
    (tall, tops), (wide, lefts) = _halves(rows[0], rows[1], height), _halves(columns[0], columns[1], width)
    levels = (tall[:, :, None], wide[:, None], pictures.long()[:, None, None])
    quarters = [maxima[(*levels, row[:, :, None], column[:, None])] for row in tops for column in lefts]
    found = quarters[0].maximum(quarters[1]).maximum(quarters[2].maximum(quarters[3]))
    filled = (rows[1] > rows[0])[:, :, None] & (columns[1] > columns[0])[:, None]
    return found.where(filled[..., None], 0.0).permute(0, 3, 1, 2)


def position_sensitive_means(
    x: Tensor, pictures: Tensor, boxes: Tensor, size: int, groups: int, scale: float
) -> Tensor:
    """R-FCN's pooling: each bin is the mean of a channel of its own."""
    left, top, right, bottom = rounded(boxes.detach()).unbind(1)
    height, width = x.shape[2:]
    first_row, end_row = _bins(top * scale, ((bottom + 1 - top) * scale).clamp(min=0.1), size, height)
    first_column, end_column = _bins(left * scale, ((right + 1 - left) * scale).clamp(min=0.1), size, width)
    sums = F.pad(x.double().cumsum(2).cumsum(3), [1, 0, 1, 0]).unflatten(1, (-1, groups, groups))
    sums, group = sums.permute(0, 2, 3, 4, 5, 1), arange(size) * groups // size

    def up_to(row: Tensor, column: Tensor) -> Tensor:
        return sums[pictures.long()[:, None, None], group[:, None], group, row[:, :, None], column[:, None]]

    total = up_to(end_row, end_column) - up_to(first_row, end_column)
    total = total - up_to(end_row, first_column) + up_to(first_row, first_column)
    area = (end_row - first_row)[:, :, None] * (end_column - first_column)[:, None]
    return (total / area.clamp(min=1)[..., None]).to(x.dtype).permute(0, 3, 1, 2)


def _taps(
    start: Tensor, length: Tensor, bins: int, samples: int, size: int, averages: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one side, the cells that each bin reads and their weights, each (boxes, bins).

    A box with fewer samples than others repeats its last, which changes no maximum and has no share in an average.
    """
    step = (length / bins)[:, None]
    count = step.ceil() if samples <= 0 else step * 0 + samples
    most = samples if samples > 0 else int(cat([count.flatten(), count.new_ones(1)]).max().item())
    taps = []
    for sample in range(within(most, _MAX_SAMPLES, "the number of samples along a bin")):
        place = start[:, None] + (arange(bins) + (count - 0.5).clamp(max=sample + 0.5) / count.clamp(min=1)) * step
        is_inside = (place >= -1) & (place <= size)
        share = (is_inside & (count > sample)) / count.clamp(min=1) if averages else is_inside & (count > 0)
        place = place.clamp(0, size - 1)
        low = place.floor()
        taps += [(low.long(), (1 + low - place) * share), ((low.long() + 1).clamp(max=size - 1), (place - low) * share)]
    return taps


def _aligned_terms(
    x: Tensor, pictures: Tensor, boxes: Tensor, size: Sequence[int], samples: int, aligned: bool, averages: bool
) -> Iterator[Tensor]:
    """Each of the four cells round each sample, times its weight: (boxes, rows, columns, channels)."""
    boxes = boxes.detach() - 0.5 * aligned
    sides = boxes[:, 2:] - boxes[:, :2]
    sides = sides if aligned else sides.clamp(min=1)
    rows = _taps(boxes[:, 1], sides[:, 1], size[0], samples, x.shape[2], averages)
    columns = _taps(boxes[:, 0], sides[:, 0], size[1], samples, x.shape[3], averages)
    cells, picture = x.permute(0, 2, 3, 1), pictures.long()[:, None, None]
    for (row, tall), (column, wide) in itertools.product(rows, columns):
        weight = (tall[:, :, None] * wide[:, None])[..., None]
        yield cells[picture, row[:, :, None], column[:, None]] * weight


def aligned_means(
    x: Tensor, pictures: Tensor, boxes: Tensor, size: Sequence[int], scale: float, samples: int, aligned: bool
) -> Tensor:
    """RoIAlign, with `samples` along each side of a bin, or else about one for each cell."""
    terms = _aligned_terms(x, pictures, boxes * scale, size, samples, aligned, averages=True)
    return functools.reduce(Tensor.add, terms).permute(0, 3, 1, 2)


def aligned_maxima(
    x: Tensor, pictures: Tensor, boxes: Tensor, size: Sequence[int], scale: float, samples: int, aligned: bool
) -> Tensor:
    """As `aligned_means`, in ONNX's other mode: the largest of the weighted cells, which are not added up first."""
    terms = _aligned_terms(x, pictures, boxes * scale, size, samples, aligned, averages=False)
    return functools.reduce(Tensor.maximum, terms).permute(0, 3, 1, 2)


def deformable_convolution(
    x: Tensor,
    offsets: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    fades: bool = True,
) -> Tensor:
    """`offsets` holds, for each group of channels and each tap, a move down and then one across.

    A tap `fades` to zero over the cell past the edge. In the first version it is whole inside, or else zero.
    """
    (count, channels, height, width), (tall, wide), (rows, columns) = x.shape, weight.shape[2:], offsets.shape[2:]
    down, across = offsets.reshape(-1, tall, wide, 2, rows, columns).unbind(3)
    down = down + (arange(tall) * dilation[0]).reshape(-1, 1, 1, 1) + (arange(rows) * stride[0] - padding[0])[:, None]
    across = across + (arange(wide) * dilation[1]).reshape(-1, 1, 1) + arange(columns) * stride[1] - padding[1]
    grid = stack([(2 * across + 1) / width - 1, (2 * down + 1) / height - 1], -1).flatten(1, 2).flatten(2, 3)
    taps = F.grid_sample(
        x.reshape(len(grid), -1, height, width), grid, "bilinear", "zeros" if fades else "border", False
    )
    if not fades:
        taps = taps * ((down >= 0) & (down < height) & (across >= 0) & (across < width)).reshape(*taps[:, :1].shape)
    if mask is not None:
        taps = taps * mask.reshape(grid.shape[0], 1, tall * wide, -1)
    taps = taps.reshape(count, channels * tall * wide, rows, columns)
    return F.conv2d(taps, weight.flatten(1)[..., None, None], bias, groups=channels // weight.shape[1])
