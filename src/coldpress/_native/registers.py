"""Sizes as the machine's registers.

Each is computed once, as soon as all of its symbols are known: at the start, or when a count has been read.
"""

from __future__ import annotations

from typing import Any

from .._base.symbolic import Atom, Real, Symbolic, symbols_of
from .._capture.program import SizeError
from .._kernel.kernel import double_bits
from .runtime import layout
from .runtime.layout import Op

Code = list[Any]  # of words, labels and further code
_OF_ATOMS = {"//": Op.DIVIDE, "%": Op.REMAINDER, "min": Op.MIN, "max": Op.MAX, "<": Op.LESS, "==": Op.EQUAL}
_OF_REALS = {"+": Op.REAL_ADD, "*": Op.REAL_MULTIPLY, "/": Op.REAL_DIVIDE}


class Registers:
    def __init__(self, reserved: int) -> None:
        self.initial = [0] * reserved
        self._constants = {0: layout.ZERO}
        self._known: dict[Any, int] = {}
        self._stages: dict[Atom, tuple[int, Code]] = {}

    def new(self, value: int = 0) -> int:
        self.initial.append(value)
        return len(self.initial) - 1

    def bind(self, symbol: Atom, register: int, stage: Code) -> None:
        """`stage` is code that comes just after `register` is set. Symbols are bound in the order of their setting."""
        self._known[symbol], self._stages[symbol] = register, (len(self._stages), stage)

    def _computed(self, op: Op, first: int, second: int, symbols: frozenset[Atom]) -> int:
        stage = max(self._stages[symbol] for symbol in symbols)[1]
        if (key := (op, first, second, id(stage))) not in self._known:
            self._known[key] = self.new()
            stage += (op, self._known[key], first, second)
        return self._known[key]

    def _of_atom(self, atom: Atom) -> int:
        if atom not in self._known:
            first, second = map(self.of, atom.operands)
            self._known[atom] = self._computed(_OF_ATOMS[atom.name], first, second, atom.symbols)
        return self._known[atom]

    def _of_polynomial(self, size: Symbolic) -> int:
        total = None
        for atoms, factor in sorted(size.terms.items(), key=lambda term: (-len(term[0]), term[0])):
            product, *others = [*map(self._of_atom, atoms), *[self.of(factor)] * (factor != 1 or not atoms)]
            for other in others:
                product = self._computed(Op.MULTIPLY, product, other, size.symbols)
            total = product if total is None else self._computed(Op.ADD, total, product, size.symbols)
        assert total is not None
        return total

    def _as_real(self, number: Any) -> int:
        if type(number) is Symbolic:
            return self._computed(Op.TO_REAL, self.of(number), layout.ZERO, number.symbols)
        return self.of(number if type(number) is Real else float(number))

    def _of_real(self, number: Real) -> int:
        name, (a, b) = number.name, number.operands
        if name == "-":
            return self.of(Real("+", a, b * -1))
        if name != "**":
            return self._computed(_OF_REALS[name], self._as_real(a), self._as_real(b), number.symbols)
        if symbols_of(b) or b not in (1, -1, 0.5, -0.5):
            raise SizeError(f"a number follows a free size as {number}, which a library cannot compute")
        if b < 0:
            return self.of(Real("/", 1.0, Real("**", a, -b)))
        return (
            self._as_real(a) if b == 1 else self._computed(Op.REAL_ROOT, self._as_real(a), layout.ZERO, number.symbols)
        )

    def of(self, number: Any) -> int:
        """The register that holds an integer, or a float's bits."""
        if type(number) in (Symbolic, Real):
            if number not in self._known:
                self._known[number] = self._of_real(number) if type(number) is Real else self._of_polynomial(number)
            return self._known[number]
        bits = double_bits(number) if type(number) is float else (int(number) + (1 << 63)) % (1 << 64) - (1 << 63)
        if bits not in self._constants:
            self._constants[bits] = self.new(bits)
        return self._constants[bits]
