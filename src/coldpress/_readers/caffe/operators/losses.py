"""Losses and accuracy. Labels are floats, as all of Caffe's blobs are."""

from __future__ import annotations

from typing import Any

from ...._core.tensor import Tensor
from ...._ops.creation import arange
from ....nn import functional as F
from ...table import only
from .layers import add

_RULES = only(normalization=["VALID", "FULL", "BATCH_SIZE", "NONE"])


def _by_class(x: Tensor, labels: Tensor, axis: int, ignored: int | None) -> tuple[Tensor, Tensor, Tensor]:
    """Scores as (outer, classes, inner), their labels as (outer, 1, inner), and which of those count."""
    scores = x.reshape(x.shape[:axis].numel(), x.shape[axis], -1)
    if labels.numel() != scores.shape[0] * scores.shape[2]:
        raise ValueError(f"labels of shape {tuple(labels.shape)} do not go with scores of shape {tuple(x.shape)}")
    labels = labels.reshape(scores.shape[0], 1, -1).long()
    counted = labels == labels if ignored is None else labels != ignored
    return scores, labels.where(counted, 0), counted


def _normalized(losses: Tensor, counted: Tensor, rule: str | None, normalize: bool | None, default: str) -> Tensor:
    rule = rule or (default if normalize is None else "VALID" if normalize else "BATCH_SIZE")
    divisors: dict[str, Any] = {"FULL": counted.numel(), "BATCH_SIZE": counted.shape[0], "NONE": 1}
    return losses.where(counted, 0.0).sum() / (counted.sum().clamp(min=1) if rule == "VALID" else divisors[rule])


@add("SoftmaxWithLoss", check=_RULES)
def _softmax_loss(
    x: Tensor, labels: Tensor, *, axis: int = 1, ignore_label: int | None = None, normalization: str | None = None,
    normalize: bool | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    scores, labels, counted = _by_class(x, labels, axis, ignore_label)
    logarithms = scores.log_softmax(1)
    loss = _normalized(-logarithms.gather(1, labels), counted, normalization, normalize, "VALID")
    return loss, logarithms.exp().reshape(x.shape)


@add("InfogainLoss", check=_RULES)
def _infogain_loss(
    x: Tensor, labels: Tensor, gains: Tensor, *, axis: int = 1, ignore_label: int | None = None,
    normalization: str | None = None, normalize: bool | None = None,
) -> Tensor:  # fmt: skip
    scores, labels, counted = _by_class(x, labels, axis, ignore_label)
    weights = gains.reshape(scores.shape[1], -1)[labels[:, 0]].transpose(1, 2)
    losses = -(weights * scores.log_softmax(1)).sum(1, keepdim=True)
    return _normalized(losses, counted, normalization, normalize, "VALID")


@add("SigmoidCrossEntropyLoss", check=_RULES)
def _sigmoid_loss(
    x: Tensor, targets: Tensor, *, ignore_label: int | None = None, normalization: str | None = None,
    normalize: bool | None = None,
) -> Tensor:  # fmt: skip
    targets = targets.reshape(x.shape)
    counted = targets == targets if ignore_label is None else targets.long() != ignore_label
    losses = F.binary_cross_entropy_with_logits(x, targets, reduction="none")
    return _normalized(losses, counted, normalization, normalize, "BATCH_SIZE")


@add("MultinomialLogisticLoss")
def _logistic_loss(x: Tensor, labels: Tensor) -> Tensor:
    return -x.flatten(1).gather(1, labels.reshape(-1, 1).long()).clamp(min=1e-20).log().mean()


@add("EuclideanLoss")
def _euclidean_loss(x: Tensor, y: Tensor) -> Tensor:
    return (x - y.reshape(x.shape)).square().sum() / (2 * x.shape[0])


@add("SmoothL1Loss")
def _smooth_loss(x: Tensor, y: Tensor, inside: Any = 1.0, outside: Any = 1.0, *, sigma: float = 1) -> Tensor:
    errors = (x - y) * inside
    losses = F.smooth_l1_loss(errors, errors.detach() * 0, reduction="none", beta=sigma**-2)
    return (losses * outside).sum() / x.shape[0]


@add("HingeLoss", check=only(norm=["L1", "L2"]))
def _hinge_loss(x: Tensor, labels: Tensor, *, norm: str = "L1") -> Tensor:
    scores = x.flatten(1)
    shortfalls = (1 + scores.where(arange(scores.shape[1]) != labels.reshape(-1, 1), -scores)).relu()
    return (shortfalls if norm == "L1" else shortfalls.square()).sum() / x.shape[0]


@add("ContrastiveLoss")
def _contrastive_loss(
    x: Tensor, y: Tensor, alike: Tensor, *, margin: float = 1, legacy_version: bool = False
) -> Tensor:
    squares = (x - y).flatten(1).square().sum(1)
    apart = (margin - squares).relu() if legacy_version else (margin - (squares + 1e-12).sqrt()).relu().square()
    return squares.where(alike.flatten() != 0, apart).mean() / 2


@add("Accuracy")
def _accuracy(
    x: Tensor, labels: Tensor, *, top_k: int = 1, axis: int = 1, ignore_label: int | None = None
) -> tuple[Tensor, Tensor]:
    """Of all, and of each class. A class that ties with the right one counts against it."""
    scores, labels, counted = _by_class(x.detach(), labels, axis, ignore_label)
    right = ((scores >= scores.gather(1, labels)).sum(1, keepdim=True) <= top_k) & counted
    members = (labels == arange(scores.shape[1])[:, None]) & counted
    each = (members & right).sum((0, 2)) / members.sum((0, 2)).clamp(min=1)
    return right.sum() / counted.sum().clamp(min=1), each
