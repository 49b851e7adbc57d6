"""The sums that a norm and its gradient need, in one pass. A plan can leave them to the kernel that makes the values.

They are float64, where the difference between the mean square and the mean's square keeps all of float32's precision.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.dtypes import float64
from .._base.layout import Layout
from .._base.sizes import Shape
from .._core.primitive import Params, Primitive
from .._kernel.kernel import View
from .._kernel.language import Value
from .._loops.formula import Formula, Term
from .._loops.reducing import reduce_formula
from .._runtime.program import Builder
from .reductions import kept_shape


def _summands(x: Value, y: Value | None, centre: Value | None) -> tuple[Value, Value]:
    wide = x.to(float64)
    return wide, wide * wide if y is None else (x * (y - centre)).to(float64)


class _Sums(Primitive):
    """It has a term, as an elementwise primitive does, whose results are what it adds up."""

    def term(self, inputs: Sequence[Any] = (), params: Params = ()) -> Term:
        return Term(_summands, (0, 1, 2), (None,) * 3, (float64, float64))

    def extra_operands(self, shape: Shape) -> list[Any]:
        return []


def _moments(x: Layout, y: Layout | None, centre: Layout | None, *, dims: Shape) -> tuple[Layout, Layout]:
    """The sums of `x` and of `x * (y - centre)`; or without `y`, of `x` and its square."""
    return (x.packed(kept_shape(x.shape, dims), float64),) * 2


moments = _Sums(_moments, outputs=("first", "second"))


@moments.kernel
def add_up(b: Builder, first: View, second: View, x: View, y: Any, centre: Any, *, dims: Shape = ()) -> None:
    reduce_formula(b, "sum", Formula.of(moments.term()), [x, y, centre], [first, second], x.shape, None)
