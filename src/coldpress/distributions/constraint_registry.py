"""Transforms from unconstrained values into a constraint's set."""

from __future__ import annotations

from . import constraints, transforms
from .transforms import AffineTransform, ComposeTransform, Transform

__all__ = ["biject_to", "transform_to"]


def _into(constraint: constraints.Constraint, bijective: bool) -> Transform:
    if isinstance(constraint, constraints.independent):
        inner = _into(constraint.base_constraint, bijective)
        return transforms.IndependentTransform(inner, constraint.reinterpreted_batch_ndims)
    if constraint is constraints.real:
        return transforms.identity_transform
    if constraint is constraints.simplex:
        return transforms.StickBreakingTransform() if bijective else transforms.SoftmaxTransform()
    if constraint is constraints.lower_cholesky and not bijective:
        return transforms.LowerCholeskyTransform()
    if isinstance(constraint, constraints.greater_than) and not constraint.is_discrete:
        return ComposeTransform([transforms.ExpTransform(), AffineTransform(constraint.lower_bound, 1)])
    if isinstance(constraint, constraints.less_than):
        return ComposeTransform([transforms.ExpTransform(), AffineTransform(constraint.upper_bound, -1)])
    if isinstance(constraint, constraints.interval) and not constraint.is_discrete:
        width = constraint.upper_bound - constraint.lower_bound
        return ComposeTransform([transforms.SigmoidTransform(), AffineTransform(constraint.lower_bound, width)])
    raise NotImplementedError(f"there is no transform into {constraint!r}")


def biject_to(constraint: constraints.Constraint) -> Transform:
    """One that is invertible, for changing a density."""
    return _into(constraint, True)


def transform_to(constraint: constraints.Constraint) -> Transform:
    """One for optimising a constrained parameter. It may not be invertible."""
    return _into(constraint, False)
