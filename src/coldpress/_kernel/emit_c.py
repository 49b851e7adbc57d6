"""The kernel IR as source for a GPU, in the macros of `dialects.py`. A vector becomes one scalar for each lane.

A kernel's 64-bit words come in one structure: the number of tasks, its step's number, its `places` and its `constants`.
A place is a pointer or a number that changes from run to run.

    CUDA     kernel(fault, table, words)        After the words comes an index for each place, and the place is its
                                                word plus `table[index]`. So a graph can be run on other memory.
    OpenCL   kernel(fault, buffers..., words)   A pointer's word is an offset into its buffer.

A failed check writes its step's number and two integers to `fault`. Until those are cleared, kernels that could
overwrite a tensor do nothing. Teams only ever write new ones.
"""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from .._base.dtypes import DType, bool_, float32
from .dialects import DIALECTS
from .ir import Function, Instruction, Operand
from .teams import TEAM

_WRAPPING = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_OPERATORS = {**_WRAPPING, "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^", "shr": ">>"}
_OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FUNCTIONS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")} | {"abs": "fabs"}
_SIGNED_NAMES = {1: "char", 2: "short", 4: "int", 8: "long"}
_HEADER_WORDS = 2
_MOST_SCRATCH_BYTES = 64 << 10  # of each thread


class Source(NamedTuple):
    """`pointers`, `numbers` and `constants` say which of the launch's words it takes. The first two are its places."""

    name: str
    text: str
    has_teams: bool
    checks: bool
    pointers: tuple[int, ...]
    numbers: tuple[int, ...]
    constants: tuple[int, ...]
    spills: bool  # its words are too many to be an argument, so they come in a buffer


def emit_source(function: Function, name: str, changing: Collection[int]) -> Source:
    """`changing` are the words that come from a slot."""
    if function.scratch_bytes > _MOST_SCRATCH_BYTES:
        raise RuntimeError(
            f"{name}: a GPU's thread has room for {_MOST_SCRATCH_BYTES:,} bytes of scratch, "
            f"not {function.scratch_bytes:,}"
        )
    body, dialect = _needed(function.body, set()), DIALECTS[function.target.name]
    arguments = [x for x in body if x.name == "argument"]
    pointers = tuple(x.attribute for x in arguments if x.result.dtype is None)
    numbers = tuple(x.attribute for x in arguments if x.attribute in changing and x.result.dtype is not None)
    constants = tuple(x.attribute for x in arguments if x.attribute not in changing)
    order, places = (*pointers, *numbers, *constants), len(pointers) + len(numbers)
    words = {index: f"words.at[{place}]" for place, index in enumerate(order, _HEADER_WORDS)}
    count, spills = _HEADER_WORDS + len(order), False
    if dialect.takes_addresses:
        for place, index in enumerate(order[:places], count):
            words[index] = f"({words[index]} + table[words.at[{place}]])"
        count, parameters = count + places, ["const i64* __restrict__ table"]
    else:
        words |= {index: f"(buffer{index} + {words[index]})" for index in pointers}
        parameters = [f"GLOBAL char* buffer{index}" for index in pointers]
        spills = 8 * (1 + len(parameters) + count) > dialect.most_argument_bytes
    if 8 * (1 + len(parameters) + (1 if spills else count)) > dialect.most_argument_bytes:
        raise RuntimeError(f"{name}: {len(pointers)} tensors are more than one of this GPU's kernels can take")
    emitter = _Emitter(function, words)
    emitter.block(body)
    parameters.append("GLOBAL const NAME_words* spilled" if spills else "NAME_words words")
    lines = [
        f"typedef struct {{ i64 at[{count}]; }} NAME_words;",
        *emitter.tables,
        f"KERNEL({TEAM}) NAME({', '.join(['GLOBAL i64* fault', *parameters])}) {{",
        *emitter.declarations,
        *_opening(function),
        *emitter.lines,
        "}\n",
    ]
    text = "\n".join(lines).replace("words.at", "spilled->at" if spills else "words.at")
    stem = "".join(letter for letter in name if letter.isascii() and letter.isalpha())[:40]
    unique = f"k_{stem}_{hashlib.blake2b(text.encode(), digest_size=10).hexdigest()}"
    return Source(
        unique, text.replace("NAME", unique), function.has_teams, emitter.checks, pointers, numbers, constants, spills
    )


def _opening(function: Function) -> Iterator[str]:
    first, end = (_name(parameter) for parameter in function.parameters)
    yield f"i64 {first} = TEAM_NUMBER{'' if function.has_teams else f' * {TEAM} + MEMBER'}, {end} = {first} + 1;"
    if not function.has_teams:
        yield f"if ({first} >= words.at[0] || fault[0]) return;"


def _needed(block: Sequence[Instruction], used: set[int]) -> list[Instruction]:
    """Without what nothing reads. That includes arguments, such as the sizes of most buffers."""
    kept = []
    for x in reversed(block):
        if x.body is not None:
            x = Instruction(x.name, x.operands, x.attribute, x.result, x.source, _needed(x.body, used))
            if not x.body:
                continue
        elif x.name in ("show", "prefetch") or (x.result is not None and x.result.number not in used):
            continue
        used.update(operand.number for operand in x.operands if operand is not None)
        kept.append(x)
    return kept[::-1]


def _type(dtype: DType) -> str:
    if dtype.is_floating_point:
        return "float" if dtype is float32 else "double"
    return "bool" if dtype is bool_ else f"{'ui'[dtype.is_signed]}{8 * dtype.itemsize}"


def _literal(number: Any, dtype: DType) -> str:
    if dtype is bool_:
        return "true" if number else "false"
    if not dtype.is_floating_point:
        return (
            f"(({_type(dtype)}){number % (1 << 64):#x}UL)"
            if not 0 <= number < 1 << 31
            else f"(({_type(dtype)}){number})"
        )
    if math.isfinite(number):
        return f"({number.hex()}{'f' * (dtype is float32)})"
    bits = struct.pack(">f" if dtype is float32 else ">d", number)
    return f"{_type(dtype)}_of_bits(0x{bits.hex()}U{'L' * (dtype is not float32)})"


def _name(operand: Operand, lane: int = 0) -> str:
    if operand.constant is not None:
        return _literal(operand.constant[lane] if type(operand.constant) is tuple else operand.constant, operand.dtype)
    return f"v{operand.number}" if operand.lanes == 1 else f"v{operand.number}_{lane}"


def _binary(name: str, dtype: DType, a: str, b: str) -> str:
    if dtype is bool_ and name == "sub":
        name = "xor"
    if name in _WRAPPING and not dtype.is_floating_point:  # C leaves signed overflow undefined
        wide = "u64" if dtype.itemsize == 8 else "u32"
        return f"({_type(dtype)})(({wide}){a} {_WRAPPING[name]} ({wide}){b})"
    return f"{a} {_OPERATORS[name]} {b}"


def _converted(source: DType, goal: DType, a: str) -> str:
    if source.is_floating_point and not goal.is_floating_point:
        return f"TRUNCATED({_type(goal)}, {'u' * (not goal.is_signed)}{_SIGNED_NAMES[goal.itemsize]}, {a})"
    return f"({_type(goal)}){a}"


def _reinterpreted(source: DType, goal: DType, a: str) -> str:
    bits = f"bits_of_{_type(source)}({a})" if source.is_floating_point else a
    return f"{_type(goal)}_of_bits({bits})" if goal.is_floating_point else f"({_type(goal)}){bits}"


def _lane_of(x: Instruction, lane: int) -> str | None:
    """One lane of the result, if the instruction is plain arithmetic."""
    name, first = x.name, x.operands[0] if x.operands else None
    if first is None:
        return None
    if name == "shuffle":
        return _name(x.operands[x.attribute[lane] // first.lanes], x.attribute[lane] % first.lanes)
    if name in ("splat", "extract"):
        return _name(first, x.attribute or 0)
    if name == "insert":
        return _name(x.operands[1]) if lane == x.attribute else _name(first, lane)
    items = [_name(operand, lane) for operand in x.operands if operand is not None and lane < operand.lanes]
    if name in _OPERATORS:
        return _binary(name, first.dtype, *items)
    if name in _FUNCTIONS:
        return f"{_FUNCTIONS[name]}({', '.join(items)})"
    if name in ("convert", "bitcast"):
        return (_converted if name == "convert" else _reinterpreted)(first.dtype, x.result.dtype, *items)
    forms = {"neg": "-{}", "select": "{} ? {} : {}", "read": "{}"}
    return forms[name].format(*items) if name in forms else None


class _Emitter:
    """Each method `_on_NAME` writes one kind of instruction."""

    def __init__(self, function: Function, words: dict[int, str]) -> None:
        self.words, self.checks = words, False
        self.tables: list[str] = []
        self.declarations = [f"ALIGNED char scratch[{function.scratch_bytes}];"] if function.scratch_bytes else []
        self.lines: list[str] = []
        self.spaces: dict[int, str] = {}  # of each pointer, since OpenCL tells kinds of memory apart
        self.exits: list[str] = []

    def block(self, instructions: list[Instruction] | None) -> None:
        for x in instructions or ():
            if x.result is not None and _lane_of(x, 0) is not None:
                self.define(x.result, [_lane_of(x, lane) for lane in range(x.result.lanes)])
            else:
                getattr(self, f"_on_{x.name}")(x, *x.operands)

    def define(self, result: Operand, lanes: Sequence[Any], space: str | None = None) -> None:
        kind = _type(result.dtype) if space is None else f"{space} char*"
        if space is not None:
            self.spaces[result.number] = space
        for lane, text in enumerate(lanes):
            name = _name(result, lane)
            if self.exits:  # what a `forever` computes can be read after it
                self.declarations.append(f"{kind} {name};")
            self.lines.append(f"{name} = {text};" if self.exits else f"{kind} {name} = {text};")

    def nested(self, head: str, x: Instruction) -> None:
        self.lines.append(f"{head} {{")
        self.block(x.body)
        self.lines.append("}")

    def element(self, pointer: Operand, dtype: DType, lane: int) -> str:
        return f"(({self.spaces[pointer.number]} {_type(dtype)}*){_name(pointer)})[{lane}]"

    def _on_argument(self, x: Instruction) -> None:
        word, dtype = self.words[x.attribute], x.result.dtype
        if dtype is None:
            self.define(x.result, [f"(GLOBAL char*){word}"], "GLOBAL")
        else:
            self.define(x.result, [f"double_of_bits({word})" if dtype.is_floating_point else word])

    def _on_offset(self, x: Instruction, pointer: Operand, count: Operand) -> None:
        self.define(x.result, [f"{_name(pointer)} + {_name(count)} * {x.attribute}"], self.spaces[pointer.number])

    def _on_choose(self, x: Instruction, *operands: Operand) -> None:
        if self.spaces[operands[1].number] != self.spaces[operands[2].number]:
            raise TypeError("on a GPU, `if_else` cannot choose between a tensor's memory, scratch and a table")
        self.define(x.result, ["{} ? {} : {}".format(*map(_name, operands))], self.spaces[operands[1].number])

    def _on_load(self, x: Instruction, pointer: Operand, count: Operand | None) -> None:
        lanes = [self.element(pointer, x.result.dtype, lane) for lane in range(x.result.lanes)]
        if count is not None:
            lanes = [f"{lane} < {_name(count)} ? {text} : 0" for lane, text in enumerate(lanes)]
        self.define(x.result, lanes)

    def _on_store(self, _: Instruction, pointer: Operand, count: Operand | None, value: Operand) -> None:
        for lane in range(value.lanes):
            guard = "" if count is None else f"if ({lane} < {_name(count)}) "
            self.lines.append(f"{guard}{self.element(pointer, value.dtype, lane)} = {_name(value, lane)};")

    def _on_scratch(self, x: Instruction) -> None:
        self.define(x.result, [f"scratch + {x.attribute[0]}"], "PRIVATE")

    def _on_shared(self, x: Instruction) -> None:
        self.declarations.append(f"SHARED ALIGNED char room{x.result.number}[{x.attribute}];")
        self.define(x.result, [f"room{x.result.number}"], "LOCAL")

    def _on_table(self, x: Instruction) -> None:
        name, values = f"NAME_table{x.result.number}", x.attribute
        kind, packing = _type(values.dtype), {"float": ("u32", ">f"), "double": ("u64", ">d")}
        if kind in packing:  # as bits, since an infinity has no literal
            kind, form = packing[kind]
            items = [f"0x{struct.pack(form, number).hex()}U" for number in values.constant]
        else:
            items = [_name(values, lane) for lane in range(values.lanes)]
        self.tables.append(f"TABLE {kind.replace('bool', 'u8')} {name}[] = {{{', '.join(items)}}};")
        self.define(x.result, [f"(CONSTANT char*){name}"], "CONSTANT")

    def _on_variable(self, x: Instruction) -> None:
        self.declarations += [f"{_type(x.result.dtype)} {_name(x.result, lane)};" for lane in range(x.result.lanes)]

    def _on_write(self, _: Instruction, variable: Operand, value: Operand) -> None:
        self.lines += [f"{_name(variable, lane)} = {_name(value, lane)};" for lane in range(variable.lanes)]

    def _on_loop(self, x: Instruction, start: Operand, stop: Operand, step: Operand) -> None:
        index = _name(x.result)
        self.nested(f"for (i64 {index} = {_name(start)}; {index} < {_name(stop)}; {index} += {_name(step)})", x)

    def _on_when(self, x: Instruction, condition: Operand) -> None:
        self.nested(f"if ({_name(condition)})", x)

    def _on_forever(self, x: Instruction) -> None:
        self.exits.append(f"after{len(self.lines)}")
        self.nested("for (;;)", x)
        self.lines.append(f"{self.exits.pop()}:;")

    def _on_leave(self, _: Instruction) -> None:
        self.lines.append(f"goto {self.exits[-1]};")

    def _on_fail(self, _: Instruction, culprit: Operand, limit: Operand) -> None:
        self.checks = True
        details = f"fault[1] = {_name(culprit)}; fault[2] = {_name(limit)};"
        self.lines += [f"if (!exchange_u64(fault, (u64)0, (u64)words.at[1])) {{ {details} }}", "return;"]

    def _on_member(self, x: Instruction) -> None:
        self.define(x.result, ["MEMBER"])

    def _on_barrier(self, _: Instruction) -> None:
        self.lines.append("BARRIER;")

    def _on_atomic_add(self, _: Instruction, pointer: Operand, value: Operand) -> None:
        self.lines.append(f"add_{_type(value.dtype)}({_name(pointer)}, {_name(value)});")

    def _on_exchange(self, x: Instruction, *operands: Operand) -> None:
        self.define(x.result, [f"exchange_{_type(x.result.dtype)}({', '.join(map(_name, operands))})"])
