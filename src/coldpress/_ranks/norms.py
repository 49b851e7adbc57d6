"""Batch norm over the batches of all ranks, and a mean over them. The batches may differ in size, or be empty."""

from __future__ import annotations

from typing import Any

from .._base.dtypes import arithmetic_type, float64
from .._core.dispatch import apply, call
from .._core.function import Function, once_differentiable
from .._core.state import no_grad
from .._core.tensor import Tensor
from .._ops.comparison import where
from .._ops.expose import require_tensor
from .._ops.joining import cat
from .._ops.moments import moments
from .._ops.normalization import _checked, _norm_input_gradient, _standardize, _viewed
from .._ops.reductions import kept_shape
from .collectives import all_reduce
from .groups import ProcessGroup, own_group


def _totals(group: ProcessGroup, *parts: Tensor) -> list[Tensor]:
    joined = cat([part.reshape(-1) for part in parts])
    all_reduce(joined, group=group)
    return [total.view(part.shape) for total, part in zip(joined.split([x.numel() for x in parts]), parts)]


def _statistics(group: ProcessGroup, x: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the biased variance and the count, in float64."""
    own_count = x.new_full((), x.numel() // max(x.shape[1], 1), dtype=float64)
    first, second, count = _totals(group, *call(moments, x, None, None, dims=dims), own_count)
    divisor = count.clamp(min=1)
    mean = first / divisor
    if x.dtype is float64:  # subtracting the mean's square from the mean square would lose a small spread
        return mean, _totals(group, (x - mean).square().sum(dims, True))[0] / divisor, count
    return mean, (second / divisor - mean * mean).clamp(min=0), count


class _Normalize(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Any, mean: Tensor, scale: Tensor, *more: Any) -> Tensor:
        ctx.group, ctx.dims, ctx.count = more
        ctx.save_for_backward(x, weight, mean, scale)
        return apply(_standardize, (x, mean, scale, weight, bias))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        x, weight, mean, scale = ctx.saved_tensors
        to_bias, second = call(moments, grad, x, mean, dims=ctx.dims)
        to_weight, to_input = second * scale, None
        if ctx.needs_input_grad[0]:
            share = 1 / ctx.count if weight is None else weight / ctx.count
            along, level = ((total * share).to(mean.dtype) for total in _totals(ctx.group, to_weight, to_bias))
            to_input = apply(_norm_input_gradient, (grad, x, mean, scale, weight, along, level))
        wanted = zip((to_input, to_weight, to_bias), ctx.needs_input_grad)
        return *(found if needed else None for found, needed in wanted), *[None] * 5


def batch_norm(group: ProcessGroup, x: Tensor, tensors: list[Any], momentum: Any, eps: float) -> Tensor:
    """In training. `tensors` are the running mean and variance, the weight and the bias."""
    dims, names = (0, *range(2, x.ndim)), ("running_mean", "running_var", "weight", "bias")
    given = _checked("SyncBatchNorm", x, (x.shape[1],), **dict(zip(names, tensors)))
    running_mean, running_variance, weight, bias = _viewed(given, kept_shape(x.shape, dims))
    with no_grad():
        mean, variance, count = _statistics(group, x, dims)
        if running_mean is not None:
            unbiased = variance * count / (count - 1).clamp(min=1)
            for running, measured in ((running_mean, mean), (running_variance, unbiased)):
                running.lerp_(where(count > 0, measured.to(running.dtype), running), momentum)
        mean, scale = mean.to(arithmetic_type(x.dtype)), (variance + eps).rsqrt().to(arithmetic_type(x.dtype))
    return _Normalize.apply(x, weight, bias, mean, scale, group, dims, count)


class _GlobalMean(Function):
    @staticmethod
    def forward(ctx: Any, mean: Tensor, count: Tensor, group: ProcessGroup) -> Tensor:
        total, everyones = _totals(group, where(count > 0, mean.double() * count, 0.0), count)
        ctx.share = (count * group.size() / everyones).to(mean.dtype)
        return (total / everyones).to(mean.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        return grad * ctx.share, None, None


def global_mean(mean: Tensor, count: int | Tensor, group: Any = None) -> Tensor:
    """The mean over all ranks' examples, from this rank's `mean` of `count` examples.

    Use it on the loss when batches differ in size. Its gradient is weighted so that the ranks' average, which
    `DistributedDataParallel` and `fully_shard` take, is the gradient of the combined batch.
    """
    found = own_group("global_mean", group)
    if not require_tensor("global_mean", "mean", mean).is_floating_point():
        raise TypeError(f"global_mean: mean must be floating point, not {mean.dtype}")
    if not isinstance(count, Tensor):
        if not count >= 0:
            raise ValueError(f"global_mean: count must not be negative, but it is {count}")
        count = mean.new_full((), count, dtype=float64)
    return _GlobalMean.apply(mean, count.detach().reshape(()).to(mean.device, float64), found)
