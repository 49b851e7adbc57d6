"""The kernel language, and the two ways to make an op with it. `docs/custom-ops.md` teaches them.

from coldpress import kernels as kl
"""

from ._base.dtypes import DType as _DType
from ._base.dtypes import arithmetic_type as _arithmetic_type
from ._kernel.language import (
    Buffer,
    Pointer,
    Value,
    Variable,
    any_lane,
    as_value,
    ceil,
    check,
    constant,
    copysign,
    cos,
    erf,
    exp,
    expm1,
    floor,
    fma,
    fmod,
    fold_lanes,
    forever,
    isnan,
    lane_numbers,
    leave_if,
    log,
    log1p,
    log2,
    maximum,
    minimum,
    nest,
    parallel,
    power,
    range,
    rint,
    scratch,
    show,
    sigmoid,
    sin,
    splat,
    sqrt,
    table,
    tanh,
    trunc,
    when,
    where,
)  # fmt: skip
from ._kernel.language import target as _target
from ._ops.custom import Op, Spec, op, pointwise

__all__ = [
    "Buffer", "Op", "Pointer", "Spec", "Value", "Variable", "any_lane", "as_value", "ceil", "check", "constant",
    "copysign", "cos", "erf", "exp", "expm1", "floor", "fma", "fmod", "fold_lanes", "forever", "isnan", "lane_numbers",
    "lanes", "leave_if", "log", "log1p", "log2", "maximum", "minimum", "nest", "op", "parallel", "pointwise", "power",
    "range", "rint", "scratch", "show", "sigmoid", "sin", "splat", "sqrt", "table", "tanh", "trunc", "when", "where",
]  # fmt: skip


def lanes(dtype: _DType) -> int:
    """How many values of `dtype` a vector holds, on the processor that the kernel is being compiled for."""
    return _target().lanes(_arithmetic_type(dtype))
