"""The operators of layers. Those that depend on training follow the module's mode, not the one they were saved in.

A name that begins with "first." is for when only the first result is used, which is cheaper and can be exported.
"""

from __future__ import annotations

import functools
from typing import Any

import coldpress as cp

from ...._core.tensor import Tensor
from ...._ops.joining import cat, stack
from ...._ops.recurrence import Weights, advance
from ....nn import functional as F
from ... import layers, regions
from .table import add

_REDUCTIONS = ("none", "mean", "sum")

add("_adaptive_avg_pool2d")(lambda x, size: F.adaptive_avg_pool2d(x, size))
add("_adaptive_avg_pool3d")(lambda x, size: F.adaptive_avg_pool3d(x, size))
add("log_sigmoid", "log_sigmoid_forward")(lambda x: F.logsigmoid(x))
add("_prelu_kernel")(lambda x, slopes: x.where(x > 0, x * slopes))
add("im2col")(lambda x, kernel, dilation, padding, stride: F.unfold(x, kernel, dilation, padding, stride))
add("col2im")(lambda x, size, kernel, dilation, padding, stride: F.fold(x, size, kernel, dilation, padding, stride))
add("_convolution")(lambda *arguments: cp.convolution(*arguments[:9]))
add("_weight_norm")(lambda v, g, dim=0: v * (g / cp.norm_except_dim(v, 2, dim)))
add("max_unpool2d")(
    lambda x, places, size: (
        x.new_zeros(*x.shape[:-2], size[0] * size[1]).scatter(-1, places.flatten(-2), x.flatten(-2)).unflatten(-1, size)
    )
)
for _name in ("silu", "hardswish", "hardsigmoid", "mish", "relu6"):
    add(f"{_name}_")(functools.partial(getattr(F, _name), inplace=True))
add("gelu_")(lambda x, approximate="none": x.copy_(F.gelu(x.clone(), approximate)))


@add("elu")
def _elu(x: Tensor, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Tensor:
    if scale == input_scale == 1:
        return F.elu(x, alpha)
    return x.where(x > 0, (x.clamp(max=0) * input_scale).expm1() * alpha) * scale


add("elu_")(lambda x, *settings, **named: x.copy_(_elu(x.clone(), *settings, **named)))


@add("embedding")
def _embedding(
    weight: Tensor, ids: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    return F.embedding(ids, weight, None if padding_idx < 0 else padding_idx, scale_grad_by_freq=scale_grad_by_freq)


@add("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    settings: dict[str, Any] = {"per_sample_weights": per_sample_weights, "include_last_offset": include_last_offset}
    padding = None if padding_idx == -1 else padding_idx
    return F.embedding_bag(
        ids, weight, offsets, None, 2, scale_grad_by_freq, ("sum", "mean", "max")[mode], padding_idx=padding, **settings
    )


def _resizer(mode: str, antialias: bool = False) -> Any:
    def resize(x: Tensor, size: Any, *others: Any) -> Tensor:
        """The factors come as one list or one by one."""
        corners, *factors = others if "nearest" not in mode else (None, *others)
        factors = factors[0] if factors and isinstance(factors[0], list) else factors
        return F.interpolate(x, size, None if size else factors, mode, corners, antialias=antialias)

    return resize


for _rank, _blend in enumerate(("linear", "bilinear", "trilinear"), 1):
    add(f"upsample_nearest{_rank}d")(_resizer("nearest"))
    add(f"_upsample_nearest_exact{_rank}d")(_resizer("nearest-exact"))
    add(f"upsample_{_blend}{_rank}d")(_resizer(_blend))
    add(f"reflection_pad{_rank}d")(functools.partial(F.pad, mode="reflect"))
    add(f"replication_pad{_rank}d")(functools.partial(F.pad, mode="replicate"))
add("upsample_bicubic2d")(_resizer("bicubic"))
add("_upsample_bilinear2d_aa")(_resizer("bilinear", True))
add("_upsample_bicubic2d_aa")(_resizer("bicubic", True))


def _pools(rank: int) -> None:
    adaptive, fixed = getattr(F, f"adaptive_max_pool{rank}d"), getattr(F, f"max_pool{rank}d")
    add(f"adaptive_max_pool{rank}d")(lambda x, size: adaptive(x, size, True))
    add(f"first.aten.adaptive_max_pool{rank}d")(adaptive)
    add(f"first.aten.max_pool{rank}d_with_indices")(fixed)

    @add(f"max_pool{rank}d_with_indices")
    def _(
        x: Tensor, kernel: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
    ) -> Any:
        return fixed(x, kernel, stride or None, padding, dilation, ceil_mode=ceil_mode, return_indices=True)


for _rank in (1, 2, 3):
    _pools(_rank)


@add("batch_norm", "native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_functional")
def _batch_norm(x: Tensor, weight: Any, bias: Any, *others: Any, in_training: bool) -> tuple[Any, ...]:
    mean, variance, _, momentum, eps = (None, None, *others) if len(others) == 3 else others[:5]
    return (
        F.batch_norm(x, mean, variance, weight, bias, in_training or mean is None, momentum, eps),
        None,
        None,
        mean,
        variance,
    )


@add("_native_batch_norm_legit_no_training", "_batch_norm_no_update", "_batch_norm_with_update")
def _saved_batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float, *, in_training: bool
) -> Tensor:
    return F.batch_norm(x, mean, variance, weight, bias, in_training, momentum, eps)


@add("instance_norm")
def _instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *others: Any, in_training: bool
) -> Tensor:
    return F.instance_norm(x, mean, variance, weight, bias, in_training or mean is None, *others[1:3])


@add("layer_norm", "first.aten.native_layer_norm")
def _layer_norm(
    x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, cudnn_enable: bool = True
) -> Tensor:
    return F.layer_norm(x, shape, weight, bias, eps)


@add("group_norm")
def _group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, cudnn_enabled: bool = True
) -> Tensor:
    return F.group_norm(x, groups, weight, bias, eps)


@add("first.aten.native_group_norm")
def _native_group_norm(x: Tensor, weight: Any, bias: Any, *sizes_and_settings: Any) -> Tensor:
    return F.group_norm(x, sizes_and_settings[3], weight, bias, sizes_and_settings[4])


def _dropout(name: str) -> None:
    add(name, f"{name}_")(lambda x, p, train, *, in_training: getattr(cp, name)(x, p, True) if in_training else x)


for _name in ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"):
    _dropout(_name)
add("native_dropout")(lambda x, p, train, *, in_training: F.dropout(x, p, in_training))


@add("scaled_dot_product_attention")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    in_training: bool,
    **settings: Any,
) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p * in_training, is_causal, **settings)


@add("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    query: Tensor, key: Tensor, value: Tensor, *others: Any, attn_mask: Any = None, in_training: bool, **settings: Any
) -> Tensor:
    return _attention(query, key, value, attn_mask, *others, in_training=in_training, **settings)


def _recurrences(name: str, mode: str) -> None:
    def has_other_form(node: Any) -> str | None:
        arguments = node.attributes["call"].arguments
        if not isinstance(arguments[3], bool):
            return "packed sequences"
        return (
            "projections" if len(arguments[2]) != (2 + 2 * arguments[3]) * arguments[4] * (1 + arguments[7]) else None
        )

    @add(name, check=has_other_form)
    def _(
        x: Tensor,
        first: Any,
        weights: list[Tensor],
        biased: bool,
        depth: int,
        dropout: float,
        train: bool,
        both_ways: bool,
        batch_first: bool,
        *,
        in_training: bool,
    ) -> tuple[Tensor, ...]:
        x, count = x.transpose(0, 1) if batch_first else x, 2 + 2 * biased
        ends: list[list[Tensor]] = []
        for level in range(depth):
            x, outputs = F.dropout(x, dropout, in_training) if level else x, []
            for reverse in range(1 + both_ways):
                own = [*weights[len(ends) * count :][:count], None, None][:4]
                states = [part[len(ends)] for part in (first if mode == "LSTM" else [first])]
                output, *last = layers.recurrent(mode, x, *own, *states, reverse=bool(reverse))  # type: ignore[arg-type,misc]
                outputs.append(output)
                ends.append(last)
            x = cat(outputs, 2)
        return x.transpose(0, 1) if batch_first else x, *map(stack, zip(*ends))

    @add(f"{name}_cell")
    def _(x: Tensor, state: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> tuple[Tensor, ...]:
        return advance(
            mode, F.linear(x, w_ih, b_ih), tuple(state) if mode == "LSTM" else (state,), Weights(w_ih, w_hh, b_ih, b_hh)
        )


for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    _recurrences(_name, _name.upper())


@add("cross_entropy_loss")
def _cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    return F.cross_entropy(
        x, target, weight, ignore_index=ignore_index, reduction=_REDUCTIONS[reduction], label_smoothing=label_smoothing
    )


@add("nll_loss", "nll_loss_nd")
def _nll(x: Tensor, target: Tensor, weight: Any = None, reduction: int = 1, ignore_index: int = -100) -> Tensor:
    return F.nll_loss(x, target, weight, ignore_index=ignore_index, reduction=_REDUCTIONS[reduction])


add("mse_loss")(lambda x, y, reduction=1: F.mse_loss(x, y, reduction=_REDUCTIONS[reduction]))
add("l1_loss")(lambda x, y, reduction=1: F.l1_loss(x, y, reduction=_REDUCTIONS[reduction]))


@add("torchvision.roi_align")
def _align(x: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int, aligned: bool) -> Tensor:
    return regions.aligned_means(x, rois[:, 0].long(), rois[:, 1:], (height, width), scale, samples, aligned)


@add("torchvision.nms")
def _suppress(boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    return layers.non_max_suppression(boxes[None], scores[None, None], (1 << 31) - 1, overlap)[:, 2]
