"""Other names for ops, in-place forms as functions, and questions about a tensor as functions."""

# The in-place functions are made from the list of names, once the modules that attach them are imported.
# ruff: noqa: F401, F822
from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType
from .._core.tensor import Tensor
from . import arithmetic, bessel, comparison, contractions, floats, integers, maths, shapes, subscripts, trigonometry
from .expose import (
    ATTACHED,
    Number,
    Operand,
    attach,
    common_dtype,
    method,
    method_only,
    on_tensor,
    operand,
    require_tensor,
    synonyms,
)

__all__ = [
    "abs_", "absolute", "acos_", "acosh_", "addmv_", "arccos_", "arccosh_", "arcsin_", "arcsinh_", "arctan_",
    "arctanh_", "as_strided_", "asin_", "asinh_", "atan_", "atanh_", "ceil_", "clamp_", "clamp_max_", "clamp_min_",
    "clip_", "cos_", "cosh_", "deg2rad_", "erf_", "erfc_", "exp2_", "exp_", "expm1_", "fill_", "fix", "fix_", "floor_",
    "frac_", "gcd_", "greater", "greater_equal", "i0_", "index_put_", "is_nonzero", "is_same_size", "is_signed", "lcm_",
    "ldexp_", "less", "less_equal", "log1p_", "log2_", "log10_", "log_", "logit_", "nan_to_num_", "neg_", "negative_",
    "newaxis", "not_equal", "numel", "positive", "rad2deg_", "reciprocal_", "resize_as_", "result_type", "round_",
    "rsqrt_", "rsub", "sigmoid_", "sin_", "sinc_", "sinh_", "sqrt_", "square_", "tan_", "tanh_", "trunc_", "xlogy_",
    "zero_",
]  # fmt: skip
newaxis = None

absolute, fix = synonyms(maths.abs, "absolute"), synonyms(maths.trunc, "fix")
greater, greater_equal = synonyms(comparison.gt, "greater"), synonyms(comparison.ge, "greater_equal")
less, less_equal = synonyms(comparison.lt, "less"), synonyms(comparison.le, "less_equal")
not_equal = synonyms(comparison.ne, "not_equal")
synonyms(maths.neg, "negative")
synonyms(arithmetic.mul, "multiply")
synonyms(arithmetic.sub, "subtract")
synonyms(arithmetic.div, "divide", "true_divide")
for _old, _new in (("__div__", "__truediv__"), ("__rdiv__", "__rtruediv__"), ("__idiv__", "__itruediv__")):
    attach(ATTACHED[_new], _old)

globals().update({name: on_tensor(ATTACHED[name]) for name in __all__ if name.endswith("_")})


def _accept_factors_first(name: str, operand_count: int, *factors: str) -> None:
    """Older programs write `x.add_(0.1, y)` for `x.add_(y, alpha=0.1)`, which PyTorch still takes."""
    usual = getattr(Tensor, name)

    @functools.wraps(usual)
    def either(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if (extra := len(args) - operand_count) <= 0 or extra > len(factors):
            return usual(input, *args, **kwargs)
        return usual(input, *args[extra:], **dict(zip(factors, args[:extra])), **kwargs)

    attach(either, name)


for _suffix in ("", "_"):
    for _name in ("add", "sub"):
        _accept_factors_first(_name + _suffix, 1, "alpha")
    for _name in ("addcmul", "addcdiv"):
        _accept_factors_first(_name + _suffix, 2, "value")
    for _name in ("addmm", "addmv", "addr", "addbmm", "baddbmm"):
        _accept_factors_first(_name + _suffix, 2, "beta", "alpha")


@method
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    if input.dtype is dtypes.bool_:
        raise RuntimeError("positive: the + operator is not supported on a bool tensor")
    return input


def rsub(input: Tensor, other: Operand, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    return arithmetic.sub(other, input, alpha=alpha)


def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype that arithmetic on the two would give."""
    return common_dtype(operand("result_type", tensor1), operand("result_type", tensor2))


numel = on_tensor(Tensor.numel)


@method
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero."""
    return bool(input)


@method
def is_same_size(input: Tensor, other: Tensor) -> bool:
    return input.shape == require_tensor("is_same_size", "other", other).shape


@method
def is_signed(input: Tensor) -> bool:
    return input.dtype.is_signed


@method_only
def dim_order(input: Tensor) -> tuple[int, ...]:
    """The dimensions from outermost in memory to innermost."""
    return input._layout.order


@method_only
def __reversed__(input: Tensor) -> Tensor:
    return input.flip(0) if input.ndim else input


def _mapped(op: str, function: Callable[..., Any], input: Tensor, *others: Tensor) -> Tensor:
    if any(x.requires_grad for x in (input, *others)):
        raise RuntimeError(f"{op}: it cannot be called on a tensor that requires grad; use detach()")
    columns = (x.expand_as(input).reshape(-1).tolist() for x in (input, *others))
    return input.copy_(input.new_tensor(list(map(function, *columns))).view(input.shape))


@method_only
def apply_(input: Tensor, callable: Callable[..., Any]) -> Tensor:
    """Replace each element with what a Python function makes of it. This is slow."""
    return _mapped("apply_", callable, input)


@method_only
def map_(input: Tensor, other: Tensor, callable: Callable[..., Any]) -> Tensor:
    """Like `apply_`, with the matching element of `other` as a second argument."""
    return _mapped("map_", callable, input, require_tensor("map_", "other", other))
