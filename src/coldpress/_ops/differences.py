"""Finite differences, and integrals by the trapezoid rule."""

from __future__ import annotations

from typing import Any

from .._base.dtypes import bool_
from .._base.sizes import dimension, dimensions, integer, with_item
from .._core.tensor import Tensor
from .expose import Number, method, on_tensor, require_tensor
from .joining import cat

__all__ = ["cumulative_trapezoid", "diff", "gradient", "trapezoid", "trapz"]


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All but the last slice along `dim`, and all but the first."""
    pairs = max(x.size(dim) - 1, 0)
    return x.narrow(dim, 0, pairs), x.narrow(dim, x.size(dim) - pairs, pairs)


def _along(vector: Tensor, like: Tensor, dim: int) -> Tensor:
    return vector.view(with_item([1] * like.ndim, dim, len(vector)))


@method
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each slice along `dim` less the one before it, `n` times over."""
    if not input.ndim or integer("diff", "n", n) < 0:
        raise RuntimeError(f"diff: expected a dimension and n >= 0, not shape {tuple(input.shape)} and {n}")
    if n == 0:
        return input.clone()
    x = (
        input
        if prepend is None and append is None
        else cat([x for x in (prepend, input, append) if x is not None], dim)
    )
    for _ in range(min(n, x.size(dim))):
        before, after = _neighbours(x, dim)
        x = after ^ before if x.dtype is bool_ else after - before
    return x


def _trapezoids(op: str, y: Tensor, x: Tensor | None, dx: Number | None, dim: int) -> tuple[Tensor, int]:
    """Each interval's area, and the dimension that they lie along."""
    dim = dimension(op, dim, require_tensor(op, "y", y).ndim) - y.ndim
    if y.dtype is bool_ or (x is not None and dx is not None):
        raise RuntimeError(f"{op}: expected numbers, with at most one of x and dx")
    before, after = _neighbours(y, dim)
    if x is None:
        return (before + after) * ((1 if dx is None else dx) / 2), dim
    if require_tensor(op, "x", x).ndim == 1 and len(x) != y.shape[dim]:
        raise RuntimeError(f"{op}: x has {len(x)} points, but y has {y.shape[dim]} along dimension {dim}")
    points = _along(x, y, dim + y.ndim) if x.ndim == 1 else x.view((1,) * (y.ndim - x.ndim) + x.shape)
    return (before + after) * diff(points, dim=dim) / 2, dim


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """The integral along `dim` of samples `y`, which are taken at the points `x`, or `dx` apart."""
    areas, dim = _trapezoids("trapezoid", y, x, dx, dim)
    return areas.sum(dim) if y.shape[dim] else y.sum(dim, dtype=y.dtype)


def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1) -> Tensor:
    """`trapezoid` up to each sample after the first."""
    areas, dim = _trapezoids("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(dim)


trapz = trapezoid


def _derivative(y: Tensor, spacing: Any, dim: int, edge_order: int) -> Tensor:
    """At each point, the slope of the parabola through it and its neighbours."""
    count = y.shape[dim]
    if count <= edge_order:
        raise RuntimeError(f"gradient: edge_order {edge_order} needs more than {count} points along dimension {dim}")
    if not isinstance(spacing, Tensor) or not spacing.ndim:
        slopes, share = diff(y, dim=dim) / spacing, y.new_full((), 0.5, dtype=float)
    elif spacing.shape == (count,):
        steps = _along(diff(spacing), y, dim)
        left, right = _neighbours(steps, dim)
        slopes, share = diff(y, dim=dim) / steps, left / (left + right)
    else:
        raise RuntimeError(f"gradient: coordinates {tuple(spacing.shape)} must be a vector of {count} points")
    bends = diff(slopes, dim=dim)
    middle = _neighbours(slopes, dim)[0] + bends * share
    first, last = slopes.narrow(dim, 0, 1), slopes.narrow(dim, -1, 1)
    if edge_order == 2:  # a parabola's slopes at the ends of a chord average to the chord's
        first, last = 2 * first - middle.narrow(dim, 0, 1), 2 * last - middle.narrow(dim, -1, 1)
    return cat([first, middle, last], dim)


@on_tensor
def gradient(input: Tensor, *, spacing: Any = None, dim: Any = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """Estimates of the derivative along each of `dim`. `spacing` is a step, or a step or coordinates for each."""
    dims = range(input.ndim) if dim is None else dimensions("gradient", dim, input.ndim)
    spacings = spacing if isinstance(spacing, (list, tuple)) else [1 if spacing is None else spacing] * len(dims)
    if edge_order not in (1, 2) or len(spacings) != len(dims):
        raise RuntimeError(
            f"gradient: expected edge_order 1 or 2 and {len(dims)} spacings, not {edge_order} and {len(spacings)}"
        )
    return tuple(_derivative(input, step, along, edge_order) for step, along in zip(spacings, dims))
