"""Normal distributions over vectors."""

from __future__ import annotations

import math
from typing import Any

import coldpress
from coldpress import Tensor, linalg

from .._base.sizes import broadcast
from . import constraints
from ._base import Distribution, normal
from ._location_scale import LOG_ROOT_TWO_PI
from .utils import diagonals, lazy_property


def _times_vectors(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors.unsqueeze(-2) @ matrices.mT).squeeze(-2)


def _inverse_of_triangle(factor: Tensor) -> Tensor:
    return linalg.solve_triangular(
        factor, coldpress.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device), upper=False
    )


class Gaussian(Distribution):
    """A subclass gives `_half_log_determinant`, `_squared_distance` and `_factor`, the covariance's Cholesky factor."""

    support, has_rsample = constraints.real_vector, True
    loc: Tensor
    _factor: Any
    _half_log_determinant: Any
    _squared_distance: Any
    mean = mode = property(lambda self: self.loc)

    def _for_batch(self, matrices: Tensor) -> Tensor:
        return matrices.expand((*self.batch_shape, *matrices.shape[-2:]))

    def _set_shapes(self, loc: Tensor, matrix: Tensor, *vectors: Tensor) -> tuple[Any, Any]:
        shapes = [x.shape for x in (loc, *vectors)]
        if matrix.ndim < 2 or any(shape[-1:] != matrix.shape[-2:-1] for shape in shapes):
            raise ValueError(
                f"{type(self).__name__}: a matrix {tuple(matrix.shape)} does not go with loc {tuple(loc.shape)}"
            )
        self.loc = loc.expand(broadcast(type(self).__name__, [matrix.shape[:-1], *shapes]))
        self._batch_shape = self.loc.shape[:-1]
        return self._batch_shape, self.loc.shape[-1:]

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._factor)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._factor @ self._factor.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        inverse = _inverse_of_triangle(self._factor)
        return self._for_batch(inverse.mT @ inverse)

    def _log_prob(self, x: Tensor) -> Tensor:
        constant = self._half_log_determinant() + self.event_shape[0] * LOG_ROOT_TWO_PI
        return -0.5 * self._squared_distance(x - self.loc) - constant

    def entropy(self) -> Tensor:
        return (self._half_log_determinant() + self.event_shape[0] * (0.5 + LOG_ROOT_TWO_PI)).expand(self.batch_shape)


class MultivariateNormal(Gaussian):
    """Given one of the covariance, its inverse, or its lower Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        options = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, matrix) for name, matrix in options.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError("Exactly one of covariance_matrix or precision_matrix or scale_tril may be specified.")
        ((name, matrix),) = given
        shapes = self._set_shapes(loc, matrix)
        vars(self)[name] = self._for_batch(matrix)
        super().__init__(*shapes, validate_args)
        if name == "precision_matrix":  # reversing the order turns a lower factor of it into an upper one
            self._factor = _inverse_of_triangle(linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        else:
            self._factor = matrix if name == "scale_tril" else linalg.cholesky(matrix)

    variance = property(lambda self: (self._factor**2).sum(-1).expand(self.loc.shape))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        return self.loc + _times_vectors(self._factor, normal(self.loc, self._extended_shape(sample_shape)))

    def _half_log_determinant(self) -> Tensor:
        return diagonals(self._factor).log().sum(-1)

    def _squared_distance(self, gap: Tensor) -> Tensor:
        """Draws that share a factor are the columns of one system."""
        shared = gap.ndim - self._factor.ndim + 1
        columns = gap.reshape(math.prod(gap.shape[:shared]), *gap.shape[shared:]).movedim(0, -1)
        whitened = linalg.solve_triangular(self._factor, columns, upper=False)
        return (whitened**2).sum(-2).movedim(-1, 0).reshape(gap.shape[:-1])


class LowRankMultivariateNormal(Gaussian):
    """The covariance is `cov_factor @ cov_factor.T + diag(cov_diag)`. Drawing and `log_prob` never form it."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        shapes = self._set_shapes(loc, cov_factor, cov_diag)
        self.cov_factor, self.cov_diag = self._for_batch(cov_factor), cov_diag.expand(self.loc.shape)
        super().__init__(*shapes, validate_args)
        self._low_rank, self._diagonal = cov_factor, cov_diag
        weighted = cov_factor.mT / cov_diag.unsqueeze(-2)
        # The two that the Woodbury identity needs.
        self._capacitance = linalg.cholesky(
            weighted @ cov_factor + coldpress.eye(cov_factor.shape[-1], dtype=loc.dtype, device=loc.device)
        )
        self._projection = linalg.solve_triangular(self._capacitance, weighted, upper=False)

    variance = property(lambda self: (self.cov_factor**2).sum(-1) + self.cov_diag)

    @lazy_property
    def _factor(self) -> Tensor:
        return linalg.cholesky(self._low_rank @ self._low_rank.mT + self._diagonal.diag_embed())

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared = _times_vectors(self._low_rank, normal(self.loc, (*shape[:-1], self._low_rank.shape[-1])))
        return self.loc + shared + self._diagonal.sqrt() * normal(self.loc, shape)

    def _half_log_determinant(self) -> Tensor:
        return diagonals(self._capacitance).log().sum(-1) + 0.5 * self._diagonal.log().sum(-1)

    def _squared_distance(self, gap: Tensor) -> Tensor:
        return (gap**2 / self._diagonal).sum(-1) - (_times_vectors(self._projection, gap) ** 2).sum(-1)
