"""Checks on values that run as kernels, so that they do not split a compiled plan."""

from __future__ import annotations

from .._base.layout import Layout
from .._core.dispatch import call
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel import language as kl
from .._kernel.kernel import View
from .._loops.formula import Formula
from .._loops.mapping import map_formula
from .._runtime.program import Builder


@primitive(checked=True)
def _ensure(condition: Layout, *, message: str, error: type[Exception]) -> Layout:
    return condition.packed((0,))


def _holds(condition: kl.Value) -> tuple[()]:
    kl.check(condition)
    return ()


@_ensure.kernel
def _(b: Builder, out: View, condition: View, *, message: str, error: type[Exception]) -> None:
    formula = Formula.call(_holds, 1, None, [])
    map_formula(b, formula, [condition], [], condition.shape, complaint=lambda *_: error(message))


def ensure(condition: Tensor | bool, message: str, error: type[Exception] = RuntimeError) -> None:
    """Raise unless every element of `condition` is true."""
    if isinstance(condition, Tensor):
        call(_ensure, condition, message=message, error=error)
    elif not condition:
        raise error(message)
