"""Plain operators that several formats have, and that are not quite any of our ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._base.sizes import dimension, with_item
from .._core.tensor import Tensor
from .._ops.creation import arange
from .windows import pad

LOWEST_FLOAT = -3.4028234663852886e38  # of float32; what C code uses in place of minus infinity


def method(name: str) -> Callable[[Tensor], Tensor]:
    """A tensor's method, as an operator that has one input and no attributes."""
    return lambda x: getattr(x, name)()


def floats(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.float()


def rounded(x: Tensor) -> Tensor:
    """Halves go away from zero, as in C."""
    return x.sign() * (x.abs() + 0.5).floor()


def divide(x: Tensor, y: Tensor) -> Tensor:
    """A quotient of integers is cut towards zero, as in C."""
    is_whole = not any(each.is_floating_point() or each.is_complex() for each in (x, y))
    return x.div(y, rounding_mode="trunc") if is_whole else x / y


def from_start(places: Tensor, size: int) -> Tensor:
    """Indices of which the negative ones count from the end."""
    return places.long().where(places >= 0, places.long() + size)


def product_over(x: Tensor, dims: Sequence[int], keep: bool) -> Tensor:
    for dim in sorted(dims, reverse=True):
        x = x.prod(dim, keep)
    return x


def running(
    scan: Callable[[Tensor, int], Tensor], neutral: float, x: Tensor, dim: int, *, exclusive: bool, reverse: bool
) -> Tensor:
    """A `scan` such as `cumsum`, in the type of `x`. An `exclusive` one starts at `neutral`, and lags by an element."""
    dim = dimension("axis", dim, x.ndim)
    x = x.flip(dim) if reverse else x
    if exclusive and x.numel():
        x = pad(x, with_item([(0, 0)] * x.ndim, dim, (1, -1)), value=neutral)
    result = scan(x, dim).to(x.dtype)
    return result.flip(dim) if reverse else result


def reverse_sequences(x: Tensor, lengths: Tensor, time: int, batch: int) -> Tensor:
    """Each sequence backwards up to its length, and as it was from there on. `time` and `batch` are dimensions."""
    moved, lengths = x.movedim((time, batch), (0, 1)), lengths.long()
    steps = arange(moved.shape[0])[:, None]
    moved = moved[(lengths - 1 - steps).where(steps < lengths, steps), arange(moved.shape[1])]
    return moved.movedim((0, 1), (time, batch))


def depth_to_space(x: Tensor, side: int) -> Tensor:
    """Like `pixel_shuffle`, but the channels of `x` go by place in the block first, and then by channel."""
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, side, side, channels // side**2, height, width).permute(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, channels // side**2, height * side, width * side)


def space_to_depth(x: Tensor, side: int) -> Tensor:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // side, side, width // side, side)
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)
