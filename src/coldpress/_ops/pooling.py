"""Max and average pooling, sliding or adaptive, in one to three dimensions."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .._base.dtypes import int32
from .._base.layout import Layout
from .._base.sizes import Shape, integer, per_dimension
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .convolution import batched, image_layout
from .expose import named, on_tensor, require_float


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
    results = [out if x is input else out.squeeze(0) for out in call(max_pool, x, windows=windows)]
    return (results[0], results[1].long()) if return_indices else results[0]


def _averages(input: Tensor, x: Tensor, windows: Windows) -> Tensor:
    result = call(average_pool, x, windows=windows)
    return result if x is input else result.squeeze(0)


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

    functions: Any = (max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool)
    return [on_tensor(named(function, f"{function.__name__}{rank}d")) for function in functions]


max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d = _pooling_functions(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d = _pooling_functions(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d = _pooling_functions(3)
