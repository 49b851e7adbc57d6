"""A filter's gradient by Winograd's minimal filtering: `G' (sum over tiles of (A dy A') * (B' d B)) G`.

A task owns a block of input and of output channels, for one split of the tiles, and transforms them as it goes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._base.dtypes import float32
from ..._base.sizes import ceil_div
from ..._kernel import language as kl
from ..._kernel.kernel import View
from ..._loops.epilogue import in_vectors
from ..._loops.mapping import block
from ..._loops.reducing import summed_over_splits
from ..._runtime.program import Builder
from .tile import Rows, Tile, multiply_blocks
from .winograd import GAP, MOST_BLOCK, pixels_ahead, tile_corner, tile_counts
from .winograd_transforms import CHUNK, Filtering, Workspace, transform_back, transform_tile

MOST_SUMS = 20 << 10  # elements of one point's block of the result


class GradientBlocking(NamedTuple):
    filtering: Filtering
    tile: Tile
    tiles: int
    inputs: int
    outputs: int
    splits: int


@kl.kernel
def winograd_gradient_kernel(
    image: kl.Buffer,
    incoming: kl.Buffer,
    out: kl.Buffer,
    tiling: Any,
    sizes: Any,
    *,
    filtering: Filtering,
    tile: Tile,
    ragged: tuple[bool, bool],
) -> None:
    """`out` is (splits, outputs, taps, taps, inputs)."""
    dtype, points, (counts, padding) = out.dtype, filtering.side**2, tiling
    lanes, room = kl.target().lanes(dtype), Workspace.new(dtype, filtering.side)
    split_tiles, block_tiles, block_inputs, block_outputs = sizes
    left, right = (kl.scratch(dtype, points * (MOST_BLOCK + GAP)) for _ in range(2))
    sums, output_pitch = kl.scratch(dtype, points * (MOST_SUMS + GAP)), (block_outputs + lanes - 1) & -lanes
    pitches = [count + GAP for count in (block_tiles * output_pitch, block_tiles * block_inputs)]
    sum_pitch = block_outputs * block_inputs + GAP
    for split, output_block, input_block in kl.parallel():
        outputs = block(output_block, block_outputs, incoming.shape[-1])
        inputs = block(input_block, block_inputs, image.shape[-1])
        first, stop = block(split, split_tiles, counts[0] * counts[1] * counts[2])
        for start in kl.range(first, stop, block_tiles):
            depth = kl.minimum(block_tiles, stop - start)
            for index in kl.range(depth):
                corner, goal = tile_corner(start + index, counts, filtering), left + index * output_pitch
                transform_tile(filtering.of_result, incoming, corner, outputs, goal, pitches[0], room, ragged[1])
                corner[1:] = (at - margin for at, margin in zip(corner[1:], padding))
                goal = right + index * block_inputs
                transform_tile(filtering.of_image, image, corner, inputs, goal, pitches[1], room, ragged[0])
            turns = points * ceil_div(block_outputs, tile[0]) * ceil_div(block_inputs, tile[1] * lanes)
            following = (start + depth, start + depth + block_tiles)
            streams = [
                pixels_ahead(x, counts, following, own, turns) for x, own in ((image, inputs), (incoming, outputs))
            ]
            for point in kl.range(points):
                multiply_blocks(
                    tile,
                    Rows(left + point * pitches[0], 1, output_pitch),
                    Rows(right + point * pitches[1], block_inputs),
                    Rows(sums + point * sum_pitch, block_inputs),
                    (outputs[1] - outputs[0], depth, inputs[1] - inputs[0]),
                    start > first,
                    by_rows=True,
                    streams=streams,
                )
        for output, channel in kl.nest(outputs, (*inputs, CHUNK)):
            count = kl.minimum(CHUNK, inputs[1] - channel)

            def write_row(row: Any, values: Any) -> None:
                def write(at: Any, part: Any) -> None:
                    for column, value in enumerate(values(at)):
                        out.at(split, output, row, column, channel + at).store(
                            value, count=part, stride=out.strides[-1]
                        )

                in_vectors(0, count, lanes, write, ragged[0])

            source = sums + ((output - outputs[0]) * block_inputs + channel - inputs[0])
            transform_back(filtering.to_filter, source, sum_pitch, count, filtering.taps, room, write_row)


def correlate(
    b: Builder, out: View, image: View, incoming: View, padding: Sequence[int], plan: GradientBlocking
) -> None:
    """Images are (N, H, W, C), and `out` is (outputs, taps, taps, inputs)."""
    filtering, lanes, (outputs, *_, inputs) = plan.filtering, b.target.lanes(float32), out.shape
    counts = tile_counts(incoming.shape, filtering)
    tiles = counts[0] * counts[1] * counts[2]
    split_tiles = ceil_div(tiles, plan.splits)
    with summed_over_splits(b, out, ceil_div(tiles, split_tiles)) as partial:
        b.launch(
            winograd_gradient_kernel,
            image,
            incoming,
            partial.with_fixed_stride(),
            (counts, padding),
            (split_tiles, plan.tiles, plan.inputs, plan.outputs),
            grid=(partial.shape[0], ceil_div(outputs, plan.outputs), ceil_div(inputs, plan.inputs)),
            work=filtering.side**2 * tiles * inputs * outputs // 4,
            filtering=filtering,
            tile=plan.tile,
            ragged=(inputs % lanes > 0, outputs % lanes > 0 or plan.outputs % lanes > 0),
        )
