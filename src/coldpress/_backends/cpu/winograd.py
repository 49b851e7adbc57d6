"""Convolution by Winograd's minimal filtering: one matrix product for each point of a transformed tile.

A task owns a block of tiles and of output channels, and takes it from the image to the result while it is in cache.
Transformed images and filters are 2 to 7 times the size of the originals, so an operand is written out beforehand only
if many tasks share it. Each sum runs through the input channels in order, so the blocking never changes a result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._base.dtypes import float32
from ..._base.sizes import ceil_div
from ..._kernel import language as kl
from ..._kernel.kernel import Fixed, View
from ..._loops.epilogue import Epilogue, finish_block, in_vectors, prefetch_operands
from ..._loops.formula import Formula
from ..._loops.mapping import block
from ..._loops.reducing import summing_in_parts
from ..._runtime.program import Builder
from .packing import in_panels
from .tile import LINE_BYTES, Rows, Stream, Tile, multiply_blocks
from .winograd_transforms import CHUNK, Filtering, Workspace, transform, transform_back, transform_tile

MOST_BLOCK = 8192  # elements of one point's block of an operand or of the result
GAP = 16  # between the points' blocks, which keeps them out of each other's cache sets


class Blocking(NamedTuple):
    filtering: Filtering
    tile: Tile
    tiles: int
    inputs: int
    outputs: int
    images_ready: bool
    filters_ready: bool


def tile_counts(sizes: Sequence[Any], filtering: Filtering) -> list[Any]:
    """How many tiles cover (N, H, W) along each dimension."""
    return [sizes[0], *(ceil_div(size, filtering.outputs) for size in sizes[1:3])]


def tile_corner(number: Any, counts: Sequence[Any], filtering: Filtering, padding: Sequence[Any] = (0, 0)) -> list[Any]:
    sample, *place = kl.unravel(number, counts)
    return [sample, *(index * filtering.outputs - margin for index, margin in zip(place, padding))]


def pixels_ahead(
    image: kl.Buffer, counts: Sequence[Any], tiles: Any, channels: Any, turns: Any, finishing: Any = None
) -> Stream:
    """For a range of `channels`, the stretch of a packed image's pixels that is the share of a range of `tiles`."""
    first, stop = (tile * image.shape[1] * image.shape[2] // (counts[1] * counts[2]) for tile in tiles)

    def fetch(pixel: Any) -> None:
        for channel in kl.range(channels[0], channels[1], LINE_BYTES // image.dtype.itemsize):
            if finishing is None:  # or else the image is among its operands
                image.at(0, 0, pixel, channel).prefetch()
            prefetch_operands(finishing, (0, pixel, channel))

    return Stream(first, stop, turns, fetch)


def _transform_images(
    image: kl.Buffer, tiling: Any, tiles: Any, channels: Any, goal: kl.Pointer, sizes: Any, *constants: Any
) -> None:
    """Into a block of (points, tiles, channels)."""
    (counts, padding), (filtering, room, ragged) = tiling, constants
    for number in kl.range(*tiles):
        corner, start = tile_corner(number, counts, filtering, padding), goal + (number - tiles[0]) * sizes[1]
        transform_tile(filtering.of_image, image, corner, channels, start, _pitch(sizes, 2), room, ragged)


def _transform_filters(
    filters: kl.Buffer, flipped: Any, inputs: Any, outputs: Any, goal: kl.Pointer, sizes: Any, *constants: Any
) -> None:
    """From (panels, inputs, taps, taps, width) into a block of (points, panels, inputs, width)."""
    (filtering, room), lanes, width = constants, kl.target().lanes(filters.dtype), filters.shape[-1]
    taps, tap_stride = filtering.taps, (1 - 2 * flipped) * width
    for column in kl.range(outputs[0], outputs[1], width):
        source = filters.at(column // width, inputs[0]) + flipped * (taps * taps - 1) * width

        def row_of(row: Any, first: Any) -> Any:
            def values(at: Any) -> list[kl.Value]:
                channel, lane = (first + at) // width, (first + at) % width
                start = source + (row * taps * tap_stride + channel * (taps * taps * width) + lane)
                return [(start + tap * tap_stride).load(lanes) for tap in range(taps)]

            return values

        place, count = goal + (column - outputs[0]) * sizes[1], (inputs[1] - inputs[0]) * width
        transform(filtering.of_filter, row_of, count, place, _pitch(sizes, 0), room)


def _pitch(sizes: Sequence[Any], without: int) -> Any:
    """From one point's block to the next, for the matrix that lacks one of (tiles, inputs, outputs)."""
    return sizes[without - 1] * sizes[without - 2] + GAP


@kl.kernel
def winograd_images_kernel(
    image: kl.Buffer, tiling: Any, sizes: Any, out: kl.Buffer, *, filtering: Filtering, ragged: bool
) -> None:
    room = Workspace.new(image.dtype, filtering.side)
    for input_block, number in kl.parallel():
        goal = out.at(number // sizes[0], input_block) + number % sizes[0] * sizes[1]
        channels = block(input_block, sizes[1], image.shape[-1])
        _transform_images(image, tiling, (number, number + 1), channels, goal, sizes, filtering, room, ragged)


@kl.kernel
def winograd_filters_kernel(
    filters: kl.Buffer, flipped: Any, sizes: Any, out: kl.Buffer, *, filtering: Filtering
) -> None:
    width, room = filters.shape[-1], Workspace.new(filters.dtype, filtering.side)
    for panel, input_block in kl.parallel():
        column, inputs = panel * width, block(input_block, sizes[1], filters.shape[1])
        goal = out.at(column // sizes[2], input_block) + column % sizes[2] * sizes[1]
        _transform_filters(filters, flipped, inputs, (column, column + width), goal, sizes, filtering, room)


@kl.kernel
def winograd_kernel(
    image: kl.Buffer,
    filters: kl.Buffer,
    flipped: Any,
    ready: Any,
    bias: kl.Buffer,
    out: kl.Buffer,
    tiling: Any,
    sizes: Any,
    finishing: Any,
    *,
    filtering: Filtering,
    tile: Tile,
    ragged: tuple[bool, bool],
    formula: Formula | None,
) -> None:
    """`ready` has the transformed images and filters. They and `bias` may be empty. `ragged` is of both channels."""
    dtype, points, counts = out.dtype, filtering.side**2, tiling[0]
    lanes, room = kl.target().lanes(dtype), Workspace.new(dtype, filtering.side)
    width, (block_tiles, block_inputs, block_outputs) = tile[1] * lanes, sizes
    own_images, own_filters, products = (kl.scratch(dtype, points * (MOST_BLOCK + GAP)) for _ in range(3))
    images_ready, filters_ready = (operand.shape[0] > 0 for operand in ready)
    input_blocks, share = ceil_div(image.shape[-1], block_inputs), block_inputs * width // 4  # what a tile prefetches
    for output_block, tile_block in kl.parallel():
        tiles = block(tile_block, block_tiles, counts[0] * counts[1] * counts[2])
        outputs = block(output_block, block_outputs, out.shape[-1])
        turns = input_blocks * points * (block_tiles // tile[0]) * (block_outputs // width)
        following = (tiles[1], tiles[1] + kl.where(images_ready, 0, block_tiles))
        streams = [
            pixels_ahead(out, counts, tiles, outputs, turns, finishing),
            pixels_ahead(image, counts, following, (0, image.shape[-1]), turns),
        ]
        for input_block in kl.range(input_blocks):
            inputs = block(input_block, block_inputs, image.shape[-1])
            left = ready[0].at(tile_block, input_block).if_else(images_ready, own_images)
            right = ready[1].at(output_block, input_block).if_else(filters_ready, own_filters)
            with kl.when(~images_ready):
                _transform_images(image, tiling, tiles, inputs, left, sizes, filtering, room, ragged[0])
            with kl.when(~filters_ready):
                _transform_filters(filters, flipped, inputs, outputs, right, sizes, filtering, room)
            for point in kl.range(points):
                panels = right + point * _pitch(sizes, 0)

                def ahead(row: Any, column: Any) -> kl.Pointer:
                    """The next panel; or a part of the filters that will be transformed next."""
                    transformed = panels + ((column + width) * block_inputs + kl.minimum(row // tile[0], 3) * share)
                    part = kl.minimum(point, 4 * filtering.taps**2) * share
                    return transformed.if_else(
                        filters_ready, filters.at((outputs[0] + column) // width, inputs[1]) + part
                    )

                multiply_blocks(
                    tile,
                    Rows(left + point * _pitch(sizes, 2), block_inputs),
                    Rows(panels, width, block_inputs),
                    Rows(products + point * _pitch(sizes, 1), block_outputs),
                    (tiles[1] - tiles[0], inputs[1] - inputs[0], outputs[1] - outputs[0]),
                    input_block > 0,
                    ahead,
                    streams=streams,
                )
        for number, first in kl.nest(tiles, (*outputs, CHUNK)):
            sample, top, edge = tile_corner(number, counts, filtering)
            rows, columns = (kl.minimum(filtering.outputs, size - at) for size, at in zip(out.shape[1:], (top, edge)))
            count, shifts = kl.minimum(CHUNK, outputs[1] - first), bias.at(first).if_else(bias.shape[0] > 0, room.zeros)

            def write_row(row: Any, values: Any) -> None:
                # A pixel past the edge goes where the last one inside is then written.
                pixels = [
                    out.at(sample, top + row, edge + kl.minimum(x, columns - 1), first)
                    for x in range(filtering.outputs)
                ]

                def write(channel: Any, part: Any) -> None:
                    shift = (shifts + channel).load(lanes, count=part)
                    for pixel, value in zip(pixels[::-1], values(channel)[::-1]):
                        (pixel + channel).store(value + shift, count=part)

                in_vectors(0, count, lanes, write, ragged[1])
                if formula is not None:
                    start, channels = (sample * out.shape[1] + top + row) * out.shape[2] + edge, (first, first + count)
                    finish_block(formula, finishing, (0,), (start, start + columns), channels, tile_block, ragged[1])

            source = products + ((number - tiles[0]) * block_outputs + first - outputs[0])
            transform_back(filtering.to_result, source, _pitch(sizes, 1), count, rows, room, write_row)


def convolve(
    b: Builder,
    out: View,
    image: View,
    weight: View,
    bias: View | None,
    padding: Sequence[int],
    flipped: bool,
    epilogue: Epilogue | None,
    plan: Blocking,
) -> None:
    """Images are (N, H, W, C), and `weight` is (inputs, taps, taps, outputs), with its taps reversed if `flipped`."""
    filtering, lanes, (inputs, *_, outputs) = plan.filtering, b.target.lanes(float32), weight.shape
    counts, points, width = tile_counts(out.shape, filtering), filtering.side**2, plan.tile[1] * lanes
    tiles, tiling, sizes = math.prod(counts), (counts, padding), (plan.tiles, plan.inputs, plan.outputs)
    tile_blocks, input_blocks, output_blocks = map(ceil_div, (tiles, inputs, outputs), sizes)
    early, ragged = b.deriving(weight), (inputs % lanes > 0, outputs % lanes > 0)
    filters = in_panels(early.passing() if plan.filters_ready else early, weight, width, 3)
    filters = filters.restrided((*filters.shape[:-1], Fixed(width)), filters.strides)
    ready = [out.restrided((0, 0, 0), (0, 0, 1))] * 2
    if plan.images_ready:
        ready[0] = b.temporary(float32, (tile_blocks, input_blocks, points * _pitch(sizes, 2)))
        b.launch(
            winograd_images_kernel,
            *(image, tiling, sizes, ready[0]),
            grid=(input_blocks, tiles),
            work=2 * points * tiles * inputs,
            filtering=filtering,
            ragged=ragged[0],
        )
    if plan.filters_ready:
        ready[1] = early.temporary(float32, (output_blocks, input_blocks, points * _pitch(sizes, 0)))
        early.launch(
            winograd_filters_kernel,
            *(filters, int(flipped), sizes, ready[1]),
            grid=(filters.shape[0], input_blocks),
            work=points * inputs * outputs,
            filtering=filtering,
        )
        filters = out.restrided((0, *filters.shape[1:]), filters.strides)
    with summing_in_parts(b, epilogue, tile_blocks) as finishing:
        b.launch(
            winograd_kernel,
            *(image, filters, int(flipped), ready, bias or out.restrided((0,), (Fixed(1),)), out, tiling, sizes),
            finishing and finishing.operands(),
            grid=(output_blocks, tile_blocks),
            work=points * tiles * inputs * outputs // 4,
            filtering=filtering,
            tile=plan.tile,
            ragged=ragged,
            formula=finishing and finishing.formula,
        )
