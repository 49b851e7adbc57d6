"""Losses that want one score to lead another by a margin."""

from __future__ import annotations

from collections.abc import Callable

from .._base.dtypes import int64
from .._core.tensor import Tensor
from .activations import logsigmoid
from .checks import ensure
from .comparison import where
from .creation import arange
from .expose import on_tensor, require_float, require_tensor
from .losses import chosen_reduction, reduced
from .similarities import pairwise_distance


def _require_one_rank(op: str, **tensors: Tensor) -> None:
    if len({require_tensor(op, name, tensor).ndim for name, tensor in tensors.items()}) > 1:
        shapes = ", ".join(f"{name} is {tuple(tensor.shape)}" for name, tensor in tensors.items())
        raise RuntimeError(f"{op}: the tensors must have the same number of dimensions, but {shapes}")


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, for targets of 1 and -1."""
    op = "margin_ranking_loss"
    _require_one_rank(op, input1=input1, input2=input2, target=target)
    losses = (float(margin) - target * (input1 - input2)).clamp(min=0)
    return reduced(losses, chosen_reduction(op, reduction, size_average, reduce))


@on_tensor
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` where `target` is 1, and `max(0, margin - input)` where it is -1."""
    losses = where(target != -1, input, 0) + where(target != 1, (margin - input).clamp(min=0), 0)
    return reduced(losses, chosen_reduction("hinge_embedding_loss", reduction, size_average, reduce))


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`1 - cosine` of each pair of rows where `target` is 1, and `max(0, cosine - margin)` where it is -1."""
    op = "cosine_embedding_loss"
    _require_one_rank(op, input1=input1, input2=input2)
    if require_tensor(op, "target", target).ndim > 1 or input1.ndim != target.ndim + 1:
        raise RuntimeError(f"{op}: inputs of {tuple(input1.shape)} do not go with a target of {tuple(target.shape)}")
    first, second = ((x * x).sum(-1) + 1e-12 for x in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    losses = where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp(min=0), 0))
    return reduced(losses, chosen_reduction(op, reduction, size_average, reduce))


@on_tensor
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    losses = -logsigmoid(input * require_tensor("soft_margin_loss", "target", target).expand_as(input))
    return reduced(losses, chosen_reduction("soft_margin_loss", reduction, size_average, reduce))


@on_tensor
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of the logits `input`, averaged over the classes in their last dimension."""
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    losses = (losses if weight is None else losses * weight).mean(-1)
    return reduced(losses, chosen_reduction("multilabel_soft_margin_loss", reduction, size_average, reduce))


def _rows(op: str, input: Tensor, target: Tensor) -> Tensor:
    """The scores as (N, C)."""
    require_float(op, input.dtype)
    if input.ndim > 2 or 0 in input.shape[-1:]:
        raise RuntimeError(f"{op}: expected scores of (N, C) or (C,), not shape {tuple(input.shape)}")
    if require_tensor(op, "target", target).dtype is not int64:
        raise RuntimeError(f"{op}: class indices must be int64, not {target.dtype}; convert with .long()")
    return input if input.ndim == 2 else input.reshape(1, -1)


@on_tensor
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - x[target] + x[i]) ** p`, summed over the other classes `i` and divided by C."""
    op = "multi_margin_loss"
    if p not in (1, 2):
        raise ValueError(f"{op}: p must be 1 or 2, not {p}")
    x = _rows(op, input, target)
    if target.ndim > 1 or target.numel() != len(x):
        raise RuntimeError(f"{op}: input {tuple(input.shape)} needs {len(x)} targets, not {tuple(target.shape)}")
    if weight is not None and (weight.ndim > 1 or weight.numel() != x.shape[1]):
        raise RuntimeError(f"{op}: the weight must have shape ({x.shape[1]},), not {tuple(weight.shape)}")
    chosen = target.reshape(len(x), 1)
    shortfalls = where(arange(x.shape[1], device=x.device) == chosen, 0, (margin - x.gather(1, chosen) + x).relu())
    losses = (shortfalls**p).mean(1)
    losses = losses if weight is None else losses * weight.flatten()[chosen.flatten()]
    return reduced(losses.view(target.shape), chosen_reduction(op, reduction, size_average, reduce))


@on_tensor
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """`max(0, 1 - x[j] + x[i])` over each listed class `j` and unlisted `i`, divided by C. A list ends at a -1."""
    op = "multilabel_margin_loss"
    x = _rows(op, input, target)
    if target.numel() != x.numel() or (input.ndim == 2 and target.shape != input.shape):
        raise RuntimeError(f"{op}: target {tuple(target.shape)} must have the input's shape {tuple(input.shape)}")
    labels, classes = target.reshape(x.shape), x.shape[1]
    ensure((labels >= -1) & (labels < classes), f"{op}: a target is out of range for {classes} classes")
    listed = (labels < 0).cumsum(1) == 0
    longest = int(listed.any(0).sum())
    listed, labels = listed[:, :longest], labels[:, :longest].clamp(min=0)
    unlisted = labels.new_zeros(x.shape).scatter_add_(1, labels, listed.long()) == 0
    shortfalls = (1 - x.gather(1, labels).unsqueeze(2) + x.unsqueeze(1)).relu()
    losses = where(listed.unsqueeze(2) & unlisted.unsqueeze(1), shortfalls, 0).sum((1, 2)) / classes
    return reduced(losses.view(input.shape[:-1]), chosen_reduction(op, reduction, size_average, reduce))


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`.

    With `swap`, the negative's distance is from whichever of the other two is nearer.
    """
    op = "triplet_margin_loss"
    if not margin > 0:
        raise ValueError(f"{op}: margin must be greater than 0, not {margin}")
    _require_one_rank(op, anchor=anchor, positive=positive, negative=negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return reduced((margin + near - far).clamp(min=0), chosen_reduction(op, reduction))


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with the distance in the `p`-norm."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda x, y: pairwise_distance(x, y, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction("triplet_margin_loss", reduction, size_average, reduce),
    )
