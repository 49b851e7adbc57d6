"""Ops that work element by element."""

from .base import (
    ALIKE,
    DIVIDED,
    EVERYTHING,
    EXACT,
    FLOATS,
    INTEGERS,
    NUMBERS,
    ONE,
    PAIRS,
    POSITIVE,
    function,
    in_place,
    mask,
    positive,
    record,
)

for name in ("exp", "expm1", "sin", "cos", "tan", "tanh", "sigmoid", "erf"):
    record(name, function(name), ONE, (*FLOATS, "int64"), extremes=True)
for name in ("log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal"):
    record(name, function(name), POSITIVE, (*FLOATS, "int64"), extremes=True)
for name in ("neg", "abs", "sign", "floor", "ceil", "trunc", "round", "square", "relu"):
    record(name, function(name), ONE, NUMBERS, extremes=True)
for name in ("isnan", "isinf", "isfinite", "logical_not"):
    record(name, function(name), ONE, EVERYTHING, extremes=True)
for name in ("relu", "relu6", "leaky_relu", "hardtanh", "elu", "silu", "gelu", "softplus", "logsigmoid"):
    record(f"F.{name}", function(f"F.{name}"), ONE)
record("F.gelu tanh", function("F.gelu", approximate="tanh"), ONE)
record("F.relu in place", lambda T, x: T.nn.functional.relu(x * 2, inplace=True), ONE)
record("F.leaky_relu in place", lambda T, x: T.nn.functional.leaky_relu(x * 2, 0.2, inplace=True), ONE)
for name in ("exp_", "tanh_", "neg_", "zero_"):
    record(name, in_place(name), ONE)

for name in ("add", "mul", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"):
    record(name, function(name), PAIRS, EVERYTHING, extremes=True)
for name in ("logical_and", "logical_or", "logical_xor"):
    record(name, function(name), PAIRS, ("float32", "int64", "bool"))
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    record(name, function(name), PAIRS, (*INTEGERS, "bool"))
record("bitwise_not", function("bitwise_not"), ONE, (*INTEGERS, "bool"))
record("sub", function("sub"), PAIRS, NUMBERS, extremes=True)
record("sub alpha", function("sub", alpha=2), PAIRS, NUMBERS)
record("div", function("div"), DIVIDED, NUMBERS, extremes=True)
for mode in ("floor", "trunc"):
    record(f"div {mode}", function("div", rounding_mode=mode), DIVIDED, EXACT, extremes=True)
record("floor_divide", lambda T, x, y: T.floor_divide(x.detach(), -y.detach()), DIVIDED, ("float32", "int64"))
for name in ("remainder", "fmod"):
    record(name, function(name), DIVIDED, EXACT)
    record(f"{name} negative", lambda T, x, y, name=name: getattr(T, name)(x, -y), DIVIDED, ("float32", "int64"))
record("pow", function("pow"), [[positive(*a), b] for a, b in PAIRS], NUMBERS, extremes=True)
record("pow of numbers", lambda T, x: [x**2, x**3, x**0.5, x**-1.0, x**1.7, x**0, 2**x], POSITIVE, (*FLOATS, "int64"))
record(
    "with numbers",
    lambda T, x: [x + 2, 1.5 - x, x * True, 3 / x, x.detach() // 2, x % 2, x > 1, +x],
    POSITIVE,
    EXACT,
    smooth=False,
)
for name in ("add_", "sub_", "mul_", "div_", "copy_"):
    record(name, in_place(name), [[a, positive(*b)] for a, b in [*ALIKE, [(4, 9), (9,)]]])
record("fill_", in_place("fill_", 2), ONE, EVERYTHING)
TRIPLES = [[a, b, positive(*b)] for a, b in PAIRS]
record("lerp", function("lerp"), TRIPLES)
record("addcmul", function("addcmul", value=0.5), TRIPLES)
record("addcdiv", function("addcdiv", value=2), TRIPLES)
record(
    "clamp",
    lambda T, x: [x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(1), x.clamp(2, 1)],
    ONE,
    EXACT[:-1],
    extremes=True,
)
record("clamp by tensors", function("clamp"), TRIPLES)
record("where", function("where"), [[mask(*a), a, b] for a, b in PAIRS], EVERYTHING)
record("masked_fill", function("masked_fill", 2), [[a, mask(*b)] for a, b in PAIRS], EVERYTHING)
record("isclose", function("isclose", atol=1), ALIKE, ("float32", "int64"), extremes=True)
record("equal", lambda T, x, y: [T.tensor(T.equal(x, y)), T.tensor(T.allclose(x, x))], ALIKE[2:], ("float32",))
record(
    "to", lambda T, x: [x.to(getattr(T, dtype), copy=True) for dtype in EVERYTHING], POSITIVE, EVERYTHING, smooth=False
)
record("clone", function("clone"), [*ONE, [(70, 67)]], EVERYTHING)
record("contiguous", lambda T, x: x.transpose(0, -1).contiguous() * 1, [[(70, 67)], [(5, 3, 9)], [(4, 2, 130)]], EXACT)
record("channels_last", lambda T, x: x.clone(memory_format=T.channels_last), [[(2, 9, 3, 5)], [(1, 3, 1, 1)]])
