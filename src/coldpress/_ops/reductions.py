"""Reductions and scans."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, bool_, int64
from .._base.layout import Layout, packed_strides
from .._base.sizes import Shape, Size, broadcast, dimension, dimensions, integers
from .._core.dispatch import apply, call
from .._core.primitive import Params, Primitive, primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._loops.combining import accumulator_type
from .._loops.formula import Formula, Positions, Term, identity
from .._loops.reducing import reduce_body, reduce_formula, scan
from .._runtime.program import Builder
from .comparison import maximum, minimum, where
from .expose import method, method_only, named, require_float, with_in_place
from .results import named_result

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "cumsum", "logsumexp", "max", "mean", "min", "prod",
    "std", "sum", "var",
]  # fmt: skip


def kept_shape(shape: Sequence[int], dims: Shape) -> Shape:
    """`shape`, with size 1 where it is reduced."""
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape))


def _reduced(x: Layout, dims: Shape, keepdim: bool, dtype: DType) -> Layout:
    return x.packed([size for dim, size in enumerate(kept_shape(x.shape, dims)) if keepdim or dim not in dims], dtype)


def _aligned(out: View, x: View, dims: Shape) -> View:
    shape = kept_shape(x.shape, dims)
    return out if len(out.shape) == len(shape) else out.restrided(shape, packed_strides(shape))


def _count(shape: Sequence[int], dims: Shape) -> int:
    return math.prod(shape[dim] for dim in dims)


def _dims(op: str, input: Tensor, dim: Any) -> Shape:
    """No dimensions, or an empty list of them, means all."""
    rank = len(input._layout.shape)
    chosen = () if dim is None else dimensions(op, dim, rank)
    return tuple(sorted(chosen)) if chosen and rank else tuple(range(rank))


def _reduction(name: str, how: str, gradient: Callable[..., Tensor]) -> Primitive:
    def rule(x: Layout, *, dims: Shape, keepdim: bool, dtype: DType) -> Layout:
        if how in ("max", "min") and _count(x.shape, dims) == 0:
            error = RuntimeError if len(dims) == len(x.shape) > 1 else IndexError
            raise error(f"{name}: there is nothing to reduce along dimensions {dims} of shape {tuple(x.shape)}")
        return _reduced(x, dims, keepdim, dtype)

    def of_formula(
        b: Builder,
        out: View,
        formula: Formula,
        operands: Sequence[Any],
        x: Any,
        *,
        dims: Shape,
        keepdim: bool,
        dtype: DType,
    ) -> None:
        """`x` gives the shape and the dtype of the formula's value."""
        divisor = _count(x.shape, dims) * 1.0 if name == "mean" else None
        last = Term(identity, formula.outputs, (None if dtype is x.dtype else dtype,), (accumulator_type(how, dtype),))
        number = len(operands) + builtins.sum(len(term.results) for term in formula.terms)
        reduce_formula(
            b, how, Formula((*formula.terms, last), (number,)), operands, [_aligned(out, x, dims)], x.shape, divisor
        )

    result = Primitive(rule, name=name)
    result.kernel(lambda b, out, x, **params: of_formula(b, out, Formula((), (0,)), [x], x, **params))
    result.reduce_formula = of_formula
    result.gradients(x=gradient)
    return result


def _spread(reduced: Tensor, shape: Shape, dims: Shape) -> Tensor:
    return reduced.reshape(kept_shape(shape, dims)).expand(shape)


def _shared_by_ties(grad: Tensor, x: Tensor, out: Tensor, dims: Shape) -> Tensor:
    shape = kept_shape(x.shape, dims)
    best = out.reshape(shape)
    ties = (x == best) | (x.isnan() & best.isnan())
    return where(ties, grad.reshape(shape) / sum(ties, dims, True), 0)


def _product_of_others(grad: Tensor, x: Tensor, dims: Shape) -> Tensor:
    """Exact where factors are zero, which dividing the product by each would not be."""
    zero = x == 0
    safe, zeros = where(zero, 1, x), sum(zero, dims, True)
    rest = prod(safe, dims, True) / safe
    # With one zero among the others, their product is written with that zero in it, to keep its derivative.
    other_zeros, other_zero = zeros - zero.long(), sum(where(zero, x, 0), dims, True) - where(zero, x, 0)
    return _spread(grad, x.shape, dims) * where(other_zeros == 0, rest, where(other_zeros == 1, rest * other_zero, 0))


_sum = _reduction("sum", "sum", lambda grad, layouts, dims: _spread(grad, layouts[0].shape, dims))
_mean = _reduction(
    "mean", "sum", lambda grad, layouts, dims: _spread(grad / _count(layouts[0].shape, dims), layouts[0].shape, dims)
)
_prod = _reduction("prod", "prod", _product_of_others)
_amax = _reduction("amax", "max", _shared_by_ties)
_amin = _reduction("amin", "min", _shared_by_ties)


def _reduce(op: Primitive, input: Tensor, dim: Any, keepdim: bool, dtype: DType) -> Tensor:
    return call(op, input, dims=_dims(op.name, input, dim), keepdim=bool(keepdim), dtype=dtype)


def _widened(input: Tensor | Layout, dtype: Any) -> DType:
    return dtypes.canonical(dtype) if dtype is not None else input.dtype if input.dtype._inexact else int64


@method
def sum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The sum over `dim`, or over everything. Integers and booleans add up as int64."""
    return _reduce(_sum, input, dim, keepdim, _widened(input, dtype))


@method
def prod(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The product over `dim`, or over everything."""
    return _reduce(_prod, input, dim, keepdim, _widened(input, dtype))


@method
def mean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """The mean over `dim`, or over everything."""
    result_type = input.dtype if dtype is None else dtypes.canonical(dtype)
    if not result_type._inexact:
        raise RuntimeError(f"mean: the dtype must be floating point, not {result_type}; convert with .float()")
    return _reduce(_mean, input, dim, keepdim, result_type)


@method
def amax(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """The largest value over `dim`. Ties share the gradient."""
    return _reduce(_amax, input, dim, keepdim, input.dtype)


@method
def amin(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """The smallest value over `dim`. Ties share the gradient."""
    return _reduce(_amin, input, dim, keepdim, input.dtype)


def _logical(op: Primitive, input: Tensor, dim: Any, keepdim: bool) -> Tensor:
    result = input.to(bool_, copy=True) if dim in ((), []) else _reduce(op, input, dim, keepdim, bool_)
    return result.to(dtypes.uint8) if input.dtype is dtypes.uint8 else result


@method
def any(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Whether any element over `dim` is not zero."""
    return _logical(_sum, input, dim, keepdim)


@method
def all(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Whether no element over `dim` is zero."""
    return _logical(_prod, input, dim, keepdim)


@functools.lru_cache(maxsize=1024)
def _unbroadcasting(layout: Layout, goal: Shape) -> Params | None:
    shape = layout.shape
    if broadcast("sum_to_size", [shape, goal]) != shape:
        raise RuntimeError(f"sum_to_size: {goal} does not broadcast to {tuple(shape)}")
    extra = len(shape) - len(goal)
    dims = tuple(dim for dim, size in enumerate(shape) if dim < extra or goal[dim - extra] != size)
    return (("dims", dims), ("keepdim", not extra), ("dtype", _widened(layout, None))) if dims else None


@method_only
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """The sum that undoes broadcasting from `size`."""
    goal = size[0] if size and type(size[0]) is Size else integers("sum_to_size", "size", size)
    params = _unbroadcasting(input._layout, goal)
    result = (input if goal else sum(input)) if params is None else apply(_sum, (input,), params)
    return result if result._layout.shape == goal else result.view(goal)


@primitive(outputs=("values", "indices"))
def _extreme(x: Layout, *, how: str, dims: Shape, keepdim: bool) -> tuple[Layout, Layout]:
    """The best values, and the first flat position within `dims` of each."""
    if _count(x.shape, dims) == 0:
        raise IndexError(f"{how}: there is nothing to reduce along dimensions {dims} of shape {tuple(x.shape)}")
    return _reduced(x, dims, keepdim, x.dtype), _reduced(x, dims, keepdim, int64)


def _position_if_best(x: kl.Value, best: kl.Value, position: kl.Value) -> kl.Value:
    return kl.where((x == best) | kl.isnan(x), position, (1 << 63) - 1)


@_extreme.kernel
def _(b: Builder, values: View, indices: View, x: View, *, how: str, dims: Shape, keepdim: bool) -> None:
    steps = dict(zip(dims, packed_strides([x.shape[dim] for dim in dims])))
    positions, best = Positions(tuple(steps.get(dim, 0) for dim in range(len(x.shape)))), _aligned(values, x, dims)
    reduce_body(b, how, identity, [x], [best])
    reduce_body(b, "min", _position_if_best, [x, best, positions], [_aligned(indices, x, dims)])


def _to_the_winner(grad: Tensor, indices: Tensor, layouts: Sequence[Layout], dims: Shape) -> Tensor:
    shape = kept_shape(layouts[0].shape, dims)
    return grad.new_zeros(layouts[0].shape).scatter_(dims[0] if dims else 0, indices.view(shape), grad.reshape(shape))


_extreme.gradients(x=_to_the_winner)


def _extreme_functions(how: str, of_all: Any, of_pairs: Any, word: str) -> tuple[Any, Any]:
    def along(input: Tensor, dim: int | None, keepdim: bool) -> Any:
        dims = _dims(how, input, None if dim is None else dimension(how, dim, input.ndim))
        return named_result(how, *call(_extreme, input, how=how, dims=dims, keepdim=bool(keepdim)))

    def extreme(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
        if other is not None or isinstance(dim, Tensor):
            return of_pairs(input, dim if other is None else other)
        if dim is None and not input.numel():
            raise RuntimeError(f"{how}: a tensor of shape {tuple(input.shape)} has no elements to compare")
        return of_all(input) if dim is None else along(input, dim, keepdim)

    def position(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return along(input.detach(), dim, keepdim).indices

    doc = f"The {word} element; with `dim`, the (values, indices) along it; with a tensor, the {word} of each pair."
    return method(named(extreme, how, doc)), method(named(position, f"arg{how}", f"Where the first {word} element is."))


max, argmax = _extreme_functions("max", amax, maximum, "largest")
min, argmin = _extreme_functions("min", amin, minimum, "smallest")


@method
def var(
    input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The sum of squared deviations over `dim`, divided by their number less `correction` (1 by default)."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if input.is_complex():
        real, imag = (var(x, dim, unbiased, keepdim, correction=correction) for x in (input.real, input.imag))
        return real + imag
    require_float("var", input.dtype)
    dims, wide = _dims("var", input, dim), input.to(dtypes.arithmetic_type(input.dtype))
    freedom = builtins.max(_count(input.shape, dims) - (int(unbiased) if correction is None else correction), 0)
    return (sum((wide - mean(wide, dims, True)) ** 2, dims, keepdim) / freedom).to(input.dtype)


def root(total: Tensor, exponent: float) -> Tensor:
    """A root whose gradient at zero is zero, not NaN."""
    return where(total == 0, 0, where(total == 0, 1, total) ** exponent)


@method
def std(
    input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The square root of `var`."""
    wide = input.to(dtypes.arithmetic_type(input.dtype)) if dtypes.is_half(input.dtype) else input
    return root(var(wide, dim, unbiased, keepdim, correction=correction), 0.5).to(input.dtype.to_real())


@method
def logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))` over `dim`, without overflow."""
    x = input if input.dtype._inexact else input.to(dtypes.get_default_dtype())
    if not x.numel():
        return sum(x, dim, keepdim).log()
    peak = amax(x.detach().real, dim, True)
    peak = where(peak.isinf(), 0, peak)
    total = sum((x - peak).exp(), dim, keepdim)
    return total.log() + peak.view(total.shape)


@primitive()
def _cumsum(x: Layout, *, dim: int) -> Layout:
    return x.packed()


@_cumsum.kernel
def _(b: Builder, out: View, x: View, *, dim: int) -> None:
    scan(b, "sum", x, out, dim)


_cumsum.gradients(x=lambda grad, dim: cumsum(grad.flip(dim), dim).flip(dim))


@with_in_place
@method
def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """The running sum along `dim`."""
    x, dim = input.to(_widened(input, dtype)), dimension("cumsum", dim, input.ndim)
    return call(_cumsum, x, dim=dim) if x.ndim else x.clone()
