"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

from .._base import dtypes
from .._base.layout import Layout
from .._base.sizes import broadcast
from .._core.dispatch import apply
from .._core.primitive import primitive
from .._core.tensor import Tensor
from .._kernel.kernel import View
from .._loops.mapping import map_body
from .._loops.reducing import reduce_body
from .._runtime.program import Builder
from .expose import attach, method, on_tensor, operand, optional_tensor, require_same_dtype, require_tensor

__all__ = ["bmm", "dot", "matmul", "mm", "mv", "outer"]


Flips = tuple[bool, bool]


def flipped(matrix: Any, flip: bool) -> Any:
    """A layout or a view, with its last two dimensions exchanged if `flip`."""
    if not flip:
        return matrix
    shape, strides = ((*items[:-2], items[-1], items[-2]) for items in (matrix.shape, matrix.strides))
    return matrix.restrided(shape, strides) if isinstance(matrix, View) else matrix.viewed(shape, strides)


@primitive(name="matmul")
def product(x: Layout, y: Layout, bias: Layout | None, *, flips: Flips) -> Layout:
    """(*batch, rows, depth) times (*batch, depth, columns), plus a bias of (columns,).

    `flips` says which operands are given transposed. That spares a linear layer and its gradients all views.
    """
    x, y = flipped(x, flips[0]), flipped(y, flips[1])
    require_same_dtype("matmul", input=x, other=y, bias=bias)
    if x.dtype is dtypes.bool_:
        raise NotImplementedError("matmul is not supported for bool tensors; convert them with .to()")
    if x.shape[-1] != y.shape[-2] or x.shape[:-2] != y.shape[:-2]:
        raise RuntimeError(f"matmul: shapes {tuple(x.shape)} and {tuple(y.shape)} cannot be multiplied")
    return x.packed((*x.shape[:-1], y.shape[-1]))


@product.kernel
def _(b: Builder, out: View, x: View, y: View, bias: View | None, *, flips: Flips) -> None:
    x, y = flipped(x, flips[0]), flipped(y, flips[1])
    shape = (*out.shape, x.shape[-1])
    rows = x.restrided(shape, (*x.strides[:-1], 0, x.strides[-1]))
    columns = y.restrided(shape, (*y.strides[:-2], 0, y.strides[-1], y.strides[-2]))
    reduce_body(b, "sum", lambda u, v: u * v, [rows, columns], [out.restrided((*out.shape, 1), (*out.strides, 0))])
    if bias is not None:
        map_body(b, lambda u, v: u + v, [out, bias], [out])


def _multiply(x: Tensor, y: Tensor, bias: Tensor | None = None, flips: Flips = (False, False)) -> Tensor:
    return apply(product, (x, y, bias), (("flips", flips),))


def _operand_gradient(like: Layout, flip: bool, x: Tensor, y: Tensor, flips: Flips) -> Tensor:
    """A product, transposed if `flip`. It lies in memory as `like` does, so that a weight's gradient needs no copy."""
    by_columns = like.strides[-2] == 1 and like.strides[-1] != 1
    result = _multiply(x, y, None, flips) if flip == by_columns else _multiply(y, x, None, (not flips[1], not flips[0]))
    return result.mT if by_columns else result


product.gradients(
    x=lambda grad, y, layouts, flips: _operand_gradient(layouts[0], flips[0], grad, y, (False, not flips[1])),
    y=lambda grad, x, layouts, flips: _operand_gradient(layouts[1], flips[1], x, grad, (not flips[0], False)),
    bias=lambda grad: grad,
)


def _rows_times_matrix(x: Tensor, matrix: Tensor, bias: Tensor | None = None, flip: bool = False) -> Tensor:
    """All of `x`'s leading dimensions count as rows of one large product."""
    shape = x._layout.shape
    if len(shape) == 2:
        return _multiply(x, matrix, bias, (False, flip))
    result = _multiply(x.reshape(math.prod(shape[:-1]), shape[-1]), matrix, bias, (False, flip))
    return result.view((*shape[:-1], result.shape[1]))


@method
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and batches."""
    left, right = input._layout.shape, require_tensor("matmul", "other", other)._layout.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise RuntimeError(f"matmul: shapes {tuple(left)} and {tuple(right)} cannot be multiplied")
    if len(right) == 2:
        return _rows_times_matrix(input, other)
    if len(right) == 1:
        return _rows_times_matrix(input, other.unsqueeze(1)).squeeze(-1)
    if len(left) == 1:
        return matmul(input.unsqueeze(0), other).squeeze(-2)
    if left[:-2] != right[:-2]:
        batch = broadcast("matmul", [left[:-2], right[:-2]])
        input, other = input.expand((*batch, *left[-2:])), other.expand((*batch, *right[-2:]))
    return _multiply(input, other)


def _operator(input: Tensor, other: Any) -> Tensor:
    return matmul(input, operand("matmul", other))


def _reflected(input: Tensor, other: Any) -> Tensor:
    return matmul(operand("matmul", other), input)


attach(_operator, "__matmul__")
attach(_reflected, "__rmatmul__")


def _of_ranks(op: str, x: Tensor, y: Tensor, *ranks: int) -> Tensor:
    if (require_tensor(op, "each operand", x).ndim, require_tensor(op, "each operand", y).ndim) != ranks:
        raise RuntimeError(
            f"{op}: expected {ranks[0]} and {ranks[1]} dimensions, not {tuple(x.shape)} and {tuple(y.shape)}"
        )
    return _multiply(x, y) if ranks[1] > 1 else matmul(x, y)


@method
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _of_ranks("mm", input, mat2, 2, 2)


@method
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    return _of_ranks("bmm", input, mat2, 3, 3)


@method
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector."""
    return _of_ranks("mv", input, vec, 2, 1)


@method
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return _of_ranks("dot", input, tensor, 1, 1)


@method
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """`out[i, j] = input[i] * vec2[j]`."""
    if (input.ndim, require_tensor("outer", "vec2", vec2).ndim) != (1, 1):
        raise RuntimeError(f"outer: expected two vectors, not shapes {tuple(input.shape)} and {tuple(vec2.shape)}")
    return input.unsqueeze(1) * vec2


@on_tensor
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`, for an input of (*, in_features) and a weight of (out_features, in_features)."""
    if input._is_deferred:
        return input._linear(_linear, weight, bias)  # type: ignore[attr-defined]
    return _linear(input, weight, bias)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    shape, weight_shape = input._layout.shape, require_tensor("linear", "weight", weight)._layout.shape
    if not shape or len(weight_shape) not in (1, 2) or shape[-1] != weight_shape[-1]:
        raise RuntimeError(
            f"linear: input {tuple(shape)} and weight {tuple(weight_shape)} must end with the same number of features"
        )
    optional_tensor("linear", "bias", bias)
    if len(weight_shape) == 2 and (bias is None or bias._layout.shape == (weight_shape[0],)):
        return _rows_times_matrix(input, weight, bias, flip=True)
    result = matmul(input, weight.t())
    return result if bias is None else result + bias
