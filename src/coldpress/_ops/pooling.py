"""Max and average pooling, sliding or adaptive, in one to three dimensions."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .._base.dtypes import int32, int64
from .._base.layout import Layout
from .._base.sizes import Shape, integer, integers, per_dimension, with_item
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .creation import arange
from .expose import named, on_tensor, require_float, require_tensor
from .images import batched, image_layout


class Windows(NamedTuple):
    """How many windows there are along each dimension, and where. With no `kernel`, they divide the input evenly."""

    counts: Shape
    kernel: Shape | None = None
    stride: Shape = ()
    padding: Shape = ()
    dilation: Shape = ()
    counts_padding: bool = False  # in an average's divisor
    divisor: int | None = None


@primitive(outputs=("out", "winners"), channels_last=True)
def max_pool(x: Layout, *, windows: Windows) -> tuple[Layout, Layout]:
    """The maxima, and the flat position of each within its channel."""
    if math.prod(x.shape[2:]) >= 1 << 31:
        raise RuntimeError(f"max_pool: a channel of {tuple(x.shape[2:])} has 2**31 elements or more")
    out = image_layout((*x.shape[:2], *windows.counts), x)
    return out, out.packed(dtype=int32, order=out.order)


@primitive(channels_last=True)
def max_pool_gradient(incoming: Layout, winners: Layout, *, windows: Windows, like: Layout) -> Layout:
    return image_layout(like.shape, like)


@primitive(channels_last=True)
def average_pool(x: Layout, *, windows: Windows) -> Layout:
    if x.dtype is not int64 or windows.kernel is None:
        require_float("avg_pool", x.dtype)
    return image_layout((*x.shape[:2], *windows.counts), x)


@primitive(channels_last=True)
def average_pool_gradient(incoming: Layout, *, windows: Windows, like: Layout) -> Layout:
    return image_layout(like.shape, like)


max_pool.gradients(
    x=lambda grad, winners, windows, layouts: call(max_pool_gradient, grad, winners, windows=windows, like=layouts[0])
)
max_pool_gradient.gradients(
    incoming=lambda grad, winners: grad.flatten(2).gather(2, winners.flatten(2)).view_as(winners)
)
average_pool.gradients(
    x=lambda grad, windows, layouts: call(average_pool_gradient, grad, windows=windows, like=layouts[0])
)
average_pool_gradient.gradients(incoming=lambda grad, windows: call(average_pool, grad, windows=windows))


def _pooled_input(op: str, input: Tensor, rank: int) -> Tensor:
    x = batched(op, input, rank)
    if 0 in x.shape[2:]:
        raise RuntimeError(f"{op}: an input of shape {tuple(input.shape)} has nothing to pool")
    return x


def _sliding(op: str, x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Windows:
    rank = x.ndim - 2
    kernel = per_dimension(op, "kernel_size", kernel, rank, 1)
    stride = kernel if stride in (None, (), []) else per_dimension(op, "stride", stride, rank, 1)
    padding, dilation = per_dimension(op, "padding", padding, rank), per_dimension(op, "dilation", dilation, rank, 1)
    counts = []
    for size, k, s, p, d in zip(x.shape[2:], kernel, stride, padding, dilation):
        if 2 * p > k:
            raise RuntimeError(f"{op}: padding {padding} must be at most half of the kernel size {kernel}")
        count = (size + 2 * p - d * (k - 1) - 1 + (s - 1 if ceil_mode else 0)) // s + 1
        counts.append(count - 1 if ceil_mode and (count - 1) * s >= size + p else count)  # none starts in the padding
    if min(counts) < 1:
        raise RuntimeError(f"{op}: input {tuple(x.shape)} is too small for a kernel of {kernel}")
    return Windows(tuple(counts), kernel, stride, padding, dilation)


def _adaptive(op: str, x: Tensor, output_size: Any) -> Windows:
    if isinstance(output_size, (tuple, list)) and len(output_size) == x.ndim - 2:
        output_size = [size if wanted is None else wanted for wanted, size in zip(output_size, x.shape[2:])]
    return Windows(per_dimension(op, "output_size", output_size, x.ndim - 2))


def _maxima(input: Tensor, x: Tensor, windows: Windows, return_indices: bool) -> Any:
    results = [out if x.ndim == input.ndim else out.squeeze(0) for out in call(max_pool, x, windows=windows)]
    return (results[0], results[1].long()) if return_indices else results[0]


def _averages(input: Tensor, x: Tensor, windows: Windows) -> Tensor:
    result = call(average_pool, x, windows=windows)
    return result if x.ndim == input.ndim else result.squeeze(0)


def _unpooled_sizes(op: str, counts: Shape, kernel: Any, stride: Any, padding: Any, wanted: Any) -> Shape:
    rank = len(counts)
    kernel, padding = per_dimension(op, "kernel_size", kernel, rank, 1), per_dimension(op, "padding", padding, rank)
    stride = kernel if stride is None else per_dimension(op, "stride", stride, rank, 1)
    usual = tuple((count - 1) * s + k - 2 * p for count, s, k, p in zip(counts, stride, kernel, padding))
    sizes = usual if wanted is None else integers(op, "output_size", wanted)
    sizes = sizes[2:] if len(sizes) == rank + 2 else sizes
    if len(sizes) != rank or any(size < 0 or abs(size - near) >= s for size, near, s in zip(sizes, usual, stride)):
        raise ValueError(f"{op}: an output_size of {sizes} must be positive and less than a stride from {usual}")
    return sizes


def _pooling_functions(rank: int) -> list[Any]:
    def max_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest value in each window of (N, C, *spatial). The first of tied values gets the gradient."""
        op = max_pool.__name__
        x = _pooled_input(op, input, rank)
        return _maxima(input, x, _sliding(op, x, kernel_size, stride, padding, dilation, ceil_mode), return_indices)

    def avg_pool(
        input: Tensor,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window of (N, C, *spatial)."""
        op = avg_pool.__name__
        x = _pooled_input(op, input, rank)
        divisor = None if divisor_override is None else integer(op, "divisor_override", divisor_override)
        if divisor == 0:
            raise RuntimeError(f"{op}: divisor_override must not be zero")
        windows = _sliding(op, x, kernel_size, stride, padding, 1, ceil_mode)
        return _averages(input, x, windows._replace(counts_padding=bool(count_include_pad), divisor=divisor))

    def adaptive_max_pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        """The largest value in each of `output_size` even windows."""
        x = _pooled_input(adaptive_max_pool.__name__, input, rank)
        return _maxima(input, x, _adaptive(adaptive_max_pool.__name__, x, output_size), return_indices)

    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        """The mean of each of `output_size` even windows."""
        x = _pooled_input(adaptive_avg_pool.__name__, input, rank)
        windows = _adaptive(adaptive_avg_pool.__name__, x, output_size)
        if set(windows.counts) == {1}:
            return input.mean(tuple(range(-rank, 0)), keepdim=True)
        return _averages(input, x, windows)

    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
    ) -> Tensor:
        """`sum(window ** norm_type) ** (1 / norm_type)` for each window."""
        op = lp_pool.__name__
        x = _pooled_input(op, input, rank)
        windows = _sliding(op, x, kernel_size, stride, 0, 1, ceil_mode)
        if norm_type == 0:
            raise ValueError(f"{op}: norm_type must not be zero")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            return sign * _maxima(input, sign * abs(x), windows, False)
        means = _averages(input, x**norm_type, windows)
        return (means.where(means != 0, 0) * math.prod(windows.kernel or ())) ** (1 / norm_type)

    def max_unpool(
        input: Tensor, indices: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, output_size: Any = None
    ) -> Tensor:
        """Zeros, with each pooled value back at the place that `indices` gives."""
        op = max_unpool.__name__
        x = _pooled_input(op, input, rank)
        if require_tensor(op, "indices", indices).shape != input.shape or indices.dtype is not int64:
            raise RuntimeError(f"{op}: indices must be int64 of shape {tuple(input.shape)}, not {indices._layout}")
        sizes = _unpooled_sizes(op, x.shape[2:], kernel_size, stride, padding, output_size)
        planes = input.new_zeros((*input.shape[:-rank], math.prod(sizes)))
        return planes.scatter_(-1, indices.flatten(-rank), input.flatten(-rank)).view(*input.shape[:-rank], *sizes)

    functions: Any = (max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool, lp_pool, max_unpool)
    return [on_tensor(named(function, f"{function.__name__}{rank}d")) for function in functions]


max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d, lp_pool1d, max_unpool1d = _pooling_functions(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d, lp_pool2d, max_unpool2d = _pooling_functions(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d, lp_pool3d, max_unpool3d = _pooling_functions(3)


def _fractional_starts(draws: Tensor, size: int, taps: int, count: int) -> Tensor:
    """Where each of `count` windows starts, for every draw in [0, 1). The last one ends with the input."""
    step, numbers = (size - taps) / max(count - 1, 1), arange(count, device=draws.device)
    starts = ((numbers + draws) * step).long() - (draws * step).long()
    return starts.where(numbers < count - 1, size - taps)


def _fractional_function(rank: int) -> Any:
    op = f"fractional_max_pool{rank}d"

    def function(
        input: Tensor,
        kernel_size: Any,
        output_size: Any = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """Max pooling with randomly uneven steps, down to `output_size` or by `output_ratio` (Graham, 2014)."""
        x, kernel = _pooled_input(op, input, rank), per_dimension(op, "kernel_size", kernel_size, rank, 1)
        planes, sizes = tuple(x.shape[:2]), x.shape[2:]
        if output_size is None:
            ratios = output_ratio if isinstance(output_ratio, (tuple, list)) else (output_ratio,) * rank
            if output_ratio is None or len(ratios) != rank:
                raise ValueError(f"{op}: give an output_size, or an output_ratio of one number or {rank}")
            output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios)]
        counts = per_dimension(op, "output_size", output_size, rank)
        if any(count + taps - 1 > size for count, taps, size in zip(counts, kernel, sizes)):
            raise RuntimeError(f"{op}: {counts} windows of {kernel} do not fit an input of {tuple(input.shape)}")
        draws = x.new_empty(*planes, rank).uniform_() if _random_samples is None else _random_samples.detach()
        if draws.ndim != 3 or len(draws) < planes[0] or draws.shape[1:] != (planes[1], rank):
            raise RuntimeError(f"{op}: _random_samples must have shape {(*planes, rank)}, not {tuple(draws.shape)}")
        draws = draws[: planes[0]].flip(2) if rank == 2 else draws[: planes[0]]  # in 2-d the width's comes first
        places: Any = 0  # (N, C, *counts, *kernel)
        for dim, (size, taps, count) in enumerate(zip(sizes, kernel, counts)):
            along = _fractional_starts(draws[..., dim, None], size, taps, count).unsqueeze(-1) + arange(
                taps, device=x.device
            )
            places = places * size + along.view(
                *planes, *(n for k in (count, taps) for n in with_item([1] * rank, dim, k))
            )
        windows = places.flatten(-rank)
        values, best = x.flatten(2).gather(2, windows.flatten(2)).view(windows.shape).max(-1)
        shape = (*input.shape[:-rank], *counts)
        return (
            (values.view(shape), windows.gather(-1, best[..., None]).view(shape))
            if return_indices
            else values.view(shape)
        )

    return on_tensor(named(function, op))


fractional_max_pool2d, fractional_max_pool3d = map(_fractional_function, (2, 3))


def _with_indices(pool: Any, flag_position: int) -> Any:
    def function(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        before, after = args[:flag_position], args[flag_position + 1 :]
        kwargs.pop("return_indices", None)
        return pool(*before, True, *after, **kwargs) if after else pool(*before, **kwargs, return_indices=True)

    return named(function, f"{pool.__name__}_with_indices", f"`{pool.__name__}`, and where each maximum lies.")


max_pool1d_with_indices = _with_indices(max_pool1d, 6)
max_pool2d_with_indices = _with_indices(max_pool2d, 6)
max_pool3d_with_indices = _with_indices(max_pool3d, 6)
adaptive_max_pool1d_with_indices = _with_indices(adaptive_max_pool1d, 2)
adaptive_max_pool2d_with_indices = _with_indices(adaptive_max_pool2d, 2)
adaptive_max_pool3d_with_indices = _with_indices(adaptive_max_pool3d, 2)
fractional_max_pool2d_with_indices = _with_indices(fractional_max_pool2d, 4)
fractional_max_pool3d_with_indices = _with_indices(fractional_max_pool3d, 4)
