"""The kernel IR: typed values, and instructions in nested blocks.

Running a kernel's Python once appends its instructions to the function being traced.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._base.dtypes import DType
from .._base.target import Target

# Name: (operands) [attribute]. The emitter and the interpreter each implement exactly these.
#
#   add sub mul div rem and or xor shl shr copysign: (a, b)       eq ne lt le gt ge: (a, b)
#   neg abs sqrt floor ceil trunc rint convert bitcast: (a)       fma: (a, b, c)       select: (mask, a, b)
#   splat: (a)     extract: (vector) [lane]     insert: (vector, a) [lane]     shuffle: (a, b) [lanes]
#   offset: (pointer, count) [bytes each]       load: (pointer, count)         store: (pointer, count, value)
#   argument: () [index]     scratch: () [start, bytes]     table: () [a constant]        prefetch: (pointer)
#   variable: ()     read: (variable)     write: (variable, value)
#   loop: (start, stop, step) with a body       when: (condition) with a body       forever, leave: ()
#   fail: (value, limit)     show: (values...) [label]
#
# The runtime's own native code also uses call, symbol, atomic, stack, return and the rest of `system.py`.
# A GPU's kernels also use member, shared, barrier, atomic_add and exchange, from `teams.py`.


class Operand:
    """A scalar, a vector, or a pointer (whose dtype is None). It is a constant if `constant` is not None."""

    __slots__ = ("constant", "dtype", "lanes", "number")

    def __init__(self, dtype: Any, lanes: int = 1, constant: Any = None) -> None:
        self.dtype, self.lanes, self.constant, self.number = dtype, lanes, constant, -1

    def __repr__(self) -> str:
        return repr(self.constant) if self.constant is not None else f"%{self.number}"


@dataclass(slots=True)
class Instruction:
    name: str
    operands: tuple[Any, ...]
    attribute: Any
    result: Any
    source: tuple[str, int]
    body: list[Instruction] | None = None


@dataclass
class Function:
    """A kernel, or a plain native function if it has a `signature`: its result type, then its parameters'."""

    name: str
    target: Target
    signature: tuple[DType | None, ...] | None = None
    parameters: list[Operand] = field(default_factory=list)
    body: list[Instruction] = field(default_factory=list)
    scratch_bytes: int = 0
    has_teams: bool = False
    grid: tuple[Any, ...] = ()
    value_count: int = 0
    open_blocks: list[list[Instruction]] = field(default_factory=list)

    def numbered(self, operand: Any) -> Any:
        operand.number, self.value_count = self.value_count, self.value_count + 1
        return operand

    def __str__(self) -> str:
        return "\n".join([f"{self.name}:", *_lines(self.body, "  ")])


def _lines(block: list[Instruction], indent: str) -> Iterator[str]:
    for instruction in block:
        result = "" if instruction.result is None else f"{instruction.result!r} = "
        attribute = "" if instruction.attribute is None else f" [{instruction.attribute}]"
        yield f"{indent}{result}{instruction.name} {', '.join(map(repr, instruction.operands))}".rstrip() + attribute
        yield from _lines(instruction.body or [], indent + "  ")


_local = threading.local()
_LANGUAGE_MODULES = frozenset(f"{__package__}.{name}" for name in ("ir", "values", "buffers", "control", "vectors"))


def current() -> Function:
    function: Function | None = getattr(_local, "function", None)
    if function is None:
        raise RuntimeError("the kernel language can be used only inside a kernel")
    return function


@contextlib.contextmanager
def tracing(function: Function) -> Iterator[Function]:
    outer, _local.function = getattr(_local, "function", None), function
    function.open_blocks = [function.body]
    try:
        yield function
    finally:
        _local.function = outer
    if len(function.open_blocks) != 1:
        raise SyntaxError(f"{function.name}: `break` and `return` cannot leave a kernel's loop; guard it with `when`")


def emit(name: str, operands: tuple[Any, ...] = (), result: Any = None, attribute: Any = None) -> Any:
    """Append an instruction to the innermost open block, and return its result."""
    function = current()
    if any(getattr(operand, "is_pair", False) for operand in operands):
        raise NotImplementedError(f"the kernel language has no `{name}` for complex numbers")
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__") in _LANGUAGE_MODULES:
        frame = frame.f_back
    if result is not None:
        function.numbered(result)
    source = (frame.f_code.co_filename, frame.f_lineno)
    function.open_blocks[-1].append(Instruction(name, operands, attribute, result, source))
    return result


def open_block() -> None:
    """Give the latest instruction a body, which takes what is emitted until `close_block`."""
    blocks = current().open_blocks
    body: list[Instruction] = []
    blocks[-1][-1].body = body
    blocks.append(body)


def close_block() -> None:
    current().open_blocks.pop()
