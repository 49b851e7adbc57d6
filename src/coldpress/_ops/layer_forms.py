"""The top-level forms of `nn.functional`'s ops, several of which take their arguments in another order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.sizes import dimension
from .._core.tensor import Tensor
from . import convolution as convolutions
from . import dropout as dropouts
from . import embeddings, grids, normalization, padding, pooling, sampling
from .expose import named, on_tensor
from .normalization import group_norm, layer_norm, rms_norm
from .pooling import adaptive_avg_pool1d, avg_pool1d, max_pool1d, max_pool2d, max_pool3d

__all__ = [
    "adaptive_avg_pool1d", "adaptive_max_pool1d", "affine_grid_generator", "alpha_dropout", "alpha_dropout_",
    "avg_pool1d", "batch_norm", "constant_pad_nd", "conv_tbc", "convolution", "dropout", "dropout_", "embedding",
    "feature_alpha_dropout", "feature_alpha_dropout_", "feature_dropout", "feature_dropout_", "grid_sampler",
    "grid_sampler_2d", "grid_sampler_3d", "group_norm", "instance_norm", "layer_norm", "max_pool1d",
    "max_pool1d_with_indices", "max_pool2d", "max_pool3d", "native_batch_norm", "native_dropout", "native_group_norm",
    "native_layer_norm", "norm_except_dim", "rms_norm",
]  # fmt: skip


@on_tensor
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> Tensor:
    """`nn.functional.batch_norm`, with the weight and bias first."""
    return native_batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps)[0]


@on_tensor
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> Tensor:
    """`nn.functional.instance_norm`, with the weight and bias first."""
    return normalization.instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


@on_tensor
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    """`batch_norm`; and while training, the batch's mean and one over its standard deviation."""
    running = (running_mean, running_var)
    out, *statistics = normalization.by_channel("batch_norm", input, running, (weight, bias), training, momentum, eps)
    return out, *(item.flatten().to(input.dtype) if training else input.new_empty(0) for item in statistics)


@on_tensor
def native_layer_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    """`layer_norm`, the mean, and one over the standard deviation."""
    out, mean, _, scale = normalization.by_layer(input, normalized_shape, weight, bias, eps)
    return out, (mean if input.numel() else mean.new_zeros(mean.shape)).to(input.dtype), scale.to(input.dtype)


@on_tensor
def native_group_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, N: int, C: int, HxW: int, group: int, eps: float
) -> tuple[Tensor, ...]:
    """`group_norm` of the input as (N, C, HxW), the means, and one over the standard deviations."""
    out = group_norm(input.reshape(N, C, HxW), group, weight, bias, eps)
    groups = input.reshape(N, group, C // group * HxW)  # measured again, since here the statistics have gradients
    return out.view(input.shape), groups.mean(2), (groups.var(2, correction=0) + eps).rsqrt()


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast against `v`. With `dim` -1, the norm of everything."""
    if dim == -1:
        return v.norm(pow)
    others = [other for other in range(v.ndim) if other != dimension("norm_except_dim", dim, v.ndim)]
    return v.norm(pow, others, True) if others else abs(v)


def _dropout_forms(name: str, drop: Any) -> tuple[Any, Any]:
    def form(inplace: bool) -> Any:
        def function(input: Tensor, p: float, train: bool) -> Tensor:
            return drop(input, p, train, inplace)

        return on_tensor(named(function, name + "_" * inplace, drop.__doc__))

    return form(False), form(True)


def _drop_channels(input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    """Like `dropout`, but whole channels of (N, C, *) go together."""
    return dropouts.drop_channels("feature_dropout", input, p, training, inplace)


dropout, dropout_ = _dropout_forms("dropout", sampling.dropout)
feature_dropout, feature_dropout_ = _dropout_forms("feature_dropout", _drop_channels)
alpha_dropout, alpha_dropout_ = _dropout_forms("alpha_dropout", dropouts.alpha_dropout)
feature_alpha_dropout, feature_alpha_dropout_ = _dropout_forms("feature_alpha_dropout", dropouts.feature_alpha_dropout)


@on_tensor
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """`dropout`, and which elements were kept."""
    factors = sampling.dropout(input.new_ones(input.shape), p, train is not False)
    return input * factors, factors != 0


def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    """`nn.functional.embedding`, with the table first, and -1 for no `padding_idx`."""
    padding = None if padding_idx < 0 else padding_idx
    return embeddings.embedding(indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse)


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """`nn.functional.pad` with a constant."""
    return padding.pad(input, pad, "constant", value)


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`nn.functional.grid_sample`, with its modes given by number."""
    if interpolation_mode not in range(3) or padding_mode not in range(3):
        raise RuntimeError(f"grid_sampler: the modes must be 0, 1 or 2, not {interpolation_mode} and {padding_mode}")
    return grids.grid_sample(
        input, grid, grids.MODES[interpolation_mode], grids.PADDING_MODES[padding_mode], align_corners
    )


grid_sampler_2d = grid_sampler_3d = grid_sampler
affine_grid_generator = grids.affine_grid
max_pool1d_with_indices = pooling.max_pool1d_with_indices
adaptive_max_pool1d = pooling.adaptive_max_pool1d_with_indices


@on_tensor
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Tensor:
    """A convolution or its transpose, in as many dimensions as the input has."""
    if input.ndim not in (3, 4, 5):
        raise RuntimeError(f"convolution: expected 3 to 5 dimensions, not an input of {tuple(input.shape)}")
    function = getattr(convolutions, f"conv{'_transpose' * bool(transposed)}{input.ndim - 2}d")
    extra = {"output_padding": output_padding} if transposed else {}
    return function(input, weight, bias, stride, padding, dilation=dilation, groups=groups, **extra)


@on_tensor
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of (time, batch, channels), with a weight of (taps, in_channels, out_channels)."""
    result = convolutions.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad)
    return result.permute(2, 0, 1).contiguous()
