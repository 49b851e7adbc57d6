"""Elementwise operators, products and reductions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._core.tensor import Tensor
from ...._ops.creation import zeros_like
from ...._ops.einsum import einsum
from ....nn import functional as F
from ...plain import divide, method, rounded, running
from ...table import Ints, Value, as_tensor, only
from .values import add, cast, number, operand, sizes

_SAME_NAMES = """abs sign trunc square sqrt rsqrt exp expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh
tanh asinh acosh atanh reciprocal erf erfinv lgamma isnan isinf isfinite relu sigmoid"""
for _name in _SAME_NAMES.split():
    add(_name)(method(_name))
for _name, _host in {
    "floor": np.floor,
    "ceil": np.ceil,
    "logical_not": np.logical_not,
    "bitwise_not": np.invert,
}.items():
    add(_name, host=_host)(method(_name))


@add("round", check=only(decimals=[0]))
def _round(x: Tensor, *, decimals: int | None = None) -> Tensor:
    """Halves go to even since the version that added `decimals`, and before that away from zero."""
    return rounded(x) if decimals is None else x.round()


add("logit")(lambda x, *, eps=1e-6: x.logit(eps or None))
add("stanh")(lambda x, *, scale_a=0.67, scale_b=1.7159: (x * scale_a).tanh() * scale_b)
add("pow")(lambda x, *, y=1.0: (x**y).to(x.dtype))
add("silu")(lambda x: F.silu(x))
add("swish")(lambda x, *, beta=1.0: F.silu(x) if beta == 1 else x * (x * beta).sigmoid())
add("mish")(lambda x, **cut_off: F.mish(x))
add("gelu")(lambda x, *, approximate=False: F.gelu(x, approximate="tanh" if approximate else "none"))
add("relu6")(lambda x, *, threshold=6.0: F.hardtanh(x, 0, threshold))
add("leaky_relu")(lambda x, *, negative_slope=0.02: F.leaky_relu(x, negative_slope))
add("elu")(lambda x, *, alpha=1.0: F.elu(x, alpha))
add("celu")(lambda x, *, alpha=1.0: F.celu(x, alpha))
add("selu")(lambda x, *, scale=1.0507009873554805, alpha=1.6732632423543772: F.elu(x, alpha) * scale)
add("hardsigmoid")(lambda x, *, slope=0.2, offset=0.5: (x * slope + offset).clamp(0, 1))
add("hardswish")(lambda x, *, threshold=6.0, scale=6.0, offset=3.0: x * (x + offset).clamp(0, threshold) / scale)
add("hardtanh")(lambda x, *, t_min=0.0, t_max=24.0: F.hardtanh(x, t_min, t_max))
add("hardshrink")(lambda x, *, threshold=0.5: F.hardshrink(x, threshold))
add("softshrink")(lambda x, *, threshold=0.5: F.softshrink(x, threshold))
add("tanh_shrink")(lambda x: F.tanhshrink(x))
add("softplus")(lambda x, *, beta=1.0, threshold=20.0: F.softplus(x, beta, threshold))
add("softsign")(lambda x: F.softsign(x))
add("logsigmoid")(lambda x: F.logsigmoid(x))
add("thresholded_relu")(lambda x, *, threshold=1.0, value=0.0: F.threshold(x, threshold, value))
add("softmax")(lambda x, *, axis=-1: x.softmax(axis))
add("log_softmax")(lambda x, *, axis=-1: x.log_softmax(axis))
add("add_n")(lambda parts: functools.reduce(operator.add, map(as_tensor, parts)))


@add("scale")
def _scale(x: Value, factor: Value, *, bias: float = 0, bias_after_scale: bool = True) -> Value:
    factor, is_whole = operand(factor), not (x.is_floating_point() if isinstance(x, Tensor) else x.dtype.kind == "f")
    if is_whole and not isinstance(factor, Tensor):
        factor, bias = int(factor), int(bias)
    y = x + bias if bias and not bias_after_scale else x
    y = as_tensor(y) * factor if isinstance(factor, Tensor) else y if factor == 1 else y * factor
    return y + bias if bias and bias_after_scale else y


@add("increment")
def _increment(x: Value, *, value: float = 1) -> Value:
    return _scale(x, 1, bias=value)


@add("clip")
def _clip(x: Tensor, low: Value, high: Value) -> Tensor:
    for bound, name in ((operand(low), "min"), (operand(high), "max")):
        if isinstance(bound, Tensor) or abs(bound) < (1e38 if x.is_floating_point() else 2**31 - 1):
            x = x.clamp(**{name: bound}).to(x.dtype)
    return x


def _aligned(x: Any, y: Any, axis: int) -> tuple[Any, Any]:
    """In the older programs, the operand with fewer dimensions may line up with the other from `axis` on."""
    if axis < 0 or x.ndim == y.ndim:
        return x, y
    if x.ndim < y.ndim:
        return _aligned(y, x, axis)[::-1]
    return x, y.reshape([*y.shape, *[1] * x.ndim][: x.ndim - axis])


def _add_binary(name: str, function: Callable[[Any, Any], Any], host: Callable[[Any, Any], Any] | None = None) -> None:
    def lining_up(apply: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        return lambda x, y, *, axis=-1: apply(*_aligned(x, y, axis))

    add(name, host=lining_up(host or function))(lining_up(function))


def _power(x: Tensor, y: Tensor) -> Tensor:
    return (x**y).to(x.dtype)


_OPERATORS = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "floor_divide": operator.floordiv,
    "remainder": operator.mod, "equal": operator.eq, "not_equal": operator.ne, "less_than": operator.lt,
    "less_equal": operator.le, "greater_than": operator.gt, "greater_equal": operator.ge, "bitwise_and": operator.and_,
    "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
}  # fmt: skip
for _name, _function in _OPERATORS.items():
    _add_binary(_name, _function)
for _name in ("maximum", "minimum", "fmax", "fmin", "atan2", "logical_and", "logical_or", "logical_xor"):
    _add_binary(_name, getattr(Tensor, _name), getattr(np, _name))
_add_binary("elementwise_pow", _power, lambda x, y: (x**y).astype(x.dtype))
_add_binary("divide", divide, lambda x, y: (x / y).astype(np.result_type(x, y)))


@add("matmul", "bmm", "mv")
def _matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1) -> Tensor:
    x, y = (t.transpose(-1, -2) if flip and t.ndim > 1 else t for t, flip in ((x, transpose_x), (y, transpose_y)))
    return x @ y if alpha == 1 else x @ y * alpha


@add("flat_matmul", check=only(activation_type=["", "relu"]))
def _flat_matmul(
    x: Tensor, y: Tensor, bias: Tensor | None = None, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1,
    activation_type: str = "",
) -> Tensor:  # fmt: skip
    product = x.flatten(x_num_col_dims) @ y.reshape(-1, y.shape[y_num_col_dims:].numel())
    product = (product if bias is None else product + bias.flatten()).unflatten(-1, y.shape[y_num_col_dims:])
    return product.relu() if activation_type else product


add("linear_v2")(
    lambda x, weight, bias, *, transpose_weight=False: _matmul(x, weight, transpose_y=transpose_weight) + bias
)
add("addmm", "baddbmm")(lambda base, x, y, *, beta=1.0, alpha=1.0: base * beta + x @ y * alpha)
add("dot")(lambda x, y: (x * y).sum(-1))
add("einsum")(lambda parts, *, equation: einsum(equation, *map(as_tensor, parts)))


def _add_reduction(name: str, reduce: Callable[[Tensor, list[int]], Tensor], host: Any = None) -> None:
    """`reduce` keeps the dimensions."""

    def over(
        x: Value,
        given: Value = None,
        *,
        axis: Any = (),
        keepdim: bool = False,
        reduce_all: bool = False,
        dtype: Any = None,
    ) -> Value:
        named = [] if reduce_all or not x.ndim else sizes(given) or np.ravel(axis).tolist()
        dims = sorted({dim % x.ndim for dim in named} or range(x.ndim))
        if host and not isinstance(x, Tensor):
            return cast(host(x, tuple(dims), keepdims=keepdim), dtype or x.dtype.name)
        y = reduce(cast(as_tensor(x), dtype), dims) if dims else x
        return y if keepdim or not dims else y.squeeze(dims)

    add(name)(over)


def _by_turns(name: str) -> Callable[[Tensor, list[int]], Tensor]:
    return lambda x, dims: functools.reduce(lambda y, dim: getattr(y, name)(dim, keepdim=True), dims, x)


_add_reduction("sum", lambda x, dims: x.sum(dims, keepdim=True))
_add_reduction("mean", lambda x, dims: x.mean(dims, keepdim=True))
_add_reduction("logsumexp", lambda x, dims: x.logsumexp(dims, keepdim=True))
_add_reduction("frobenius_norm", lambda x, dims: x.square().sum(dims, keepdim=True).sqrt())
for _name in ("max", "amax", "min", "amin"):
    _add_reduction(_name, _by_turns(f"a{_name[-3:]}"))
for _name in ("prod", "all", "any"):
    _add_reduction(_name, _by_turns(_name), getattr(np, _name))


@add("p_norm")
def _p_norm(
    x: Tensor, *, porder: float = 2, axis: int = -1, epsilon: float = 0, keepdim: bool = False, asvector: bool = False
) -> Tensor:
    return x.norm(porder, list(range(x.ndim)) if asvector else axis, keepdim)


@add("norm")
def _normalize(x: Tensor, *, axis: int = 1, epsilon: float = 1e-10) -> Tensor:
    return x / (x.square().sum(axis, keepdim=True) + epsilon).sqrt()


def _add_extreme(name: str) -> None:
    @add(name)
    def place(x: Tensor, axis: Ints, *, keepdims: bool = False, flatten: bool = False, dtype: Any = None) -> Tensor:
        return cast(getattr(x, name)(None if flatten else axis[0], keepdims), dtype)


_add_extreme("argmax")
_add_extreme("argmin")


@add("argsort")
def _argsort(x: Tensor, *, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Tensor, ...]:
    return tuple(x.sort(dim=axis, descending=descending, stable=True))


@add("topk")
def _top(x: Tensor, k: Value, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, ...]:
    return tuple(x.topk(int(number(k)), axis, largest))


@add("cumsum")
def _cumulative(
    x: Tensor, axis: Ints, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    x, dim = (x.flatten(), 0) if flatten else (x, axis[0])
    return running(Tensor.cumsum, 0, x, dim, exclusive=exclusive, reverse=reverse)


add("masked_fill")(lambda x, mask, value: (zeros_like(x) + value.to(x.dtype)).where(mask, x))
add("where")(lambda test, x, y: x.where(test, y))
