"""The ways in which reductions and scans combine values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base import dtypes
from .._base.dtypes import DType, float64
from .._kernel import language as kl

COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": lambda a, b: a + b,
    "prod": lambda a, b: a * b,
    "max": kl.maximum,
    "min": kl.minimum,
}


def accumulator_type(how: str, dtype: DType) -> DType:
    widens = dtype._inexact and how in ("sum", "prod")
    return dtypes.promote_types(dtype, float64) if widens else dtypes.arithmetic_type(dtype)


def neutral(how: str, dtype: DType) -> Any:
    lowest, highest = dtypes.value_range(dtype)
    return {"sum": 0, "prod": 1, "max": lowest, "min": highest}[how]
