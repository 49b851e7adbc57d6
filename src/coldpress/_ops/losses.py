"""Losses over classes, and what all losses share. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import warnings
from typing import Any

from .._base import dtypes
from .._base.dtypes import arithmetic_type, int64
from .._base.layout import Layout
from .._base.sizes import Shape, with_item
from .._core.dispatch import apply, call
from .._core.primitive import Primitive, primitive
from .._core.state import thread
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._kernel.language import Value
from .._kernel.maths import exp_of_negative
from .._loops.formula import Cursor, Formula, Window
from .._loops.mapping import map_body, map_formula
from .._loops.reducing import reduce_body
from .._runtime.program import Builder
from .comparison import where
from .creation import arange
from .elementwise import as_like, elementwise
from .expose import on_tensor, optional_tensor, require_float, require_same_dtype, require_tensor
from .fused import may_fuse
from .indexing import IndexOutOfRange
from .products import linear
from .softmaxes import log_softmax, softmax_statistics


def chosen_reduction(op: str, reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> str:
    """`reduction`, unless one of the two flags that it replaced is given."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
        warnings.warn(f"{op}: size_average and reduce are deprecated; pass reduction={reduction!r}", stacklevel=4)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{op}: {reduction!r} is not a valid value for reduction; use 'mean', 'sum' or 'none'")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


@primitive(outputs=("out", "total", "weights"), checked=True)
def _nll(
    x: Layout,
    target: Layout,
    weight: Layout | None,
    ignored: type,
    peak: Any,
    log_total: Any,
    *,
    op: str,
    reduction: str,
) -> tuple[Layout, ...]:
    """The loss for (N, C, *) and (N, *), the total weight of the targets that count, and each one's weight.

    With their softmax's statistics, `x` are logits, and the log-probabilities are never stored.
    """
    require_float(op, x.dtype)
    require_same_dtype(op, input=x, weight=weight)
    if target.dtype not in (int64, dtypes.uint8):
        raise RuntimeError(f"{op}: class indices must be int64, not {target.dtype}; convert with .long()")
    if target.shape != (x.shape[0], *x.shape[2:]):
        error = ValueError if target.shape and target.shape[0] != x.shape[0] else RuntimeError
        raise error(
            f"{op}: input {tuple(x.shape)} needs a target of {(x.shape[0], *x.shape[2:])}, not {tuple(target.shape)}"
        )
    if weight is not None and weight.shape != (x.shape[1],):
        raise RuntimeError(
            f"{op}: the weight must have one value for each of {x.shape[1]} classes, not {tuple(weight.shape)}"
        )
    wide = arithmetic_type(x.dtype)
    return x.packed(target.shape if reduction == "none" else ()), x.packed((), wide), x.packed(target.shape, wide)


def _picked(x: Cursor, weights: Cursor | None, target: Value, ignored: Value, *rest: Any) -> tuple[Value, Value]:
    peak, log_total, classes, class_stride, weight_stride = rest
    target = target.to(int64)
    counts = target != ignored
    index = kl.where(counts, target, 0)
    kl.check((index >= 0) & (index < classes), target, classes)
    value = x.load(index * class_stride)
    value = value if peak is None else value - peak - log_total
    weight = kl.constant(1, value.dtype) if weights is None else weights.load(index * weight_stride)
    return kl.where(counts, -value * weight, 0), kl.where(counts, weight, 0)


@_nll.kernel
def _(b: Builder, out: View, total: View, weights: View, *inputs: Any, op: str, reduction: str) -> None:
    x, target, weight, ignored, *statistics = inputs
    statistics = [view and view.restrided(target.shape, (view.strides[0], *view.strides[2:])) for view in statistics]
    losses = out if reduction == "none" else b.temporary(total.dtype, target.shape)
    still = (0,) * len(target.shape)
    windows = [Window(x, (x.strides[0], *x.strides[2:])), weight and Window(weight, still)]
    operands = [*windows, target, ignored, *statistics, x.shape[1], x.strides[1], weight.strides[0] if weight else 0]

    def complaint(index: int, classes: int) -> Exception:
        return IndexOutOfRange(f"{op}: target {index} is out of bounds for {classes} classes")

    map_formula(
        b,
        Formula.call(_picked, len(operands), None, [total.dtype] * 2),
        operands,
        [losses, weights],
        complaint=complaint,
    )
    summed = b.temporary(total.dtype, ())
    sums = [view.restrided((1,) * len(still), still) for view in (summed, total)]
    reduce_body(b, "sum", lambda loss, weight: (loss, weight), [losses, weights], sums)
    if reduction != "none":
        map_body(
            b, lambda loss, count: loss / count, [summed, total if reduction == "mean" else 1.0], [out], total.dtype
        )


def _class_numbers(shape: Shape) -> Shape:
    return with_item([0] * len(shape), 1, 1)


@elementwise(as_like, positions=_class_numbers)
def _nll_gradient(incoming: Value, target: Value, weight: Any, total: Any, ignored: Value, position: Value) -> Value:
    share = -incoming if total is None else -incoming / total
    chosen = (target.to(int64) == position) & (position != ignored)
    return kl.where(chosen, share if weight is None else share * weight, 0)


_nll_gradient.gradients(
    incoming=lambda grad, target, weight, total, ignored, like: (
        grad * call(_nll_gradient, grad.new_ones(()), target, weight, total, ignored, like=like)
    )
)


def _refuse_weight(op: str) -> Tensor:
    raise RuntimeError(f"{op}: there is no gradient for the classes' weights; detach() them")


def _per_class(weight: Tensor | None, rank: int) -> Any:
    return None if weight is None else weight.view(-1, *[1] * (rank - 2))


@elementwise(as_like, positions=_class_numbers)
def _cross_entropy_gradient(
    share: Value, x: Value, peak: Value, log_total: Value, target: Value, position: Value
) -> Value:
    chance = exp_of_negative(x - peak - log_total)
    return share * kl.where(target.to(int64) == position, chance - 1, chance)


def _to_the_targets(
    grad: Tensor, target: Tensor, weight: Any, ignored: int, total: Tensor, reduction: str, layouts: Any
) -> Tensor:
    incoming, like = grad.unsqueeze(1) if reduction == "none" else grad, layouts[0].packed()
    divisor = total if reduction == "mean" else None
    return call(
        _nll_gradient, incoming, target.unsqueeze(1), _per_class(weight, len(like.shape)), divisor, ignored, like=like
    )


def _to_the_logits(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    peak: Tensor,
    log_total: Tensor,
    total: Tensor,
    weights: Tensor,
    reduction: str,
) -> Tensor:
    share = apply(_share, (grad, weights, total if reduction == "mean" else None)).unsqueeze(1)
    if thread.grad_enabled:
        chosen = target.unsqueeze(1) == _per_class(arange(x.shape[1], device=x.device), x.ndim)
        return share * (log_softmax(x, 1).exp() - chosen.to(x.dtype))
    return call(_cross_entropy_gradient, share, x, peak, log_total, target.unsqueeze(1), like=x._layout.packed())


@elementwise(lambda op, inputs: (inputs[1].dtype,) * 2)
def _share(incoming: Value, weight: Value, total: Value | None) -> Value:
    """What a target's loss counts for. One that is ignored counts for nothing, even if all are."""
    return kl.where(weight == 0, 0, incoming * weight if total is None else incoming * weight / total)


_share.gradients(incoming=lambda grad, weight, total: apply(_share, (grad, weight, total)))
_cross_entropy = Primitive(_nll.rule, outputs=_nll.output_names, checked=True, name="cross_entropy")
_cross_entropy.kernels = _nll.kernels
_cross_entropy.gradients(x=_to_the_logits, weight=_refuse_weight)
_nll.gradients(x=_to_the_targets, weight=_refuse_weight)


def _batch(op: str, input: Tensor, target: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    require_tensor(op, "target", target)
    optional_tensor(op, "weight", weight)
    if not input.ndim:
        raise ValueError(f"{op}: the input must have a dimension of classes")
    if input.ndim > 1:
        return input, target
    has_batch = target.shape == (1,) and not target.is_floating_point()
    return input.unsqueeze(0), target if has_batch else target.unsqueeze(0)


@on_tensor
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability in `input` (N, C, *) of each class in `target` (N, *)."""
    reduction = chosen_reduction("nll_loss", reduction, size_average, reduce)
    x, target = _batch("nll_loss", input, target, weight)
    loss = call(_nll, x, target, weight, int(ignore_index), None, None, op="nll_loss", reduction=reduction)[0]
    return loss if x is input else loss.view(())


@on_tensor
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits (N, C, *) against class indices (N, *), or against probabilities of the logits' shape."""
    op = "cross_entropy"
    reduction = chosen_reduction(op, reduction, size_average, reduce)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{op}: label_smoothing must be between 0 and 1, not {label_smoothing}")
    x, target = _batch(op, input, target, weight)
    if not (label_smoothing or target.is_floating_point()) and may_fuse(x):
        statistics = call(softmax_statistics, x.detach(), dim=1)
        loss = call(_cross_entropy, x, target, weight, int(ignore_index), *statistics, op=op, reduction=reduction)[0]
        return loss if x is input else loss.view(())
    logs, classes = log_softmax(x, 1), max(x.shape[1], 1)

    def weighted_logs() -> Tensor:
        return logs if weight is None else logs * _per_class(weight, x.ndim)

    if target._layout.shape == x._layout.shape and target.is_floating_point():
        if ignore_index >= 0:
            raise RuntimeError(f"{op}: ignore_index {ignore_index} has no meaning for a target of probabilities")
        if weight is not None and weight.shape != x.shape[1:2]:
            raise RuntimeError(f"{op}: the weight must have shape ({x.shape[1]},), not {tuple(weight.shape)}")
        smoothed = target * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else target
        loss = reduced(-(weighted_logs() * smoothed).sum(1), reduction)
    else:
        loss, total, _ = call(_nll, logs, target, weight, int(ignore_index), None, None, op=op, reduction=reduction)
        if label_smoothing:
            uniform = where(target == ignore_index, 0, -weighted_logs().sum(1))
            if reduction != "none":
                uniform = uniform.sum() / (total.to(x.dtype) if reduction == "mean" else 1)
            loss = (1 - label_smoothing) * loss + uniform * (label_smoothing / classes)
    return loss if x is input else loss.view(())


@on_tensor
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """`cross_entropy` of the logits that a weight of (C, *, in_features) makes of `input`.

    `options` is a hint about memory, and has no effect: the logits are always computed whole.
    """
    op = "linear_cross_entropy"
    if input.ndim not in (1, 2) or require_tensor(op, "linear_weight", linear_weight).ndim < 2:
        raise RuntimeError(f"{op}: input {tuple(input.shape)} does not go with weight {tuple(linear_weight.shape)}")
    logits = linear(input, linear_weight.flatten(0, -2), None if linear_bias is None else linear_bias.flatten())
    logits = logits.view(*input.shape[:-1], *linear_weight.shape[:-1])
    ignored = -100 if ignore_index is None else ignore_index
    return cross_entropy(logits, target, weight, None, ignored, None, reduction, label_smoothing)
