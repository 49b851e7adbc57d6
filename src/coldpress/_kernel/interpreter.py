"""Runs a kernel's IR in Python, slowly, checking every memory access against the buffer that it came from."""

from __future__ import annotations

import ctypes
import linecache
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.dtypes import float64, to_numpy
from .ir import Function, Instruction, Operand


class KernelError(RuntimeError):
    """A kernel did something whose effect in machine code is undefined."""


class _Address(NamedTuple):
    at: int
    low: int
    high: int


class _Leave(Exception):
    pass


class _Fault(Exception):
    pass


def _remainder(a: Any, b: Any) -> Any:
    if not b.all():
        raise KernelError("integer division by zero")
    return np.fmod(a, b)


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - _remainder(a, b)) // b


def _fma(a: Any, b: Any, c: Any) -> Any:
    return (a.astype(np.longdouble) * b + c).astype(a.dtype)


_PURE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "div": _divide,
    "rem": _remainder,
    "fma": _fma,
    "select": np.where,
}


def interpret(function: Function, words: Sequence[int], extents: dict[int, int], tasks: int) -> tuple[int, int] | None:
    """Run every task. `extents` gives the bytes behind each pointer in `words`. Returns a failed check's integers."""
    machine = _Machine(function, words, extents)
    for parameter, task in zip(function.parameters, (0, tasks)):
        machine.values[parameter.number] = np.array([task], np.int64)
    try:
        with np.errstate(all="ignore"):
            machine.run(function.body)
    except _Fault as fault:
        return fault.args
    return None


class _Machine:
    """Every value is an array with one element for each lane."""

    def __init__(self, function: Function, words: Sequence[int], extents: dict[int, int]) -> None:
        self.words, self.extents = words, extents
        self.values: list[Any] = [None] * function.value_count
        self.scratch = np.full(function.scratch_bytes, 0xFF, np.uint8)  # reads as NaN until it is written
        self.tables: dict[int, Any] = {}

    def value(self, operand: Operand | None) -> Any:
        if operand is None:
            return None
        if operand.constant is not None:
            return np.full(operand.lanes, operand.constant, to_numpy(operand.dtype))
        return self.values[operand.number]

    def run(self, block: list[Instruction] | None) -> None:
        for instruction in block or ():
            operands = [self.value(operand) for operand in instruction.operands]
            try:
                pure = _PURE.get(instruction.name)
                result = pure(*operands) if pure else getattr(self, f"_on_{instruction.name}")(instruction, *operands)
            except KernelError as error:
                if instruction.body is not None:
                    raise
                file, line = instruction.source
                raise KernelError(f"{error}\n  {file}:{line}: {linecache.getline(file, line).strip()}") from None
            if instruction.result is not None:
                self.values[instruction.result.number] = result

    def memory(self, address: _Address, count: Any, like: Operand) -> Any:
        size = (like.lanes if count is None else min(max(int(count[0]), 0), like.lanes)) * like.dtype.itemsize
        if size and not address.low <= address.at <= address.high - size:
            start, total = address.at - address.low, address.high - address.low
            raise KernelError(f"access to bytes {start} to {start + size} of a buffer of {total} bytes")
        return np.frombuffer((ctypes.c_char * size).from_address(address.at), to_numpy(like.dtype))

    def _on_convert(self, instruction: Instruction, a: Any) -> Any:
        return a.astype(to_numpy(instruction.result.dtype))

    def _on_bitcast(self, instruction: Instruction, a: Any) -> Any:
        return a.view(to_numpy(instruction.result.dtype))

    def _on_splat(self, instruction: Instruction, a: Any) -> Any:
        return a.repeat(instruction.result.lanes)

    def _on_extract(self, instruction: Instruction, vector: Any) -> Any:
        return vector[[instruction.attribute]]

    def _on_insert(self, instruction: Instruction, vector: Any, a: Any) -> Any:
        return np.where(np.arange(len(vector)) == instruction.attribute, a, vector)

    def _on_shuffle(self, instruction: Instruction, a: Any, b: Any) -> Any:
        return np.concatenate([a, b])[list(instruction.attribute)]

    def _on_dot(self, instruction: Instruction, total: Any, a: Any, b: Any, *more: Any) -> Any:
        total = self._on_dot(instruction, total, *more) if more else total
        if instruction.attribute == "bfloat16":
            a, b = ((x.view(np.uint16).astype(np.uint32) << 16).view(np.float32) for x in (a, b))
        else:
            a, b = a.view(np.int8 if instruction.attribute == "sdot" else np.uint8).astype(np.int32), b.view(np.int8)
        return total + (a * b).reshape(len(total), -1).sum(1, dtype=total.dtype)

    def _on_offset(self, instruction: Instruction, address: _Address, count: Any) -> _Address:
        return _Address(address.at + int(count[0]) * instruction.attribute, address.low, address.high)

    def _on_choose(self, _: Instruction, condition: Any, address: _Address, other: _Address) -> _Address:
        return address if condition[0] else other

    def _on_load(self, instruction: Instruction, address: _Address, count: Any) -> Any:
        found = self.memory(address, count, instruction.result)
        return np.concatenate([found, np.zeros(instruction.result.lanes - len(found), found.dtype)])

    def _on_store(self, instruction: Instruction, address: _Address, count: Any, value: Any) -> None:
        place = self.memory(address, count, instruction.operands[2])
        place[:] = value[: len(place)]

    def _on_prefetch(self, _: Instruction, address: _Address) -> None:
        """A hint has no effect."""

    def _on_argument(self, instruction: Instruction) -> Any:
        word, dtype = self.words[instruction.attribute], instruction.result.dtype
        if dtype is None:
            return _Address(word, word, word + self.extents[instruction.attribute])
        return np.frombuffer(struct.pack("q", word), np.float64 if dtype is float64 else np.int64)

    def _on_scratch(self, instruction: Instruction) -> _Address:
        start, size = instruction.attribute
        at = self.scratch.ctypes.data + start
        return _Address(at, at, at + size)

    def _on_table(self, instruction: Instruction) -> _Address:
        array = self.tables.setdefault(id(instruction), self.value(instruction.attribute))
        return _Address(array.ctypes.data, array.ctypes.data, array.ctypes.data + array.nbytes)

    def _on_variable(self, _: Instruction) -> None:
        """A variable is written before it is read."""

    def _on_read(self, _: Instruction, held: Any) -> Any:
        return held

    def _on_write(self, instruction: Instruction, _: Any, value: Any) -> None:
        self.values[instruction.operands[0].number] = value

    def _on_loop(self, instruction: Instruction, start: Any, stop: Any, step: Any) -> None:
        for index in range(int(start[0]), int(stop[0]), int(step[0])):
            self.values[instruction.result.number] = np.array([index], np.int64)
            self.run(instruction.body)

    def _on_when(self, instruction: Instruction, condition: Any) -> None:
        if condition[0]:
            self.run(instruction.body)

    def _on_forever(self, instruction: Instruction) -> None:
        try:
            while True:
                self.run(instruction.body)
        except _Leave:
            pass

    def _on_leave(self, _: Instruction) -> None:
        raise _Leave

    def _on_fail(self, _: Instruction, culprit: Any, limit: Any) -> None:
        raise _Fault(int(culprit[0]), int(limit[0]))

    def _on_show(self, instruction: Instruction, *values: Any) -> None:
        print(instruction.attribute, *(value[0] if len(value) == 1 else value for value in values))
