"""Loss functions. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import warnings
from typing import Any

from .._base import dtypes
from .._base.dtypes import arithmetic_type, int64
from .._base.layout import Layout
from .._base.sizes import Shape, with_item
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._kernel.language import Value
from .._loops.formula import Cursor, Formula, Window
from .._loops.mapping import map_body, map_formula
from .._loops.reducing import reduce_body
from .._runtime.program import Builder
from .activations import logsigmoid
from .comparison import where
from .elementwise import as_like, elementwise
from .expose import on_tensor, optional_tensor, require_float, require_same_dtype, require_tensor
from .indexing import IndexOutOfRange
from .softmaxes import log_softmax


def _valid(op: str, reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{op}: {reduction!r} is not a valid value for reduction; use 'mean', 'sum' or 'none'")
    return reduction


def _reduced(op: str, losses: Tensor, reduction: str) -> Tensor:
    return losses if _valid(op, reduction) == "none" else losses.mean() if reduction == "mean" else losses.sum()


@primitive(outputs=("out", "total"), checked=True)
def _nll(
    x: Layout, target: Layout, weight: Layout | None, ignored: type, *, op: str, reduction: str
) -> tuple[Layout, Layout]:
    """The loss for (N, C, *) and (N, *), and the total weight of the targets that count."""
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
    return x.packed(target.shape if reduction == "none" else ()), x.packed((), arithmetic_type(x.dtype))


def _picked(x: Cursor, weights: Cursor | None, target: Value, ignored: Value, *sizes: Value) -> tuple[Value, Value]:
    classes, class_stride, weight_stride = sizes
    target = target.to(int64)
    counts = target != ignored
    index = kl.where(counts, target, 0)
    kl.check((index >= 0) & (index < classes), target, classes)
    value = x.load(index * class_stride)
    weight = kl.constant(1, value.dtype) if weights is None else weights.load(index * weight_stride)
    return kl.where(counts, -value * weight, 0), kl.where(counts, weight, 0)


@_nll.kernel
def _(
    b: Builder, out: View, total: View, x: View, target: View, weight: Any, ignored: Any, *, op: str, reduction: str
) -> None:
    losses = out if reduction == "none" else b.temporary(total.dtype, target.shape)
    weights, still = b.temporary(total.dtype, target.shape), (0,) * len(target.shape)
    windows = [Window(x, (x.strides[0], *x.strides[2:])), weight and Window(weight, still)]
    operands = [*windows, target, ignored, x.shape[1], x.strides[1], weight.strides[0] if weight else 0]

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


def _per_class(weight: Tensor | None, rank: int) -> Any:
    return None if weight is None else weight.view(-1, *[1] * (rank - 2))


def _to_the_targets(
    grad: Tensor, target: Tensor, weight: Any, ignored: int, total: Tensor, reduction: str, layouts: Any
) -> Tensor:
    incoming, like = grad.unsqueeze(1) if reduction == "none" else grad, layouts[0].packed()
    divisor = total if reduction == "mean" else None
    return call(
        _nll_gradient, incoming, target.unsqueeze(1), _per_class(weight, len(like.shape)), divisor, ignored, like=like
    )


_nll.gradients(x=_to_the_targets)


def _batch(op: str, input: Tensor, target: Tensor, weight: Tensor | None, reduction: str) -> tuple[Tensor, Tensor]:
    require_tensor(op, "target", target)
    optional_tensor(op, "weight", weight)
    _valid(op, reduction)
    if not input.ndim:
        raise ValueError(f"{op}: the input must have a dimension of classes")
    if input.ndim > 1:
        return input, target
    return input.unsqueeze(0), target if target.shape == (1,) and not target.is_floating_point() else target.unsqueeze(
        0
    )


@on_tensor
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Minus the log-probability in `input` (N, C, *) of each class in `target` (N, *)."""
    x, target = _batch("nll_loss", input, target, weight, reduction)
    loss = call(_nll, x, target, weight, int(ignore_index), op="nll_loss", reduction=reduction)[0]
    return loss if x is input else loss.view(())


@on_tensor
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of logits (N, C, *) against class indices (N, *), or against probabilities of the logits' shape."""
    op = "cross_entropy"
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"{op}: label_smoothing must be between 0 and 1, not {label_smoothing}")
    x, target = _batch(op, input, target, weight, reduction)
    logs, classes = log_softmax(x, 1), max(x.shape[1], 1)

    def weighted_logs() -> Tensor:
        return logs if weight is None else logs * _per_class(weight, x.ndim)

    if target._layout.shape == x._layout.shape and target.is_floating_point():
        smoothed = target * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else target
        loss = _reduced(op, -(weighted_logs() * smoothed).sum(1), reduction)
    else:
        loss, total = call(_nll, logs, target, weight, int(ignore_index), op=op, reduction=reduction)
        if label_smoothing:
            uniform = where(target == ignore_index, 0, -weighted_logs().sum(1))
            if reduction != "none":
                uniform = uniform.sum() / (total.to(x.dtype) if reduction == "mean" else 1)
            loss = (1 - label_smoothing) * loss + uniform * (label_smoothing / classes)
    return loss if x is input else loss.view(())


def _difference(op: str, input: Tensor, target: Tensor) -> Tensor:
    if input.shape != require_tensor(op, "target", target).shape:
        warnings.warn(
            f"{op}: target {tuple(target.shape)} and input {tuple(input.shape)} differ in shape, "
            "and broadcasting them is seldom what is meant",
            stacklevel=4,
        )
    return input - target


@on_tensor
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`(input - target) ** 2`."""
    return _reduced("mse_loss", _difference("mse_loss", input, target) ** 2, reduction)


@on_tensor
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`|input - target|`."""
    return _reduced("l1_loss", abs(_difference("l1_loss", input, target)), reduction)


@on_tensor
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The cross-entropy of `sigmoid(input)` against the probabilities `target`."""
    op = "binary_cross_entropy_with_logits"
    if input.shape != require_tensor(op, "target", target).shape:
        raise ValueError(f"{op}: target {tuple(target.shape)} must have the input's shape {tuple(input.shape)}")
    logs = logsigmoid(input)
    losses = (1 - target) * input - (logs if pos_weight is None else logs * ((pos_weight - 1) * target + 1))
    return _reduced(op, losses if weight is None else losses * weight, reduction)
