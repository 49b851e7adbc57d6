"""The kernel language in one namespace, imported as `kl`. `docs/kernels.md` teaches it."""

from .._base.target import Target
from . import ir
from .buffers import Buffer, Pointer, dot, is_constant, scratch, table
from .control import Variable, check, forever, leave_if, nest, parallel, parallel_runs, show, unravel, when
from .control import loop as range
from .kernel import Fixed, Scalar, View, kernel
from .maths import erf, exp, expm1, fmod, integer_power, log, log1p, log2, power, sigmoid, tanh
from .trigonometry import cos, sin
from .values import (
    Complex,
    Value,
    as_value,
    ceil,
    constant,
    copysign,
    floor,
    fma,
    isnan,
    maximum,
    minimum,
    rint,
    splat,
    sqrt,
    trunc,
    where,
)
from .vectors import any_lane, extract, fold_lanes, from_lanes, lane_numbers, shuffle, transpose


def target() -> Target:
    """The processor that the kernel being traced is for."""
    return ir.current().target
