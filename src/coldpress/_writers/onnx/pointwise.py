"""Elementwise primitives. Operands are first converted to the type that ours would compute in."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ..._base import dtypes
from ..._base.dtypes import DType, bool_, float32, int32
from ..._capture.program import Like, Value, Varying
from .builder import Builder, Lacking, code_of
from .table import translates

_SAME = "abs acos acosh asin asinh atan atanh cos cosh erf exp log neg reciprocal sigmoid sign sin sinh sqrt tan tanh"
_DIRECT = {
    **{name: name.capitalize() for name in f"{_SAME} add sub mul div".split()},
    "eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual", "maximum": "Max",
    "minimum": "Min",
}  # fmt: skip
_LOGICAL = ("and", "or", "xor", "not")


class _Term:
    """A name in the graph with Python's operators, for writing formulas in one type."""

    def __init__(self, g: Builder, name: str, dtype: DType) -> None:
        self.g, self.name, self.dtype = g, name, dtype

    def of(self, other: Any) -> str:
        return other.name if isinstance(other, _Term) else self.g.cast(other, self.dtype)

    def __getattr__(self, operator: str) -> Callable[..., _Term]:
        def apply(*others: Any, **attributes: Any) -> _Term:
            operands = (None if each is None else self.of(each) for each in others)
            return _Term(self.g, self.g.node(operator, self.name, *operands, **attributes), self.dtype)

        return apply

    def choose(self, x: Any, y: Any) -> _Term:
        return self.Where(x, y)

    def __rsub__(self, other: Any) -> _Term:
        return _Term(self.g, self.of(other), self.dtype) - self

    def __add__(self, other: Any) -> _Term:
        return self.Add(other)

    def __sub__(self, other: Any) -> _Term:
        return self.Sub(other)

    def __mul__(self, other: Any) -> _Term:
        return self.Mul(other)

    def __truediv__(self, other: Any) -> _Term:
        return self.Div(other)

    def __lt__(self, other: Any) -> _Term:
        return self.Less(other)

    def __gt__(self, other: Any) -> _Term:
        return self.Greater(other)


def kind_of(item: Any) -> Any:
    """What a type rule takes for an operand."""
    if item is None or isinstance(item, Value):
        return item and item.layout
    return type(item.values[0] if isinstance(item, Varying) else item)


def _computing_type(items: tuple[Any, ...], out: Value) -> DType:
    dtype = dtypes.result_type(map(kind_of, items)) if out.dtype is bool_ else out.dtype
    return int32 if not dtype.is_floating_point and dtype.itemsize < 4 else dtypes.arithmetic_type(dtype)


def _formula(*names: str, raw: bool = False) -> Callable[[Callable[..., _Term]], None]:
    """With `raw`, numbers reach the formula as they are, and may become attributes."""

    def register(formula: Callable[..., _Term]) -> None:
        @translates(*(f"primitive.{name}" for name in names))
        def translate(g: Builder, out: Value, *items: Any, **constants: Any) -> str:
            dtype = _computing_type(items, out)
            kept = (type(None), int, float) if raw else type(None)
            terms = [item if isinstance(item, kept) else _Term(g, g.cast(item, dtype), dtype) for item in items]
            result = formula(*terms, **constants)
            is_test = out.dtype is bool_ and names[0] not in ("add", "mul", "maximum", "minimum", "abs")
            return result.name if is_test else g.convert(result.name, dtype, out.dtype)

    return register


def _direct(operator: str) -> Callable[..., _Term]:
    return lambda x, *others: getattr(x, operator)(*others)


def _is_float(x: _Term) -> bool:
    return x.dtype.is_floating_point


def _truncated(x: _Term) -> _Term:
    return (x < 0).choose(x.Ceil(), x.Floor()) if _is_float(x) else x


def _clamp(x: _Term, low: _Term | None, high: _Term | None) -> _Term:
    stored = x.g.arrays
    if _is_float(x) and all(
        each is None or (each.name in stored and not stored[each.name].ndim) for each in (low, high)
    ):
        return x.Clip(low, high)
    x = x if low is None else x.Max(low)
    return x if high is None else x.Min(high)


def _gelu(x: _Term, *, exact: bool) -> _Term:
    if x.g.opset >= 20:
        return x.Gelu(approximate="none" if exact else "tanh")
    curve = (x / math.sqrt(2)).Erf() if exact else ((x + x.Pow(3) * 0.044715) * math.sqrt(2 / math.pi)).Tanh()
    return x * (curve + 1) * 0.5


def _division(x: _Term, y: _Term, *, floor: bool, quotient: bool) -> _Term:
    rest = x.Mod(y, fmod=int(_is_float(x) or not floor))
    if floor and _is_float(x):
        rest = (rest * y.Sign() < 0).choose(rest + y, rest)
    return rest if not quotient else ((x - rest) / y).Round() if _is_float(x) else (x - rest) / y


def _standardize(x: _Term, mean: _Term, scale: _Term, weight: _Term | None, bias: _Term | None) -> _Term:
    x = (x - mean) * (scale if weight is None else scale * weight)
    return x if bias is None else x + bias


def _angle(rise: _Term, run: _Term) -> _Term:
    turn = (rise < 0).choose(-math.pi, math.pi)
    return rise.Equal(0).And(run.Equal(0)).choose(0, (rise / run).Atan() + (run < 0).choose(turn, 0))


def _expm1(x: _Term) -> _Term:
    return (x.Abs() < 1e-2).choose(x * ((x * (1 / 3) + 1) * x * 0.5 + 1), x.Exp() - 1)


def _log1p(x: _Term) -> _Term:
    return (x.Abs() < 1e-2).choose(x * ((x * (1 / 3) - 0.5) * x + 1), (x + 1).Log())


def _shifted(x: _Term, places: _Term, direction: str) -> _Term:
    """ONNX shifts only unsigned integers, and by less than their width."""
    unsigned = (each.Cast(to=code_of(dtypes.uint64)).name for each in (x, places.Max(0).Min(63)))
    moved = _Term(x.g, x.g.BitShift(*unsigned, direction=direction), x.dtype).Cast(to=code_of(x.dtype))
    return (places < 0).Or(places > 63).choose(0, moved)


def _shifted_right(x: _Term, places: _Term) -> _Term:
    moved = _shifted((x < 0).choose(-1 - x, x), places, "RIGHT")
    return (x < 0).choose(-1 - moved, moved)


_FORMULAS: dict[str, Callable[..., _Term]] = {
    **{name: _direct(operator) for name, operator in _DIRECT.items()},
    "ceil": lambda x: x.Ceil() if _is_float(x) else x,
    "floor": lambda x: x.Floor() if _is_float(x) else x,
    "round": lambda x, *, decimals: (
        (x * 10.0**decimals).Round() / 10.0**decimals if decimals else x.Round() if _is_float(x) else x
    ),
    "ne": lambda x, y: x.Equal(y).Not(),
    "isnan": lambda x: x.IsNaN() if _is_float(x) else x < x,
    "isinf": lambda x: x.IsInf() if _is_float(x) else x < x,
    "isposinf": lambda x: x.IsInf(detect_negative=0) if _is_float(x) else x < x,
    "isneginf": lambda x: x.IsInf(detect_positive=0) if _is_float(x) else x < x,
    "isfinite": lambda x: (x - x).Equal(0),
    "relu": lambda x: x.Relu() if _is_float(x) else x.Max(0),
    "clamp": _clamp,
    "hardtanh": _clamp,
    "threshold": lambda x, limit, value: x.LessOrEqual(limit).choose(value, x),
    "silu": lambda x: x * x.Sigmoid(),
    "gelu": _gelu,
    "logsigmoid": lambda x: x.Neg().Softplus().Neg(),
    "hardsigmoid": lambda x: x.HardSigmoid(alpha=1 / 6),
    "hardswish": lambda x: x.HardSwish() if x.g.opset >= 14 else x * x.HardSigmoid(alpha=1 / 6),
    "mish": lambda x: x * x.Softplus().Tanh(),
    "shrink": lambda x, radius, step: (x.Abs() > radius).choose(x - x.Sign() * step, 0),
    "rounded_division": _division,
    "integer_division": _division,
    "pow": lambda x, y, *, simple: x * x if simple == 2 else x.Pow(y),
    "lerp": lambda start, end, weight: start + (end - start) * weight,
    "trunc": _truncated,
    "frac": lambda x: x - _truncated(x),
    "inverse_deviation": lambda variance, eps: (variance + eps).Sqrt().Reciprocal(),
    "standardize": _standardize,
    "rsqrt": lambda x: x.Sqrt().Reciprocal(),
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": lambda x: x.Log() / math.log(2),
    "log10": lambda x: x.Log() / math.log(10),
    "exp2": lambda x: (x * math.log(2)).Exp(),
    "erfc": lambda x: 1 - x.Erf(),
    "logit": lambda x: (x / (1 - x)).Log(),
    "atan2": _angle,
    "hypot": lambda x, y: (x * x + y * y).Sqrt(),
    "logaddexp": lambda x, y: x.Max(y) + x.Equal(y).choose(0, (x - y).Abs().Neg()).Softplus(),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "sinc": lambda x: x.Equal(0).choose(1, (x * math.pi).Sin() / (x * math.pi)),
    "fmax": lambda x, y: (x < y).Or(x.Equal(x).Not()).choose(y, x),
    "fmin": lambda x, y: (x > y).Or(x.Equal(x).Not()).choose(y, x),
    "huber": lambda gap, delta: (gap.Abs() < delta).choose(gap * gap * 0.5, (gap.Abs() - delta * 0.5) * delta),
    "bitwise_left_shift": lambda x, places: _shifted(x, places, "LEFT"),
    "bitwise_right_shift": _shifted_right,
    "times_log": lambda x, y, *, shift: x.Equal(0).choose(0, x * (_log1p(y) if shift else y.Log())),
}
for _name, _body in _FORMULAS.items():
    _formula(_name)(_body)


@_formula("leaky_relu", raw=True)
def _leaky_relu(x: _Term, slope: Any) -> _Term:
    return x.PRelu(slope) if isinstance(slope, _Term) else x.LeakyRelu(alpha=float(slope))


@_formula("elu", raw=True)
def _elu(x: _Term, alpha: float, scale: float, rate: float) -> _Term:
    result = x.Elu(alpha=float(alpha)) if rate == 1 else (x > 0).choose(x, _expm1(x * rate) * alpha)
    return result if scale == 1 else result * scale


@_formula("softplus", raw=True)
def _softplus(x: _Term, beta: float, threshold: float) -> _Term:
    if beta == 1 and threshold >= 20:  # past that, it equals `x` in float32
        return x.Softplus()
    return (x * beta > threshold).choose(x, (x * beta).Softplus() / beta)


def _add_logical(word: str) -> None:
    @translates(f"primitive.logical_{word}", f"primitive.bitwise_{word}")
    def translate(g: Builder, out: Value, *items: Any) -> str:
        operator = word.capitalize() if out.dtype is bool_ else f"Bitwise{word.capitalize()}"
        return g.node(operator, *(g.cast(item, out.dtype) for item in items))


for _name in _LOGICAL:
    _add_logical(_name)


@translates("primitive.where")
def _where(g: Builder, out: Value, condition: Any, x: Any, y: Any) -> str:
    dtype = bool_ if out.dtype is bool_ else _computing_type((), out)
    return g.convert(g.where(g.cast(condition, bool_), g.cast(x, dtype), g.cast(y, dtype), dtype), dtype, out.dtype)


@translates("primitive.convert")
def _convert(g: Builder, out: Value, x: Any, *, like: Like) -> str:
    converted = g.cast(x, like.dtype)
    return converted if getattr(x, "shape", ()) == like.shape else g.Expand(converted, list(like.shape))


@translates("primitive.arange")
def _arange(g: Builder, out: Value, start: Any, step: Any, *, like: Like) -> str:
    dtype = dtypes.float64 if like.dtype.is_floating_point else dtypes.int64
    places = g.convert(g.Range(0, like.shape[0], 1), dtypes.int64, dtype)
    places = places if step == 1 else g.Mul(places, g.cast(step, dtype))
    return g.convert(places if start == 0 else g.Add(places, g.cast(start, dtype)), dtype, like.dtype)


@translates("primitive.linspace")
def _linspace(g: Builder, out: Value, start: Any, end: Any, last: Any, *, like: Like) -> str:
    places = _Term(g, g.Cast(g.Range(0, like.shape[0], 1), to=code_of(dtypes.float64)), dtypes.float64)
    count, first = (_Term(g, places.of(each), places.dtype) for each in (like.shape[0], start))
    return g.convert((places * (first.Neg() + end) / (count - 1).Max(1) + first).name, places.dtype, like.dtype)


def _drawn(g: Builder, operator: str, like: Like) -> _Term:
    return _Term(g, g.node(operator, g.ConstantOfShape(list(like.shape))), float32)


def _add_random(name: str, operator: str, formula: Callable[..., _Term]) -> None:
    @translates(f"primitive.{name}")
    def translate(g: Builder, out: Value, start: Any, *settings: Any, like: Like, dtype: DType) -> str:
        if like.dtype.is_complex:
            raise Lacking("complex numbers")
        result = formula(_drawn(g, operator, like), *(_Term(g, g.cast(each, float32), float32) for each in settings))
        return g.convert(result.name, bool_ if name == "bernoulli" else float32, like.dtype)


_add_random("uniform", "RandomUniformLike", lambda x, low, high: x * (high - low) + low)
_add_random("randint", "RandomUniformLike", lambda x, low, high: (x * (high - low) + low).Floor())
_add_random("normal", "RandomNormalLike", lambda x, mean, deviation: x * deviation + mean)
_add_random("bernoulli", "RandomUniformLike", lambda x, chance: x < chance)
