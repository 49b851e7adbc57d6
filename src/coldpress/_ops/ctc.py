"""Connectionist temporal classification (Graves and others, 2006).

A target of L labels has 2 L + 1 states: its labels, with a blank before, between and after them. A path stays in a
state, moves on by one, or skips a blank between two different labels.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

from .._base.dtypes import float64, int32, int64
from .._base.layout import Layout
from .._base.sizes import Shape, integer, integers
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._kernel.language import Value
from .._loops.copying import fill
from .._runtime.program import Builder
from .comparison import where
from .creation import arange, tensor
from .expose import require_float, require_tensor
from .indexing import IndexOutOfRange
from .losses import chosen_reduction, reduced

_MARGIN = 2  # impossible states on either side, so that looking two states away needs no test


def _log_sum(*terms: Value) -> Value:
    peak = functools.reduce(kl.maximum, terms)
    peak = kl.where(peak == -math.inf, 0, peak)
    return kl.log(sum((kl.exp(term - peak) for term in terms[1:]), kl.exp(terms[0] - peak))) + peak


@kl.kernel
def ctc_kernel(
    x: kl.Buffer,
    targets: kl.Buffer,
    spans: kl.Buffer,
    blank: Value,
    labels: kl.Buffer,
    forward: kl.Buffer,
    backward: Any,
    out: kl.Buffer,
) -> None:
    """Writes each sample's loss, or, given room for the `backward` pass, the chance of each class at each step.

    Row `t` of a table holds the log-probability of each state after `t` steps in its direction.
    """
    lanes = kl.target().lanes(float64)
    for (sample,) in kl.parallel():
        start, length, steps = (spans[sample, column] for column in range(3))
        last = _MARGIN + 2 * length
        for state in kl.range(labels.shape[1]):
            labels[sample, state] = blank
        for number in kl.range(length):
            label = targets[start + number].to(int64)
            kl.check((label >= 0) & (label < x.shape[2]), label, x.shape[2])
            labels[sample, _MARGIN + 2 * number + 1] = label

        def sweep(table: kl.Buffer, direction: int) -> Iterator[tuple[Any, ...]]:
            """Fills the table, yielding the log-probability of entering each vector of states at each time."""
            table[sample, 0, _MARGIN if direction > 0 else last] = 0.0
            for step, state in kl.nest(steps, (_MARGIN, last + 1, lanes)):
                time = step if direction > 0 else steps - 1 - step
                own, earlier = (labels.at(sample, state - direction * gap).load(lanes) for gap in (0, 2))
                stays, moves, skips = (table.at(sample, step, state - direction * gap).load(lanes) for gap in range(3))
                entering = _log_sum(stays, moves, kl.where(own != earlier, skips, -math.inf))
                emitted = x.at(time, sample)[own * x.strides[2]].to(float64)
                table.at(sample, step + 1, state).store(entering + emitted, count=last + 1 - state)
                yield time, state, entering

        list(sweep(forward, 1))
        loss = -_log_sum(forward[sample, steps, last], forward[sample, steps, last - 1])
        if backward is None:
            out[sample] = loss
            continue
        for time, state, entering in sweep(backward, -1):  # each state's chance takes the place of its forward value
            place = forward.at(sample, time + 1, state)
            place.store(kl.exp(place.load(lanes) + entering + loss))
        for time, state in kl.nest(steps, (_MARGIN, last + 1)):
            label = labels[sample, state]
            out[time, sample, label] = out[time, sample, label].to(float64) + forward[sample, time + 1, state]


@primitive(checked=True)
def _ctc(x: Layout, targets: Layout, spans: Layout, *, blank: int, longest: int, zero_infinity: bool) -> Layout:
    """`targets` is flat. A row of `spans` gives where a sample's labels start, how many they are, and its steps."""
    return x.packed(x.shape[1:2])


@primitive(checked=True)
def _ctc_chances(x: Layout, targets: Layout, spans: Layout, *, blank: int, longest: int) -> Layout:
    return x.packed()


@_ctc.kernel
@_ctc_chances.kernel
def _(b: Builder, out: View, x: View, targets: View, spans: View, *, blank: int, longest: int, **_: Any) -> None:
    (steps, samples), both_ways = x.shape[:2], out.shape == x.shape
    states = 2 * (longest + _MARGIN) + b.target.lanes(float64)  # with room for a last, partial vector
    tables = [b.temporary(float64, (samples, steps + 1, states)) for _table in range(1 + both_ways)]
    for table in tables:
        fill(b, table, -math.inf)
    fill(b, out)
    b.launch(
        ctc_kernel,
        x,
        targets,
        spans,
        blank,
        b.temporary(int64, (samples, states)),
        tables[0],
        tables[1] if both_ways else None,
        out,
        grid=(samples,),
        work=20 * tables[0].numel,
        complaint=lambda label, count: IndexOutOfRange(
            f"ctc_loss: target {label} is out of bounds for {count} classes"
        ),
    )


def _gradient(
    grad: Tensor, x: Tensor, targets: Tensor, spans: Tensor, out: Tensor, blank: int, longest: int, zero_infinity: bool
) -> Tensor:
    """With `exp(x)` added, as in PyTorch. The `log_softmax` that made `x` takes that away again."""
    slopes = (x.exp() - call(_ctc_chances, x, targets, spans, blank=blank, longest=longest)) * grad.unsqueeze(1)
    slopes = where((out == math.inf).unsqueeze(1), 0 if zero_infinity else math.nan, slopes)
    return where((arange(len(x), device=x.device).unsqueeze(1) < spans[:, 2]).unsqueeze(2), slopes, 0)


def _refuse(grad: Tensor) -> Tensor:
    raise NotImplementedError("ctc_loss has no second derivative")


_ctc.gradients(x=_gradient)
_ctc_chances.gradients(x=_refuse)


def _lengths(name: str, given: Any, count: int, most: int) -> Shape:
    lengths = integers("ctc_loss", name, given.flatten().tolist() if isinstance(given, Tensor) else given)
    if len(lengths) != count or not all(0 <= length <= most for length in lengths):
        raise RuntimeError(f"ctc_loss: {name} must be {count} numbers from 0 to {most}, not {lengths}")
    return lengths


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability, over all alignments, that `log_probs` (T, N, C) spell the `targets`.

    `targets` is (N, longest), or all of them joined in a vector. "mean" first divides each loss by its target's length.
    """
    op, reduction = "ctc_loss", chosen_reduction("ctc_loss", reduction)
    require_float(op, require_tensor(op, "log_probs", log_probs).dtype)
    if log_probs.ndim not in (2, 3) or require_tensor(op, "targets", targets).ndim not in (1, 2):
        raise RuntimeError(f"{op}: log_probs {tuple(log_probs.shape)} must be (T, N, C), and targets (N, S) or flat")
    x = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    (total_steps, samples, classes), width = x.shape, targets.shape[-1]
    if not 0 <= integer(op, "blank", blank) < classes:
        raise RuntimeError(f"{op}: blank {blank} is not one of {classes} classes")
    steps = _lengths("input_lengths", input_lengths, samples, total_steps)
    lengths = _lengths("target_lengths", target_lengths, samples, width)
    if len(targets) != (samples if targets.ndim == 2 else sum(lengths)) and (log_probs.ndim == 3 or targets.ndim == 2):
        raise RuntimeError(f"{op}: targets of shape {tuple(targets.shape)} do not go with target_lengths {lengths}")
    starts = itertools.accumulate(lengths if targets.ndim == 1 else [width] * samples, initial=0)
    spans = tensor(list(zip(starts, lengths, steps)), dtype=int64, device=x.device).view(samples, 3)
    flat = (targets if targets.dtype in (int32, int64) else targets.long()).flatten()
    longest = max(lengths, default=0)
    losses = call(_ctc, x, flat, spans, blank=int(blank), longest=longest, zero_infinity=bool(zero_infinity))
    losses = where(losses == math.inf, 0, losses) if zero_infinity else losses
    losses = losses / spans[:, 1].clamp(min=1) if reduction == "mean" else losses
    return reduced(losses if log_probs.ndim == 3 else losses.view(()), reduction)
