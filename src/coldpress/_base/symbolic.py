"""Sizes that are not known until an exported model runs.

A `Symbolic` is a polynomial over atoms, kept in one normal form, so that equal ones compare and hash alike. It is not
an `int`, so Python cannot use its value unseen: a comparison, `int()` or `range()` asks the thread's `Assumptions`,
which answer for one example and note a guard. What was decided then holds for every size that passes the guards.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

_numbers = itertools.count()
_interned: weakref.WeakValueDictionary[Any, Atom] = weakref.WeakValueDictionary()
_local = threading.local()
# On integers. Each of the last two gives 0 or 1.
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "<": lambda a, b: int(a < b),
    "==": lambda a, b: int(a == b),
}


class Atom:
    """A named size, or one of `OPERATORS` on two sizes. Its value is from `low` to `high`."""

    def __init__(self, name: str, operands: tuple[Any, ...], low: float, high: float) -> None:
        self.name, self.operands, self.low, self.high, self.number = name, operands, low, high, next(_numbers)
        self.symbols: frozenset[Atom] = frozenset().union(*map(symbols_of, operands)) if operands else frozenset([self])

    def __lt__(self, other: Atom) -> bool:
        return self.number < other.number

    def __repr__(self) -> str:
        if self.name in ("min", "max"):
            return f"{self.name}{self.operands}"
        shown = (f"({x})" if type(x) is Symbolic and len(x.terms) > 1 else str(x) for x in self.operands)
        return f"({f' {self.name} '.join(shown)})" if self.operands else self.name


Terms = Mapping[tuple[Atom, ...], int]


def _terms(size: Any) -> Terms:
    return size.terms if type(size) is Symbolic else {(): int(size)} if size else {}


def _of_terms(terms: Terms) -> Any:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Symbolic(terms) if any(terms) else terms.get((), 0)


def symbol(name: str, low: int, high: int) -> Symbolic:
    return Symbolic({(Atom(name, (), low, high),): 1})


def symbols_of(size: Any) -> frozenset[Atom]:
    return size.symbols if isinstance(size, (Symbolic, Real)) else frozenset()


def bounds(size: Any) -> tuple[float, float]:
    return (size.low, size.high) if type(size) is Symbolic else (size, size)


def _atom(name: str, a: Any, b: Any, low: float, high: float) -> Any:
    if low == high:
        return int(low)
    key = name, *(frozenset(_terms(each).items()) for each in (a, b))  # comparing the sizes would note a guard
    return Symbolic({(_interned.get(key) or _interned.setdefault(key, Atom(name, (a, b), low, high)),): 1})


def _sum(a: Any, b: Any, sign: int = 1) -> Any:
    terms = dict(_terms(a))
    for atoms, factor in _terms(b).items():
        terms[atoms] = terms.get(atoms, 0) + sign * factor
    return _of_terms(terms)


def _product(a: Any, b: Any) -> Any:
    terms: dict[tuple[Atom, ...], int] = {}
    for (left, first), (right, second) in itertools.product(_terms(a).items(), _terms(b).items()):
        atoms = tuple(sorted(left + right))
        terms[atoms] = terms.get(atoms, 0) + first * second
    return _of_terms(terms)


def _divided(a: Any, b: Any) -> tuple[Any, Any]:
    """`q` and `r` such that `a == q * b + r`, by as many steps of long division as come out even."""
    if not _terms(b):
        raise ZeroDivisionError("integer division or modulo by zero")

    def rank(atoms: tuple[Atom, ...]) -> Any:
        return len(atoms), [atom.number for atom in atoms]

    leading, quotient, rest = max(_terms(b), key=rank), 0, 0
    while terms := _terms(a):
        atoms = max(terms, key=rank)
        left = list(atoms)
        divides = all(atom in left and not left.remove(atom) for atom in leading)  # type: ignore[func-returns-value]
        if divides and terms[atoms] % _terms(b)[leading] == 0:
            part = _of_terms({tuple(left): terms[atoms] // _terms(b)[leading]})
            quotient, a = quotient + part, a - part * b
        else:
            rest, a = rest + _of_terms({atoms: terms[atoms]}), a - _of_terms({atoms: terms[atoms]})
    return quotient, rest


def _quotient(a: Any, b: Any) -> Any:
    whole, rest = _divided(a, b)
    if type(b) is not Symbolic:
        a = rest
        if type(rest) is not Symbolic:
            return whole + rest // b
        if (common := math.gcd(b, *(factor for atoms, factor in rest.terms.items() if atoms))) > 1 and b > 0:
            a, b = _of_terms({atoms: factor // common for atoms, factor in rest.terms.items()}), b // common
    elif not _terms(rest):
        return whole
    else:
        whole = 0
    (low, high), (least, most) = bounds(a), bounds(b)
    corners = [x // y for x in (low, high) for y in (max(least, 1), max(most, 1))] + [0] * (least == 0)
    reach = max(-low, high)
    return whole + _atom("//", a, b, *((min(corners), max(corners)) if least >= 0 else (-reach, reach)))


def _remainder(a: Any, b: Any) -> Any:
    rest, (least, most) = _divided(a, b)[1], bounds(b)
    if not _terms(rest) or Symbolic not in (type(rest), type(b)):
        return rest and rest % b
    return _atom("%", a if type(b) is Symbolic else rest, b, min(least + 1, 0), max(most - 1, 0))


def smaller(a: Any, b: Any) -> Any:
    """`min`, which for symbolic sizes assumes nothing."""
    if type(a) is not Symbolic and type(b) is not Symbolic:
        return min(a, b)
    (low, high), ends = bounds(a - b), list(map(min, bounds(a), bounds(b)))
    return a if high <= 0 or _is_below(a, b) else b if low >= 0 or _is_below(b, a) else _atom("min", a, b, *ends)


def larger(a: Any, b: Any) -> Any:
    """`max`, likewise."""
    if type(a) is not Symbolic and type(b) is not Symbolic:
        return max(a, b)
    (low, high), ends = bounds(a - b), list(map(max, bounds(a), bounds(b)))
    return b if high <= 0 or _is_below(a, b) else a if low >= 0 or _is_below(b, a) else _atom("max", a, b, *ends)


def _is_below(a: Any, b: Any) -> bool:
    """Whether `a <= b` is seen from their form: as `4 * n <= 4 * n * m` is, which their bounds alone do not show."""
    difference = b - a
    for atom in {atom for atoms in _terms(difference) for atom in atoms if atom.low > 0}:
        shifted, total = Symbolic({(atom,): 1}) + int(atom.low), 0
        for atoms, factor in _terms(difference).items():
            total += math.prod((shifted if each is atom else Symbolic({(each,): 1}) for each in atoms), start=factor)
        difference = total
    return all(factor > 0 and all(atom.low >= 0 for atom in atoms) for atoms, factor in _terms(difference).items())


def is_less(a: Any, b: Any) -> Any:
    """1 or 0, as a size."""
    low, high = bounds(a - b)
    return 1 if high < 0 or _is_below(a + 1, b) else 0 if low >= 0 or _is_below(b, a) else _atom("<", a, b, 0, 1)


def is_equal(a: Any, b: Any) -> Any:
    low, high = bounds(a - b)
    if low == high == 0:
        return 1
    return 0 if low > 0 or high < 0 or _is_below(a + 1, b) or _is_below(b + 1, a) else _atom("==", a, b, 0, 1)


def _arithmetic(on_sizes: Callable[[Any, Any], Any], name: str | None, reflected: bool = False) -> Any:
    def method(self: Symbolic, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, (int, Symbolic)):
            return on_sizes(*operands)
        return Real(name, *operands) if name and isinstance(other, (float, Real)) else NotImplemented

    return method


def _order(reflected: bool, negated: bool) -> Any:
    def method(self: Symbolic, other: Any) -> bool:
        if isinstance(other, float):  # against a whole number, only its rounding matters
            if not math.isfinite(other):
                return (other < 0 if reflected else other > 0) != negated
            other = math.floor(other) if reflected else math.ceil(other)
        if not isinstance(other, (int, Symbolic)):
            return NotImplemented
        return _assumptions().holds(is_less(*((other, self) if reflected else (self, other)))) != negated

    return method


class Symbolic:
    __slots__ = ("_hash", "high", "low", "symbols", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms, self._hash, self.low, self.high = terms, hash(frozenset(terms.items())), 0, 0
        self.symbols: frozenset[Atom] = frozenset().union(*(atom.symbols for atoms in terms for atom in atoms))
        for atoms, factor in terms.items():
            ends: list[Any] = [factor]
            for atom in atoms:
                corners = [end * other for end in ends for other in (atom.low, atom.high)]
                ends = [min(corners), max(corners)]
            self.low, self.high = self.low + min(ends), self.high + max(ends)

    def __repr__(self) -> str:
        ordered = sorted(self.terms.items(), key=lambda term: -len(term[0]))
        parts = (" * ".join(map(str, (factor, *atoms)[bool(atoms) and factor == 1 :])) for atoms, factor in ordered)
        return " + ".join(parts).replace("+ -", "- ")

    def __format__(self, _: str) -> str:
        return repr(self)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if type(other) is Symbolic and self.terms == other.terms:
            return True
        if isinstance(other, float) and other.is_integer():
            other = int(other)
        return isinstance(other, (int, Symbolic)) and _assumptions().are_equal(is_equal(self, other))

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return _assumptions().pinned(self)

    def __neg__(self) -> Any:
        return self * -1

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __pow__(self, power: int) -> Any:
        return math.prod([self] * power) if type(power) is int and power >= 0 else Real("**", self, power)

    def __and__(self, mask: int) -> Any:
        """Rounding down to a power of two is all that sizes use it for."""
        return self // -mask * -mask if mask < 0 and not -mask & -mask - 1 else int(self) & mask

    __add__ = __radd__ = _arithmetic(_sum, "+")
    __mul__ = __rmul__ = _arithmetic(_product, "*")
    __sub__, __rsub__ = (_arithmetic(lambda a, b: _sum(a, b, -1), "-", each) for each in (False, True))
    __floordiv__, __rfloordiv__ = _arithmetic(_quotient, None), _arithmetic(_quotient, None, True)
    __mod__, __rmod__ = _arithmetic(_remainder, None), _arithmetic(_remainder, None, True)
    __truediv__, __rtruediv__ = (_arithmetic(lambda a, b: Real("/", a, b), "/", each) for each in (False, True))
    __lt__, __ge__, __gt__, __le__ = _order(False, False), _order(False, True), _order(True, False), _order(True, True)


REAL_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}


def _real(name: str, reflected: bool = False) -> Any:
    return lambda self, other: Real(name, *((other, self) if reflected else (self, other)))


def _by_value(compare: Callable[[float, float], bool]) -> Any:
    return lambda self, other: compare(float(self), float(other))


class Real:
    """A float that follows sizes, such as a mean's divisor. Ordering it fixes those sizes, as `float()` does."""

    def __init__(self, name: str, *operands: Any) -> None:
        self.name, self.operands = name, operands
        self.symbols: frozenset[Atom] = frozenset().union(*map(symbols_of, operands))

    def __repr__(self) -> str:
        return f"({f' {self.name} '.join(map(repr, self.operands))})"

    def __hash__(self) -> int:
        return hash((self.name, self.operands))

    def __eq__(self, other: object) -> bool:
        return type(other) is Real and hash(self) == hash(other) and self.operands == other.operands

    def __float__(self) -> float:
        return float(REAL_OPERATORS[self.name](*map(float, self.operands)))

    __add__, __radd__, __sub__, __rsub__ = _real("+"), _real("+", True), _real("-"), _real("-", True)
    __mul__, __rmul__, __truediv__, __rtruediv__ = _real("*"), _real("*", True), _real("/"), _real("/", True)
    __pow__ = _real("**")
    __lt__, __le__, __gt__, __ge__ = map(_by_value, (operator.lt, operator.le, operator.gt, operator.ge))


class Point:
    """A value for each symbol, and so for every size. With other `operators`, the values may be arrays or sizes."""

    def __init__(self, values: Mapping[Atom, Any], operators: Mapping[str, Any] = OPERATORS) -> None:
        self.values, self.operators = dict(values), operators

    def _of_atom(self, atom: Atom) -> Any:
        if atom not in self.values:
            self.values[atom] = self.operators[atom.name](*map(self, atom.operands))
        return self.values[atom]

    def __call__(self, size: Any) -> Any:
        if type(size) is Real:
            return REAL_OPERATORS[size.name](*map(self, size.operands))
        if type(size) is not Symbolic:
            return size
        return sum(math.prod(map(self._of_atom, atoms), start=factor) for atoms, factor in size.terms.items())


ON_SIZES = {"//": operator.floordiv, "%": operator.mod, "min": smaller, "max": larger, "<": is_less, "==": is_equal}


class Assumptions:
    """Answers as at `point`, and notes `guards`: each a size that is 1 or 0, and which it must be.

    With `others`, two sizes are equal only if they are so at all those points too, and that they differ there
    is not noted. That suits type rules and passes, whose way for unequal sizes is also right for equal ones.
    """

    def __init__(self, point: Point, others: Sequence[Point] | None = None) -> None:
        self.point, self.others, self.notes_order = point, others, True
        self.guards: dict[Symbolic, bool] = {}

    def holds(self, condition: Any) -> bool:
        outcome = bool(self.point(condition))
        if type(condition) is Symbolic and self.notes_order:
            self.guards[condition] = outcome
        return outcome

    def are_equal(self, condition: Any) -> bool:
        if not all(point(condition) for point in self.others or ()):
            return False
        outcome = bool(self.point(condition))
        if type(condition) is Symbolic:
            self.guards[condition] = outcome
        return outcome

    def usual(self, size: Symbolic) -> int:
        return (self.others[0] if self.others else self.point)(size)

    def pinned(self, size: Symbolic) -> int:
        value: int = self.point(size)
        if type(condition := is_equal(size, value)) is Symbolic:
            self.guards[condition] = True
        return value

    @staticmethod
    def none() -> contextlib.AbstractContextManager[Assumptions]:
        return _NONE.in_force()

    @contextlib.contextmanager
    def in_force(self) -> Iterator[Assumptions]:
        before, _local.assumptions = _assumptions(), self
        try:
            yield self
        finally:
            _local.assumptions = before


class _NoAssumptions(Assumptions):
    """Outside an export, sizes that are not the same are unequal, and have no order."""

    def usual(self, size: Symbolic) -> int:
        return Point({atom: min(max(atom.low, 7), atom.high) for atom in size.symbols})(size)

    def are_equal(self, condition: Any) -> bool:
        return type(condition) is int and condition == 1


_NONE = _NoAssumptions(Point({}))


def _assumptions() -> Assumptions:
    return getattr(_local, "assumptions", _NONE)


def usual(size: Any) -> Any:
    """A likely value, with no guard. It is for choices that change the speed, and are right for any size."""
    if type(size) is not Symbolic:
        return size
    return _assumptions().usual(size)
