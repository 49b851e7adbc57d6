"""Losses that compare each element of the input with one of the target."""

from __future__ import annotations

import math
import warnings

from .._core.dispatch import apply
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.language import Value
from .activations import logsigmoid
from .checks import ensure
from .comparison import where
from .elementwise import elementwise, only_float
from .expose import on_tensor, require_same_dtype, require_tensor
from .losses import chosen_reduction, reduced


def _difference(op: str, input: Tensor, target: Tensor) -> Tensor:
    if input.shape != require_tensor(op, "target", target).shape:
        warnings.warn(
            f"{op}: target {tuple(target.shape)} and input {tuple(input.shape)} differ in shape, "
            "and broadcasting them is seldom what is meant",
            stacklevel=4,
        )
    return input - target


def _require_shape(op: str, name: str, tensor: Tensor, input: Tensor) -> Tensor:
    if require_tensor(op, name, tensor).shape != input.shape:
        raise ValueError(f"{op}: {name} {tuple(tensor.shape)} must have the input's shape {tuple(input.shape)}")
    return tensor


def _weighted_average(op: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduced(losses, reduction)
    losses = losses * _require_shape(op, "weight", weight, losses)
    return losses.sum() / weight.sum() if reduction == "mean" else reduced(losses, reduction)


@on_tensor
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`(input - target) ** 2`."""
    reduction = chosen_reduction("mse_loss", reduction, size_average, reduce)
    gap = _difference("mse_loss", input, target)
    if gap.is_complex():
        raise NotImplementedError("mse_loss is not supported for complex tensors")
    return _weighted_average("mse_loss", gap**2, weight, reduction)


@on_tensor
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`|input - target|`."""
    reduction = chosen_reduction("l1_loss", reduction, size_average, reduce)
    return _weighted_average("l1_loss", abs(_difference("l1_loss", input, target)), weight, reduction)


@elementwise(only_float)
def _huber(gap: Value, delta: Value) -> Value:
    return kl.where(abs(gap) < delta, 0.5 * gap * gap, delta * (abs(gap) - 0.5 * delta))


_huber.gradients(gap=lambda grad, gap, delta: grad * gap.clamp(-delta, delta))


@on_tensor
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared difference up to `delta`, and growing linearly from there."""
    op = "huber_loss"
    if not delta > 0:
        raise RuntimeError(f"{op}: delta must be positive, not {delta}")
    losses = apply(_huber, (_difference(op, input, target), float(delta)))
    losses = losses if weight is None else losses * _require_shape(op, "weight", weight, input)
    return reduced(losses, chosen_reduction(op, reduction))


@on_tensor
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` with a delta of `beta`, divided by `beta`. With `beta` 0 it is `l1_loss`."""
    op = "smooth_l1_loss"
    if not beta >= 0:
        raise RuntimeError(f"{op}: beta must not be negative, but is {beta}")
    gap = _difference(op, input, target)
    losses = apply(_huber, (gap, float(beta))) / beta if beta else abs(gap)
    return reduced(losses, chosen_reduction(op, reduction, size_average, reduce))


@elementwise(
    only_float,
    complaint=lambda *_: RuntimeError(
        "binary_cross_entropy: all elements of input and target should be between 0 and 1"
    ),
)
def _binary_cross_entropy(x: Value, target: Value) -> Value:
    kl.check((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1))
    return (target - 1) * kl.maximum(kl.log1p(-x), -100) - target * kl.maximum(kl.log(x), -100)


_binary_cross_entropy.gradients(
    x=lambda grad, x, target: grad * (x - target) / (x * (1 - x)).clamp(min=1e-12),
    target=lambda grad, x: grad * ((-x).log1p() - x.log()),
)


@on_tensor
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of the probabilities `input` against `target`, with logarithms kept above -100."""
    op = "binary_cross_entropy"
    require_same_dtype(op, input=input, target=_require_shape(op, "target", target, input))
    losses = apply(_binary_cross_entropy, (input, target))
    losses = losses if weight is None else (losses * weight.expand_as(input)).to(input.dtype)
    return reduced(losses, chosen_reduction(op, reduction, size_average, reduce))


@on_tensor
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The cross-entropy of `sigmoid(input)` against the probabilities `target`."""
    op = "binary_cross_entropy_with_logits"
    _require_shape(op, "target", target, input)
    logs = logsigmoid(input)
    losses = (1 - target) * input - (logs if pos_weight is None else logs * ((pos_weight - 1) * target + 1))
    losses = losses if weight is None else losses * weight
    if losses.shape != input.shape:
        raise RuntimeError(f"{op}: the weights must broadcast to {tuple(input.shape)}, not to {tuple(losses.shape)}")
    return reduced(losses, chosen_reduction(op, reduction, size_average, reduce))


@on_tensor
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, for log-probabilities `input`. "batchmean" gives the divergence itself."""
    require_tensor("kl_div", "target", target)
    losses = target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    if reduction == "batchmean" and size_average is None and reduce is None:
        return losses.sum() / (len(input) if input.ndim else 1)
    return reduced(losses, chosen_reduction("kl_div", reduction, size_average, reduce))


@on_tensor
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-likelihood of counts `target`. `full` adds Stirling's approximation of `log(target!)`."""
    require_tensor("poisson_nll_loss", "target", target)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        losses = losses + where(target <= 1, 0, target * target.log() - target + 0.5 * (2 * math.pi * target).log())
    return reduced(losses, chosen_reduction("poisson_nll_loss", reduction, size_average, reduce))


@on_tensor
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Minus the log-likelihood of `target` under means `input` and variances `var`, which are kept above `eps`."""
    op = "gaussian_nll_loss"
    variance = var if isinstance(var, Tensor) else input.new_full(input.shape, var)
    if variance.shape == input.shape[:-1] != input.shape:
        variance = variance.unsqueeze(-1)
    if variance.ndim != input.ndim or any(a not in (1, b) for a, b in zip(variance.shape, input.shape)):
        raise ValueError(f"{op}: var {tuple(variance.shape)} does not go with input {tuple(input.shape)}")
    ensure(~(variance < 0), f"{op}: var has a negative entry", ValueError)
    # The floor changes the value only: the gradient passes through it.
    variance = where(variance < eps, variance - variance.detach() + eps, variance)
    losses = 0.5 * (variance.log() + (input - target) ** 2 / variance)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, chosen_reduction(op, reduction))
