"""Checks of values that do not interrupt a compiled plan, as reading the values would."""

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
def _ensure(condition: Layout, *, error: type[Exception], message: str) -> Layout:
    return condition.packed((0,))


def _check(condition: kl.Value) -> tuple[()]:
    kl.check(condition)
    return ()


@_ensure.kernel
def _(b: Builder, out: View, condition: View, *, error: type[Exception], message: str) -> None:
    formula = Formula.call(_check, 1, None, [])
    map_formula(b, formula, [condition], [], condition.shape, complaint=lambda *_: error(message))


def ensure(condition: Tensor, error: type[Exception], message: str) -> None:
    """Raise `error(message)` unless the bool tensor `condition` holds everywhere."""
    call(_ensure, condition, error=error, message=message)
