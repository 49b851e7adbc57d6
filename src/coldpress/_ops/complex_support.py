"""Which primitives take complex tensors. Any other refuses them by name.

The gradient of a real loss with respect to `z` is `dL/dRe(z) + i dL/dIm(z)`, as in PyTorch. For a holomorphic op that
is the real formula with the derivative conjugated, which the tape arranges.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base.dtypes import DType
from .._core.primitive import REGISTRY
from .._kernel import complex_maths
from .._kernel.values import Complex, Value
from . import arithmetic, complex_numbers, indexing, maths, products, reductions, scans, trigonometry  # noqa: F401
from .elementwise import Elementwise, promoted

__all__: list[str] = []


def _to_magnitude(op: str, inputs: Sequence[Any]) -> tuple[Any, DType]:
    cast, dtype = promoted(op, inputs)
    return cast, dtype.to_real()


def _power(x: Complex, y: Complex, *, simple: float | None) -> Value:
    exact: dict[Any, Any] = {1: lambda: x, 2: lambda: x * x, 3: lambda: x * x * x, -1: lambda: 1 / x}
    return exact[simple]() if simple in exact else complex_maths.power(x, y)


# Each is linear with real coefficients, or has no gradient, so nothing needs conjugating.
for _name in (
    "add", "sub", "neg", "convert", "where", "eq", "ne", "isnan", "logical_and", "logical_or", "logical_xor",
    "logical_not", "sum", "mean", "cumsum", "cat", "stack", "flip", "take", "put", "complex", "conj",
):  # fmt: skip
    REGISTRY[_name].allow_complex(holomorphic=False)
for _name in ("mul", "div", "reciprocal", "prod", "running", "recurrence", "matmul"):
    REGISTRY[_name].allow_complex(holomorphic=True)
_BODIES: dict[str, Any] = {
    **{name: getattr(complex_maths, name) for name in complex_maths.FUNCTIONS},
    "pow": _power,
    "isinf": lambda x: (abs(x.real) == math.inf) | (abs(x.imag) == math.inf),
    "isfinite": lambda x: (abs(x.real) < math.inf) & (abs(x.imag) < math.inf),
    "abs": lambda x: abs(x),
}
for _name, _body in _BODIES.items():
    _primitive = REGISTRY[_name]
    assert isinstance(_primitive, Elementwise)
    _primitive.allow_complex(holomorphic=_name != "abs")
    _primitive.complex_body = _body
    if _name == "abs":
        _primitive.complex_promotion = _to_magnitude
