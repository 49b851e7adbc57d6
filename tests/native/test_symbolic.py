"""Symbolic sizes against plain integers."""

import operator
import random

import pytest

from coldpress._base.sizes import broadcast
from coldpress._base.symbolic import Assumptions, Point, Symbolic, bounds, is_equal, is_less, larger, smaller, symbol

OPERATIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    smaller,
    larger,
    is_less,
    is_equal,
]


def at(**values):
    sizes = [symbol(name, 1, 50) for name in values]
    return sizes, Point({atom: value for size, value in zip(sizes, values.values()) for atom in size.symbols})


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_keep_their_values_and_bounds(seed):
    chance = random.Random(seed)
    for _ in range(150):
        sizes, point = at(n=chance.choice([1, 2, 7, 50]), m=chance.randint(1, 50))
        pairs = [(size, point(size)) for size in sizes] + [(k, k) for k in (chance.randint(-9, 9), 4, 64)]
        for _ in range(6):
            operation, (a, x), (b, y) = chance.choice(OPERATIONS), chance.choice(pairs), chance.choice(pairs)
            if y or operation not in (operator.floordiv, operator.mod):
                size, value = operation(a, b), operation(x, y)
                assert point(size) == value and bounds(size)[0] <= value <= bounds(size)[1], (operation, a, b)
                pairs.append((size, value))


def test_equal_sizes_have_one_form():
    (n, m), _ = at(n=3, m=4)
    assert {(n * 6 * (m + 1)) // (2 * m + 2): 1}[n + n + n] == 1
    assert (n * 8 % 4, (n + 1) - n, smaller(n, n * m), is_less(n, 0)) == (0, 1, n, 0)


def test_whatever_python_learns_of_a_size_is_noted():
    (n,), point = at(n=8)
    with Assumptions(point).in_force() as assumed:
        (size, _) = broadcast("add", [(n * 2, 3), (16, 1)])
        assert type(size) is Symbolic and n < 9.5 and len(range(n + 1)) == 9
    assert {str(condition): outcome for condition, outcome in assumed.guards.items()} == {
        "(2 * n == 16)": True,
        "(n < 10)": True,
        "((n + 1) == 9)": True,
    }
