"""New tensors."""

from .base import EVERYTHING, ONE, record

record(
    "constants",
    lambda T: [T.zeros(2, 3), T.ones(()), T.full((0, 2), 3), T.full((5,), 0.5), T.eye(3, 4)],
    [[]],
    ("float32",),
)
record(
    "constants like",
    lambda T, x: [T.zeros_like(x), T.ones_like(x), T.full_like(x, 2), T.empty_like(x).zero_()],
    ONE,
    EVERYTHING,
)
record(
    "arange",
    lambda T: [T.arange(19), T.arange(1, -2, -0.3), T.arange(0), T.linspace(-1, 2, 19), T.linspace(3, 9, 1)],
    [[]],
    ("float32",),
)
