"""Inverse, hyperbolic and special functions, and the parts of numbers."""

from .base import (
    ALIKE,
    FLOATS,
    INTEGERS,
    NUMBERS,
    ONE,
    PAIRS,
    Data,
    composed,
    function,
    positive,
    record,
)  # fmt: skip

WIDE = ("float32", "float64")
LINE, TWO = [[(37,)], [()]], [[(3, 19), (19,)], [(), ()]]


def within(low, high):
    return [[Data((37,), low, high)], [Data((), low, high)]]


for name in ("asin", "acos", "atanh", "erfinv"):
    record(name, function(name), within(-0.9, 0.9), FLOATS[:3], extremes=True)
for name in ("atan", "sinh", "cosh", "asinh", "deg2rad", "rad2deg", "exp2", "erfc", "i0"):
    record(name, function(name), LINE, (*WIDE, "int64"), extremes=name != "i0")
record("sinc", function("sinc"), LINE, WIDE)
record("acosh", function("acosh"), within(1.2, 9), WIDE, extremes=True)
record("frac", function("frac"), LINE, WIDE, extremes=True)
record("logit", function("logit"), within(0.1, 0.9), WIDE, extremes=True)
composed("logit eps", function("logit", 0.2), LINE)
for name in ("lgamma", "digamma"):
    record(
        name,
        function(name),
        [*within(0.1, 20), [Data((9,), -2.9, -2.1)]],
        WIDE[: 1 + (name == "lgamma")],
        extremes=True,
    )
record("polygamma", lambda T, x: [T.polygamma(2, x), x.polygamma(3), x.clone().polygamma_(4)], within(0.5, 20), WIDE)
composed("mvlgamma", function("mvlgamma", 3), within(1.5, 9))

for name in ("atan2", "hypot", "logaddexp", "logaddexp2", "copysign", "fmax", "fmin"):
    record(name, function(name), TWO, WIDE, extremes=name != "copysign")
record("xlogy", function("xlogy"), [[a, positive(*b)] for a, b in TWO], WIDE, extremes=True)
for name in ("igamma", "igammac"):
    record(name, function(name), [[positive(*a, learns=False), positive(*b)] for a, b in TWO], WIDE)
for name in ("isposinf", "isneginf", "signbit"):
    record(name, function(name), LINE, ("float32", "float16", "int64", "bool"), extremes=True)
record("nextafter", function("nextafter"), TWO, extremes=True)
record("frexp", function("frexp"), LINE, FLOATS[:3], extremes=True, smooth=False)
composed("ldexp", function("ldexp"), PAIRS)
composed("float_power", function("float_power"), [[positive(*a), b] for a, b in PAIRS], WIDE)
composed("nan_to_num", function("nan_to_num", 1.5, neginf=-7.0), ONE, NUMBERS, extremes=True)
composed("heaviside", lambda T, x, y: T.heaviside(x.detach().round(), y.detach()), ALIKE, NUMBERS)
composed("round decimals", lambda T, x: [x.round(decimals=1), T.round(x * 50, decimals=-1)], ONE, WIDE)
composed("rsub", function("rsub", alpha=2), PAIRS, NUMBERS)
for name in ("bitwise_left_shift", "bitwise_right_shift"):
    record(name, function(name), [[Data((37,), -99, 99), Data((37,), -2, 70)]], INTEGERS)
for name in ("gcd", "lcm"):
    record(name, function(name), [[Data((37,), -15, 15), Data((37,), -15, 15)]], INTEGERS)
composed("shift operators", lambda T, x: [x << 2, x >> 1, 1 << abs(x)], ONE, INTEGERS)

for name in ("erfcx", "log_ndtr"):
    record(f"special.{name}", function(f"special.{name}"), LINE, WIDE, extremes=True)
for name in ("ndtri", "entr"):
    record(f"special.{name}", function(f"special.{name}"), within(0.02, 0.98), WIDE, extremes=True)
for name in ("i0e", "i1", "i1e", "ndtr"):
    composed(f"special.{name}", function(f"special.{name}"), within(-30, 30), WIDE)
composed("special.xlog1py", function("special.xlog1py"), [[a, positive(*b)] for a, b in TWO], extremes=True)
record("special.zeta", function("special.zeta"), [[Data((19,), 1.5, 5, learns=False), positive(19)]], WIDE)
record("special.bessel_j0", function("special.bessel_j0"), within(-40, 40), ("float32",))
record(
    "special.legendre_polynomial_p",
    function("special.legendre_polynomial_p"),
    [[(19,), Data((19,), -1, 7)]],
    WIDE,
    smooth=False,
)
