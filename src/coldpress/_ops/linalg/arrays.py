"""The factorisations that NumPy lacks, or whose failures it does not locate. They work on batches of arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


class LinAlgError(RuntimeError):
    """A matrix is singular, is not positive definite, or holds values that a decomposition cannot take."""

    __module__ = "coldpress.linalg"


def raise_if_failed(op: str | None, info: Array, problem: str) -> None:
    """`problem` has a place for the first code in `info` that is not zero. With no `op`, failures pass."""
    if op is not None and info.any():
        element = int(np.flatnonzero(info)[0])
        where = f"(batch element {element}) " if info.ndim else ""
        raise LinAlgError(f"{op}: {where}{problem.format(info.flat[element])}")


def finite(op: str, a: Array) -> Array:
    """LAPACK's iterations may never end on other values."""
    if not np.isfinite(a).all():
        raise LinAlgError(
            f"{op}: the algorithm failed to converge because the input matrix contained non-finite values"
        )
    return a


def widened(a: Array) -> Array:
    """A copy in double precision, in which NumPy's own routines also work."""
    return a.astype(np.promote_types(a.dtype, np.float64))


def adjoint(a: Array) -> Array:
    return a.swapaxes(-1, -2).conj()


def first_failure(failed: Array) -> Array:
    """Along the last dimension, the first place that is true, counting from 1; or 0."""
    return np.concatenate([np.zeros_like(failed, shape=(*failed.shape[:-1], 1)), failed], -1).argmax(-1)


def substitute(a: Array, b: Array, upper: bool, unit: bool) -> None:
    """Overwrite `b` with the solution of a triangular system. Halving it leaves nearly all the work to products."""
    size = a.shape[-1]
    if size > 1:
        first, second = (slice(size // 2), slice(size // 2, size))[:: -1 if upper else 1]
        substitute(a[..., first, first], b[..., first, :], upper, unit)
        b[..., second, :] -= a[..., second, first] @ b[..., first, :]
        substitute(a[..., second, second], b[..., second, :], upper, unit)
    elif size and not unit:
        b /= a


def cholesky(a: Array) -> tuple[Array, Array]:
    """The factor of the lower triangle, and the order of the first leading minor that is not positive."""
    try:
        factor = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        factor = np.zeros_like(widened(a))
        for j in range(a.shape[-1]):
            column = a[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None].conj())[..., 0]
            factor[..., j:, j] = column / np.sqrt(column[..., :1].real)
    return factor, first_failure(~(factor.diagonal(0, -2, -1).real > 0))


def _size(a: Array) -> Array:
    """LAPACK's measure of a pivot."""
    return abs(a.real) + abs(a.imag)


def lu(a: Array) -> tuple[Array, Array, Array]:
    """Elimination with partial pivoting: both factors in one matrix, the row exchanges from 1, the first zero pivot."""
    *batch, rows, columns = a.shape
    work, steps = widened(a).reshape(math.prod(batch), rows, columns), min(rows, columns)
    pivots, each = np.zeros((len(work), steps), np.int64), np.arange(len(work))

    def carry(start: int, middle: int, stop: int) -> None:
        """Apply the eliminations of the columns before `middle` to those after it."""
        done, later = slice(start, middle), slice(middle, stop)
        substitute(work[:, done, done], work[:, done, later], upper=False, unit=True)
        work[:, middle:, later] -= work[:, middle:, done] @ work[:, done, later]

    def eliminate(start: int, stop: int) -> None:
        if stop - start > 1:
            middle = (start + stop) // 2
            eliminate(start, middle)
            carry(start, middle, stop)
            eliminate(middle, stop)
        elif stop > start:
            best = pivots[:, start] = start + _size(work[:, start:, start]).argmax(1)
            work[each, start], work[each, best] = work[each, best], work[each, start]
            pivot = work[:, start, start, None]
            work[:, start + 1 :, start] /= np.where(pivot == 0, 1, pivot)

    eliminate(0, steps)
    carry(0, steps, columns)
    packed = work.reshape(a.shape)
    return packed, pivots.reshape(*batch, steps) + 1, first_failure(packed.diagonal(0, -2, -1) == 0)


def row_order(op: str, pivots: Array, rows: int) -> Array:
    """Which row is at each place after the exchanges."""
    if ((pivots < 1) | (pivots > rows)).any():
        raise RuntimeError(f"{op}: pivots must be from 1 to {rows}, not from {pivots.min()} to {pivots.max()}")
    order = np.tile(np.arange(rows), (*pivots.shape[:-1], 1))
    for place in range(pivots.shape[-1]):
        other, here = pivots[..., place, None] - 1, order[..., place, None].copy()
        order[..., place, None] = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, here, -1)
    return order


def solve(a: Array, b: Array) -> tuple[Array, Array]:
    """The solution, and the first zero pivot. Where there is one, the solution is not finite."""
    try:
        return np.linalg.solve(a, b), np.zeros(a.shape[:-2], np.int32)
    except np.linalg.LinAlgError:
        packed, pivots, info = lu(a)
        x = np.take_along_axis(widened(b), row_order("solve", pivots, a.shape[-1])[..., None], -2)
        substitute(packed, x, upper=False, unit=True)
        substitute(packed, x, upper=True, unit=False)
        return x, info


def _krylov_basis(gram: Array) -> Array:
    """Lanczos's vectors, from the first unit vector on, as rows. Any after a breakdown are arbitrary."""
    basis = np.zeros_like(gram)
    basis[..., 0, 0] = 1
    for step in range(1, gram.shape[-1]):
        known, vector = basis[..., :step, :], basis[..., step - 1 : step, :] @ gram
        for _ in range(2):
            vector = vector - vector @ adjoint(known) @ known
        basis[..., step : step + 1, :] = np.nan_to_num(vector / np.linalg.norm(vector, axis=-1, keepdims=True))
    return basis


def full_svd(a: Array) -> tuple[Array, Array, Array]:
    """Any orthonormal vectors may complete the longer side, and LAPACKs differ. PyTorch mostly gives these.

    They are the rest of the Householder reflections that make a tall matrix triangular, or a wide one bidiagonal.
    """
    rows, columns = a.shape[-2:]
    if abs(rows - columns) < 2 or not a.size:
        return np.linalg.svd(a)
    u, s, vh = np.linalg.svd(widened(a), full_matrices=False)
    scales = np.nan_to_num(s / s[..., :1])[..., None]

    def completed(vectors: Array, mixture: Array) -> Array:
        reflections = np.linalg.qr(vectors @ np.linalg.qr(mixture)[0], "complete")[0]
        return np.concatenate([vectors, reflections[..., s.shape[-1] :]], -1)

    if rows > columns:
        return completed(u, scales * vh), s, vh
    left = scales * adjoint(u)
    return u, s, adjoint(completed(adjoint(vh), left @ adjoint(_krylov_basis(adjoint(left) @ left))))


def _mirrored(a: Array, hermitian: bool) -> Array:
    return a.T.conj() if hermitian else a.T


def _symmetric_pivot(rest: Array) -> tuple[int, int]:
    """Bunch and Kaufman's choice: the size of the next diagonal block, and the row that becomes its last."""
    threshold, corner, below = (1 + math.sqrt(17)) / 8, _size(rest[0, 0]), _size(rest[1:, 0])
    if not corner < threshold * below.max(initial=0):
        return 1, 0
    row = 1 + int(below.argmax())
    in_row = np.delete(_size(rest[row]), row).max()
    if corner * in_row >= threshold * below.max() ** 2:
        return 1, 0
    return 1 if _size(rest[row, row]) >= threshold * in_row else 2, row


def ldl(a: Array, hermitian: bool) -> tuple[Array, Array, Array]:
    """In LAPACK's form: the factors in the lower triangle, the exchanges (negative for a 2 by 2 block), a failure."""
    packed, pivots, singular = widened(a), np.zeros(a.shape[:-1], np.int64), np.zeros(a.shape[:-1], bool)
    for index in np.ndindex(a.shape[:-2]):
        work, k = packed[index], 0
        work[:] = np.tril(work) + _mirrored(np.tril(work, -1), hermitian)
        while k < len(work):
            rest = work[k:, k:]
            size, row = _symmetric_pivot(rest)
            rest[[size - 1, row]] = rest[[row, size - 1]]
            rest[:, [size - 1, row]] = rest[:, [row, size - 1]]
            pivots[index][k : k + size] = (k + row + 1) * (1 if size == 1 else -1)
            singular[index][k] = size == 1 and rest[0, 0] == 0
            if not singular[index][k]:
                rest[size:, :size] = solve(rest[:size, :size].T, rest[size:, :size].T)[0].T
                rest[size:, size:] -= rest[size:, :size] @ rest[:size, size:]
            k += size
    return np.tril(packed), pivots, first_failure(singular)


def ldl_solve(packed: Array, pivots: Array, b: Array, hermitian: bool) -> Array:
    result, order = widened(b), packed.shape[-1]
    for index in np.ndindex(b.shape[:-2]):
        factors, x, steps, k = packed[index], result[index], [], 0
        while k < order:
            pivot = int(pivots[index][k])
            stop = k + 1 + (pivot < 0)
            if not stop <= abs(pivot) <= order:
                raise RuntimeError(f"linalg.ldl_solve: pivot {pivot} cannot stand at place {k + 1} of {order}")
            steps.append((k, stop, [stop - 1, abs(pivot) - 1]))
            k = stop
        for k, stop, exchanged in steps:
            x[exchanged] = x[exchanged[::-1]]
            x[stop:] -= factors[stop:, k:stop] @ x[k:stop]
            block = factors[k:stop, k:stop]
            x[k:stop] = solve(np.tril(block) + _mirrored(np.tril(block, -1), hermitian), x[k:stop])[0]
        for k, stop, exchanged in reversed(steps):
            x[k:stop] -= _mirrored(factors[stop:, k:stop], hermitian) @ x[stop:]
            x[exchanged] = x[exchanged[::-1]]
    return result
