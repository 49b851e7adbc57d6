"""Gradients checked against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base import dtypes
from .._core.random import Generator
from .._core.state import enable_grad, no_grad
from .._core.tape import is_tracked
from .._core.tensor import Tensor
from .._ops.complex_numbers import view_as_real
from .._ops.gradients import or_zeros
from .._ops.joining import cat, stack
from .._ops.sampling import randn
from .._transforms.derivatives import pull_back

# Options of PyTorch's that choose how it checks, or which of its other modes it checks too.
_WITHOUT_EFFECT = frozenset((
    "check_backward_ad", "check_batched_forward_grad", "check_batched_grad", "check_forward_ad", "check_fwd_over_rev",
    "check_grad_dtypes", "check_rev_over_rev", "check_undefined_grad", "fast_mode", "gen_non_contig_grad_outputs",
    "masked",
))  # fmt: skip


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences."""


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def _real(x: Tensor) -> Tensor:
    return view_as_real(x) if x.is_complex() else x


def _results(func: Callable[..., Any], inputs: Sequence[Any]) -> list[Tensor]:
    with enable_grad():
        return [_real(y).reshape(-1) for y in _as_tuple(func(*inputs)) if isinstance(y, Tensor) and y.dtype._inexact]


def _numerical(evaluate: Callable[[], Tensor], x: Tensor, eps: float) -> Tensor:
    """(input elements, output elements). `x` is nudged in place, since the function may read it from elsewhere."""
    values, rows = _real(x.data), []
    for flat in range(values.numel()):
        element = values[tuple(map(int, np.unravel_index(flat, values.shape)))]
        original, ends = element.item(), []
        try:
            for step in (eps, -eps):
                element.fill_(original + step)
                ends.append(evaluate())
        finally:
            element.fill_(original)
        rows.append((ends[0] - ends[1]) / (2 * eps))
    return stack(rows)


def _analytical(output: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    columns = []
    for place in range(len(output)):
        seed = output.new_zeros(output.shape)
        seed[place] = 1
        columns.append(
            [_real(x).reshape(-1).double() for x in or_zeros(pull_back([output], inputs, [seed], False), inputs)]
        )
    return [stack(parts, 1) for parts in zip(*columns)]


def _first_fault(
    func: Callable[..., Any], inputs: Sequence[Any], eps: float, atol: float, rtol: float, nondet_tol: float
) -> str | None:
    wanted = {place: x for place, x in enumerate(inputs) if is_tracked(x) and x.numel()}
    outputs = _results(func, inputs)
    if not sum(map(len, outputs)):
        return None

    def evaluate() -> Tensor:
        return cat([y.detach().double() for y in _results(func, inputs)])

    numerical = [_numerical(evaluate, x, eps).split([len(y) for y in outputs], 1) for x in wanted.values()]
    for number, output in enumerate(outputs):
        if not is_tracked(output) and any(map(is_tracked, outputs)):
            continue
        first, second = (_analytical(output, list(wanted.values())) for _ in range(2))
        for place, expected, found, again in zip(wanted, numerical, first, second):
            if not found.allclose(expected[number], rtol, atol):
                return (
                    f"Jacobian mismatch for output {number} with respect to input {place},\n"
                    f"numerical:{expected[number]}\nanalytical:{found}\n"
                )
            if not found.allclose(again, 0, nondet_tol):
                return f"Backward is not reentrant: two passes differ by more than nondet_tol={nondet_tol}"
    return None


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    **options: Any,
) -> bool:
    """Whether the whole Jacobian of `func` agrees with central differences, for each input that requires a gradient.

    The defaults suit float64.
    """
    if unknown := options.keys() - _WITHOUT_EFFECT:
        raise TypeError(f"gradcheck: unexpected arguments {sorted(unknown)}")
    inputs = _as_tuple(inputs)
    if not any(map(is_tracked, inputs)):
        raise ValueError("gradcheck expects at least one input tensor to require gradient")
    for place, x in enumerate(inputs):
        if is_tracked(x) and x._layout.may_repeat():
            raise RuntimeError(f"gradcheck: elements of input {place} share memory; call .contiguous() on it first")
        if is_tracked(x) and x.dtype.to_real() is not dtypes.float64:
            warnings.warn(
                f"gradcheck: input {place} is {x.dtype}; the check is likely to fail unless it is float64", stacklevel=2
            )
    with no_grad():
        fault = _first_fault(func, inputs, eps, atol, rtol, nondet_tol)
    if fault and raise_exception:
        raise GradcheckError(fault)
    return fault is None


def gradgradcheck(func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any) -> bool:
    """`gradcheck` of the gradient, with respect to the inputs and to `grad_outputs`, which are random by default."""
    inputs = _as_tuple(inputs)

    def differentiable_results(arguments: Sequence[Any]) -> list[Tensor]:
        with enable_grad():
            return [y for y in _as_tuple(func(*arguments)) if is_tracked(y)]

    if grad_outputs is None:
        generator = Generator().manual_seed(0)
        grad_outputs = [
            randn(y.shape, generator=generator, dtype=dtypes.float64).to(y).requires_grad_()
            for y in differentiable_results(inputs)
        ]

    def gradient(*values: Any) -> tuple[Tensor, ...]:
        arguments, seeds = values[: len(inputs)], values[len(inputs) :]
        found = pull_back(differentiable_results(arguments), [x for x in arguments if is_tracked(x)], seeds, True)
        return tuple(x for x in found if x is not None)

    return gradcheck(gradient, (*inputs, *_as_tuple(grad_outputs)), **options)
