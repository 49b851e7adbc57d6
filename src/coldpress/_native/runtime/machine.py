"""The machine that runs a model's code: arithmetic on sizes, branches, and launches of kernels."""

from __future__ import annotations

from typing import Any

from ..._base.dtypes import float64, int32, int64, uint8
from ..._kernel import language as kl
from ..._kernel import system
from ..._kernel.system import ADDRESS, address_of, pointer
from ..._runtime import pool
from . import layout
from .layout import Edition, Model, Op
from .memory import address_at, in_image, is_wasm, text

_MOST = 1 << 61
_MESSAGE_BYTES = 8 * (Model.WORDS - Model.MESSAGE) - 24  # which leaves room for one more number


@system.function(int64, ADDRESS, int64, ADDRESS, int64, int64)
def append_message(model: kl.Pointer, start: kl.Value, words: kl.Pointer, culprit: kl.Value, limit: kl.Value) -> Any:
    """Returns the message's new length."""
    source, goal = pointer(address_of(words), uint8), pointer(address_of(model + Model.MESSAGE), uint8)
    length, place = kl.Variable(start), kl.Variable(0)

    def put(character: Any) -> None:
        goal[length.value] = character
        length.value += 1

    with kl.forever():
        character = source[place.value].to(int64)
        kl.leave_if((character == 0) | (length.value >= _MESSAGE_BYTES))
        place.value += 1
        with kl.when(character > ord(layout.LIMIT)):
            put(character)
        with kl.when(character <= ord(layout.LIMIT)):
            number = kl.maximum(kl.where(character == ord(layout.CULPRIT), culprit, limit), 1 - (1 << 63))
            size, power = kl.where(number < 0, -number, number), kl.Variable(1)
            with kl.when(number < 0):
                put(ord("-"))
            with kl.forever():
                kl.leave_if(size // power.value < 10)
                power.value *= 10
            with kl.forever():
                put(size // power.value % 10 + ord("0"))
                power.value //= 10
                kl.leave_if(power.value == 0)
    goal[length.value] = 0
    return length.value


def complain(model: kl.Pointer, status: Any, message: Any, culprit: Any = 0, limit: Any = 0) -> Any:
    model[Model.STATUS] = status
    return append_message(model, 0, text(message) if isinstance(message, str) else message, culprit, limit)


def _saturated(value: kl.Value) -> kl.Value:
    return kl.minimum(kl.maximum(value, -_MOST), _MOST)


def _product(a: kl.Value, b: kl.Value) -> kl.Value:
    return kl.where(abs(a.to(float64) * b.to(float64)) < _MOST, a * b, kl.where((a < 0) == (b < 0), _MOST, -_MOST))


def _quotient(a: kl.Value, b: kl.Value) -> kl.Value:
    """Rounded down, as in Python."""
    a, divisor = _saturated(a), kl.where(b == 0, 1, b)
    rest = a - (quotient := a // divisor) * divisor
    return kl.where(b == 0, 0, quotient - ((rest != 0) & ((rest < 0) != (divisor < 0))).to(int64))


def _real(function: Any) -> Any:
    return lambda a, b: function(a.bitcast(float64), b.bitcast(float64)).bitcast(int64)


_ARITHMETIC = {
    Op.MULTIPLY: _product,
    Op.ADD: lambda a, b: _saturated(_saturated(a) + _saturated(b)),
    Op.MIN: kl.minimum,
    Op.MAX: kl.maximum,
    Op.DIVIDE: _quotient,
    Op.REMAINDER: lambda a, b: kl.where(b == 0, 0, a - _quotient(a, b) * b),
    Op.LESS: lambda a, b: (a < b).to(int64),
    Op.EQUAL: lambda a, b: (a == b).to(int64),
    Op.SUM: lambda a, b: a + b,
    Op.TO_REAL: lambda a, _: a.to(float64).bitcast(int64),
    Op.REAL_ADD: _real(lambda a, b: a + b),
    Op.REAL_MULTIPLY: _real(lambda a, b: a * b),
    Op.REAL_DIVIDE: _real(lambda a, b: a / b),
    Op.REAL_ROOT: _real(lambda a, _: kl.sqrt(a)),
    Op.LOAD: lambda a, b: pointer(a + b)[0],
    Op.LOAD_FLAG: lambda a, b: pointer(a + b, uint8)[0].to(int64),
}


def _launch(model: kl.Pointer, word: Any, register: Any, where: kl.Value) -> None:
    registers, arguments = pointer(model[Model.REGISTERS]), pointer(model[Model.ARGUMENTS])
    step, fault = system.stack(pool.STEP_WORDS), system.stack(3)
    for index in kl.range(word(8)):
        arguments[index] = registers[word(9 + 2 * index)] + registers[word(10 + 2 * index)]
    kernel, scratch_bytes = address_at(system.symbol(layout.KERNELS_SYMBOL), word(1)), 0  # workers have theirs already
    for place, value in enumerate((kernel, register(2), register(3), word(4), scratch_bytes, register(5), word(8))):
        step[place] = value
    fault[0] = 0
    with kl.when(register(2) > 0):
        pool.run_step(
            None if is_wasm() else pointer(model[Model.POOL]), step, arguments, pointer(model[Model.SCRATCH]), fault
        )
    with kl.when(fault[0] != 0):
        append_message(model, complain(model, word(6), in_image(word(7)), fault[1], fault[2]), in_image(where), 0, 0)
        system.finish(-1)


@system.function(int64, ADDRESS, int64)
def interpret(model: kl.Pointer, start: kl.Value) -> int:
    """Run from `start` to a STOP, and return where to go on from; or -1, with the model's status and message set."""
    code, registers = in_image(pointer(model[Model.EDITION])[Edition.CODE], int32), pointer(model[Model.REGISTERS])
    place, back, where = kl.Variable(start), kl.Variable(0), kl.Variable(0)
    with kl.forever():
        here = place.value

        def word(number: Any) -> kl.Value:
            return code[here + number].to(int64)

        def register(number: Any) -> kl.Value:
            return registers[word(number)]

        op = word(0)
        with kl.when(op < Op.JUMP_UNLESS):
            a, b = register(2), register(3)
            for known, function in _ARITHMETIC.items():
                with kl.when(op == known):
                    registers[word(1)] = function(a, b)
            place.value = here + 4
        with kl.when(op == Op.JUMP_UNLESS):
            place.value = kl.where(register(1) == 0, word(2), here + 3)
        with kl.when(op == Op.REQUIRE):
            with kl.when(register(1) == 0):
                complain(model, word(4), in_image(word(5)), register(2), register(3))
                system.finish(-1)
            place.value = here + 6
        with kl.when(op == Op.CALL):
            for at in kl.range(4, 4 + 3 * word(3), 3):
                registers[word(at)] = register(at + 1) + register(at + 2)
            place.value, where.value, back.value = word(1), word(2), here + 4 + 3 * word(3)
        with kl.when(op == Op.RETURN):
            place.value = back.value
        with kl.when(op == Op.LAUNCH):
            _launch(model, word, register, where.value)
            place.value = here + 9 + 2 * word(8)
        with kl.when(op == Op.STOP):
            system.finish(here + 1)
    return -1
