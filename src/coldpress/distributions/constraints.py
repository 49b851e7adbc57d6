"""The sets in which parameters and samples lie."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import coldpress
from coldpress import Tensor

from .utils import diagonals

__all__ = [
    "Constraint", "boolean", "dependent", "dependent_property", "greater_than", "greater_than_eq", "half_open_interval",
    "independent", "integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky", "lower_triangular",
    "multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive", "positive_definite", "positive_integer",
    "real", "real_vector", "simplex", "square", "symmetric", "unit_interval",
]  # fmt: skip


class Constraint:
    """`check` gives one truth value for each event, which is the last `event_dim` dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__.strip('_').title().replace('_', '')}({settings})"


def _fixed(name: str, test: Callable[[Tensor], Tensor], event_dim: int = 0, is_discrete: bool = False) -> Constraint:
    members = {"check": staticmethod(test), "event_dim": event_dim, "is_discrete": is_discrete}
    # Pickled by the name of the one instance.
    return type(name, (Constraint,), members | {"__reduce__": lambda self: name, "__module__": __name__})()


class greater_than(Constraint):
    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _integer_from(greater_than):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & (value >= self.lower_bound)


class less_than(Constraint):
    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & super().check(value)


class multinomial(Constraint):
    """Counts that add up to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class independent(Constraint):
    """`base_constraint`, which must hold over that many more dimensions."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"expected at least {self.event_dim} dimensions, not shape {tuple(value.shape)}")
        return self.base_constraint.check(value).all(tuple(range(-self.reinterpreted_batch_ndims, 0)))


class _Dependent(Constraint):
    """Stands for a constraint that depends on other parameters, and so cannot be checked."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **options: Any) -> _Dependent:
        return _Dependent(**options)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked")


def is_dependent(constraint: Any) -> bool:
    return isinstance(constraint, (_Dependent, property))


def dependent_property(fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> Any:
    """A property that gives a constraint. It works with or without arguments."""
    return property if fn is None else property(fn)


def _is_square(x: Tensor) -> Tensor:
    return x.new_full(x.shape[:-2], x.shape[-1] == x.shape[-2], dtype=bool)


def _is_symmetric(x: Tensor) -> Tensor:
    return x.isclose(x.mT, atol=1e-6).all((-2, -1)) if x.shape[-1] == x.shape[-2] else _is_square(x)


def _is_positive_definite(x: Tensor) -> Tensor:
    return (
        _is_symmetric(x) & (coldpress.linalg.cholesky_ex(x).info == 0) if x.shape[-1] == x.shape[-2] else _is_square(x)
    )


dependent = _Dependent()
real = _fixed("real", lambda x: x == x)
boolean = _fixed("boolean", lambda x: (x == 0) | (x == 1), 0, True)
one_hot = _fixed("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
simplex = _fixed("simplex", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-6), 1)
square, symmetric = _fixed("square", _is_square, 2), _fixed("symmetric", _is_symmetric, 2)
lower_triangular = _fixed("lower_triangular", lambda x: (x.tril() == x).all((-2, -1)), 2)
lower_cholesky = _fixed("lower_cholesky", lambda x: lower_triangular.check(x) & (diagonals(x) > 0).all(-1), 2)
positive_definite = _fixed("positive_definite", _is_positive_definite, 2)
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
nonnegative_integer, positive_integer = _integer_from(0), _integer_from(1)
