"""Explaining a number that varies between runs by the sizes of the tensors that came before it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from .program import Call, Program, SizeError, Value, Varying, in_each_run, leaves

_MAX_CANDIDATES, _MAX_DIVISOR = 24, 64


class Size(NamedTuple):
    value: Value
    axis: int


class Formula(NamedTuple):
    """One of + - * // % min max on integers, or of * / ** + on floats. An operand is a number, a size or a formula."""

    operator: str
    left: Any
    right: Any


def _plus(term: Any, number: Any) -> Any:
    return term if number == 0 else Formula("-", term, -number) if number < 0 else Formula("+", term, number)


def _times(term: Any, number: Any) -> Any:
    return term if number == 1 else Formula("*", term, number)


def _linear(goal: Varying, size: Any, term: Any) -> Iterator[Any]:
    """`a * term + b`, where `size` holds the term's values."""
    if isinstance(size, Varying) and len(set(size.values)) > 2:
        (low, start), *_, (high, end) = sorted(zip(size.values, goal.values))
        factor = (end - start) // (high - low)
        if factor and type(rest := goal - size * factor) is int:
            yield Formula("-", rest, term) if factor == -1 else _plus(_times(term, factor), rest)


def _whole(goal: Varying, sizes: dict[Varying, Size]) -> Iterator[Any]:
    """Simpler formulas come first."""
    for size, term in sizes.items():
        yield from _linear(goal, size, term)
    pairs = list(itertools.combinations_with_replacement(sizes.items(), 2))
    for (a, first), (b, second) in pairs:
        yield from _linear(goal, a * b, Formula("*", first, second))
        yield from _linear(goal, a + b, Formula("+", first, second))
        yield from _linear(goal, a - b, Formula("-", first, second))
    for (a, first), (b, second), (c, third) in itertools.combinations(list(sizes.items())[:10], 3):
        yield from _linear(goal, a * b * c, Formula("*", Formula("*", first, second), third))
    for size, term in sizes.items():
        for function, cap in ((min, max(goal.values)), (max, min(goal.values))):
            if in_each_run(function, size, cap) == goal:
                yield Formula(function.__name__, term, cap)
    if len(set(goal.values)) < 3:
        return  # so few values fit too many of the formulas below
    terms: list[tuple[Any, Any]] = list(sizes.items())
    terms += [(a - b, Formula("-", x, y)) for (a, x), (b, y) in itertools.permutations(terms[:6], 2)]
    for divisor, (size, term) in itertools.product(range(2, _MAX_DIVISOR + 1), terms):
        # The usual roundings only: down, up, and that of a window.
        for shift in dict.fromkeys((0, divisor - 1, divisor // 2, 1)):
            yield from _linear(goal, (size + shift) // divisor, Formula("//", _plus(term, shift), divisor))
        if size % divisor == goal:
            yield Formula("%", term, divisor)
        if -size % divisor == goal:
            yield Formula("%", Formula("-", 0, term), divisor)


def _fractional(goal: Varying, sizes: dict[Varying, Size]) -> Iterator[Any]:
    def same(numbers: Any) -> Any:
        values = numbers.values if isinstance(numbers, Varying) else [numbers]
        return values[0] if all(math.isclose(each, values[0], rel_tol=1e-6) for each in values) else None

    positive = [(size, term) for size, term in sizes.items() if min(size.values) > 0]
    terms: list[tuple[Any, Any]] = [
        *positive,
        *((size - 1, _plus(term, -1)) for size, term in positive if min(size.values) > 1),
    ]
    for (a, first), (b, second) in itertools.product(positive[:8], repeat=2):
        terms += [(a * b, Formula("*", first, second)), (a / b, Formula("/", first, second))]
    for size, term in terms:
        for power in (1, -1, 0.5, -0.5):
            if (factor := same(goal / size**power)) is not None:
                yield Formula("*", term if power == 1 else Formula("**", term, float(power)), float(factor))
        if (rest := same(goal - size)) is not None:
            yield Formula("+", term, float(rest))


class Formulas:
    def __init__(self, program: Program) -> None:
        self.first: dict[Varying, Size] = {}
        for value in program.values:
            for axis, size in enumerate(value.shape):
                if isinstance(size, Varying):
                    self.first.setdefault(size, Size(value, axis))

    def explain(self, number: Varying, call: Call | None) -> Any:
        """A size or a formula that equals `number` in every run, from values made before `call`."""
        start = math.inf if call is None else call.start
        sizes = {size: term for size, term in self.first.items() if term.value.kind == "input"}
        for value in leaves(call and call.arguments, Value):
            for axis, size in enumerate(value.shape):
                if isinstance(size, Varying):
                    sizes.setdefault(size, Size(value, axis))
        for size, term in reversed(self.first.items()):
            if term.value.index < start and (len(sizes) < _MAX_CANDIDATES or size == number):
                sizes.setdefault(size, term)
        is_whole = all(type(each) is int for each in number.values)
        if is_whole and number in sizes:
            return sizes[number]
        formula = next((_whole if is_whole else _fractional)(number, sizes), None)
        if formula is None:
            where = f" in {call.scope!r}" if call and call.scope else ""
            raise SizeError(f"a number{where} follows a free size in a way that cannot be told: it was {number}")
        return formula
