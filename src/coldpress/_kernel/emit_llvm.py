"""The kernel IR as LLVM's textual IR.

Every kernel has this signature, which knows nothing of Python:

    void kernel(const int64_t *arguments, int64_t first_task, int64_t end_task, char *scratch, int64_t *fault)

An argument is a pointer, a 64-bit integer or the bits of a double. A failed check writes 1 and its two integers to
`fault`, and returns.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from .._base.dtypes import bool_, float32
from .ir import Function, Instruction, Operand

_FLOAT_FORMS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_COMPARISONS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_SIGNED_FORMS = {"div": ("udiv", "sdiv"), "rem": ("urem", "srem"), "shr": ("lshr", "ashr")}
_ARITHMETIC = {"add", "sub", "mul", "div", "rem", "and", "or", "xor", "shl", "shr"}
_INTRINSICS = {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")}
_INTRINSICS |= {"abs": "fabs", "fma": "fmuladd"}
_DOTS = {  # by the kind, and whether it is x86's
    ("vnni", True): "llvm.x86.avx512.vpdpbusd.{bits}",
    ("bfloat16", True): "llvm.x86.avx512bf16.dpbf16ps.{bits}",
    ("sdot", False): "llvm.aarch64.neon.sdot.v4i32.v16i8",
    ("bfloat16", False): "llvm.aarch64.neon.bfdot.v4f32.v8bf16",
}
_PAIRS = {  # by the lanes
    4: ("llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.sse2.pmadd.wd"),
    8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
}


def emit_module(functions: Sequence[Function]) -> str:
    declarations: dict[str, str] = {}
    definitions = [_Emitter(function, declarations).definition() for function in functions]
    for function in functions:
        declarations.pop(function.name, None)
    attributes = 'attributes #0 = { nounwind "no-builtins" "min-legal-vector-width"="512" }'
    return "\n".join(
        [f'target triple = "{functions[0].target.triple}"', *declarations.values(), *definitions, attributes]
    )


def _scalar_type(dtype: Any) -> str:
    if dtype is None:
        return "ptr"
    if dtype.is_floating_point:
        return "float" if dtype is float32 else "double"
    return "i1" if dtype is bool_ else f"i{8 * dtype.itemsize}"


def _type(operand: Operand) -> str:
    scalar = _scalar_type(operand.dtype)
    return scalar if operand.lanes == 1 else f"<{operand.lanes} x {scalar}>"


def _suffix(operand: Operand) -> str:
    scalar = f"{'f' if operand.dtype.is_floating_point else 'i'}{8 * operand.dtype.itemsize}"
    return scalar if operand.lanes == 1 else f"v{operand.lanes}{scalar}"


def _literal(number: Any) -> str:
    return "0x" + struct.pack(">d", number).hex().upper() if isinstance(number, float) else str(int(number))


def _elements(operand: Operand) -> str:
    return ", ".join(f"{_scalar_type(operand.dtype)} {_literal(number)}" for number in operand.constant)


def _name(operand: Operand) -> str:
    if operand.constant is None:
        return f"%v{operand.number}"
    if isinstance(operand.constant, tuple):
        return f"<{_elements(operand)}>"
    literal = _literal(operand.constant)
    return literal if operand.lanes == 1 else f"splat ({_scalar_type(operand.dtype)} {literal})"


def _typed(*operands: Operand) -> str:
    return ", ".join(f"{_type(operand)} {_name(operand)}" for operand in operands)


def _picks(lanes: Sequence[int]) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


class _Emitter:
    """Each method `_on_NAME` writes one kind of instruction, and returns the text that defines its result, if any."""

    def __init__(self, function: Function, declarations: dict[str, str]) -> None:
        self.function, self.declarations = function, declarations
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.exits: list[str] = []
        self.label = "entry"
        self.names = 0

    def definition(self) -> str:
        function = self.function
        self.block(function.body)
        if function.signature is None:
            parameters = f"ptr noalias %arguments, {_typed(*function.parameters)}, ptr %scratch, ptr %fault"
            head, tail = f"void @{function.name}({parameters})", "ret void"
        else:
            head = f"{_scalar_type(function.signature[0])} @{function.name}({_typed(*function.parameters)})"
            tail = "unreachable"
        return "\n".join([f"define {head} #0 {{", "entry:", *self.allocations, *self.lines, tail, "}"])

    def block(self, instructions: list[Instruction] | None) -> None:
        for instruction in instructions or ():
            name, operands = instruction.name, instruction.operands
            if name in _ARITHMETIC:
                text = self.arithmetic(name, *operands)
            elif name in _FLOAT_COMPARISONS:
                text = self.comparison(name, *operands)
            elif name in _INTRINSICS:
                callee = f"llvm.{_INTRINSICS[name]}.{_suffix(operands[0])}"
                text = self.call(_type(operands[0]), callee, [(_type(o), _name(o)) for o in operands])
            else:
                text = getattr(self, f"_on_{name}")(instruction, *operands)
            if text:
                self.lines.append(text if instruction.result is None else f"{_name(instruction.result)} = {text}")

    def fresh(self, stem: str) -> str:
        self.names += 1
        return f"{stem}{self.names}"

    def temporary(self, text: str) -> str:
        name = self.fresh("%t")
        self.lines.append(f"{name} = {text}")
        return name

    def branch(self, terminator: str, next_label: str | None = None) -> None:
        self.label = next_label or self.fresh("dead")
        self.lines += [terminator, f"{self.label}:"]

    def call(self, result: str, callee: str, arguments: list[tuple[str, str]]) -> str:
        self.declarations[callee] = f"declare {result} @{callee}({', '.join(kind for kind, _ in arguments)})"
        return f"call {result} @{callee}({', '.join(map(' '.join, arguments))})"

    def stretched(self, scalar_type: str, scalar: str, lanes: int) -> str:
        vector = f"<{lanes} x {scalar_type}>"
        first = self.temporary(f"insertelement {vector} poison, {scalar_type} {scalar}, i32 0")
        return f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"

    def arithmetic(self, name: str, a: Operand, b: Operand) -> str:
        if a.dtype.is_floating_point:
            name = _FLOAT_FORMS[name]
        elif name in _SIGNED_FORMS:
            name = _SIGNED_FORMS[name][a.dtype.is_signed]
        return f"{name} {_typed(a)}, {_name(b)}"

    def comparison(self, name: str, a: Operand, b: Operand) -> str:
        if a.dtype.is_floating_point:
            return f"fcmp {_FLOAT_COMPARISONS[name]} {_typed(a)}, {_name(b)}"
        sign = "" if name in ("eq", "ne") else "us"[a.dtype.is_signed]
        return f"icmp {sign}{name} {_typed(a)}, {_name(b)}"

    def _on_neg(self, _: Instruction, a: Operand) -> str:
        return f"fneg {_typed(a)}"

    def _on_select(self, _: Instruction, *operands: Operand) -> str:
        return f"select {_typed(*operands)}"

    _on_choose = _on_select

    def _on_bitcast(self, instruction: Instruction, a: Operand) -> str:
        return f"bitcast {_typed(a)} to {_type(instruction.result)}"

    def _on_convert(self, instruction: Instruction, a: Operand) -> str:
        source, goal, goal_type = a.dtype, instruction.result.dtype, _type(instruction.result)
        widens = source is bool_ or goal.itemsize > source.itemsize
        if source.is_floating_point and not goal.is_floating_point:
            # Out of range is poison to LLVM; freezing makes it merely arbitrary.
            converted = self.temporary(f"fpto{'us'[goal.is_signed]}i {_typed(a)} to {goal_type}")
            return f"freeze {goal_type} {converted}"
        if source.is_floating_point:
            how = "fpext" if widens else "fptrunc"
        elif goal.is_floating_point:
            how = f"{'us'[source.is_signed]}itofp"
        elif widens:
            how = f"{'zs'[source.is_signed]}ext"
        else:
            how = "bitcast" if goal.itemsize == source.itemsize else "trunc"
        return f"{how} {_typed(a)} to {goal_type}"

    def _on_splat(self, instruction: Instruction, a: Operand) -> str:
        return self.stretched(_type(a), _name(a), instruction.result.lanes)

    def _on_extract(self, instruction: Instruction, vector: Operand) -> str:
        return f"extractelement {_typed(vector)}, i32 {instruction.attribute}"

    def _on_insert(self, instruction: Instruction, vector: Operand, a: Operand) -> str:
        return f"insertelement {_typed(vector, a)}, i32 {instruction.attribute}"

    def _on_shuffle(self, instruction: Instruction, a: Operand, b: Operand) -> str:
        return f"shufflevector {_typed(a, b)}, {_picks(instruction.attribute)}"

    def _on_dot(self, instruction: Instruction, total: Operand, *factors: Operand) -> str:
        how, lanes, words = instruction.attribute, total.lanes, _type(total)
        part = f"<{2 * lanes} x bfloat>" if how == "bfloat16" else f"<{4 * lanes} x i8>"
        parts = [(part, self.temporary(f"bitcast {_typed(x)} to {part}")) for x in factors]
        if how != "pairs":
            callee = _DOTS[how, self.function.target.is_x86].format(bits=32 * lanes)
            return self.call(words, callee, [(words, _name(total)), *parts])
        halves, (pairs, fours) = f"<{2 * lanes} x i16>", _PAIRS[lanes]
        narrow = self.temporary(self.call(halves, pairs, parts[:2]))
        if parts[2:]:
            narrow = self.temporary(f"add {halves} {narrow}, {self.temporary(self.call(halves, pairs, parts[2:]))}")
        sums = [(halves, narrow), (halves, "splat (i16 1)")]
        return f"add {_typed(total)}, {self.temporary(self.call(words, fours, sums))}"

    def _on_offset(self, instruction: Instruction, pointer: Operand, count: Operand) -> str:
        return f"getelementptr i{8 * instruction.attribute}, {_typed(pointer, count)}"

    def mask(self, count: Operand, lanes: int) -> tuple[str, str]:
        enough = self.temporary(f"icmp sgt {_typed(count)}, {lanes}")
        clamped = self.temporary(f"select i1 {enough}, i64 {lanes}, {_typed(count)}")
        limits = self.temporary(self.stretched("i32", self.temporary(f"trunc i64 {clamped} to i32"), lanes))
        return f"<{lanes} x i1>", self.temporary(f"icmp slt {_picks(range(lanes))}, {limits}")

    def whole_or_masked(self, count: Operand, value: Operand, whole: str, masked: str, gives: bool) -> str:
        """WebAssembly does a masked access a lane at a time, so a full vector is worth a branch."""
        if self.function.target.name != "wasm" or count.constant is not None:
            return masked
        full, part, after, results = self.fresh("full"), self.fresh("part"), self.fresh("after"), []
        is_full = self.temporary(f"icmp sge {_typed(count)}, {value.lanes}")
        self.branch(f"br i1 {is_full}, label %{full}, label %{part}", full)
        for text, following in ((whole, part), (masked, after)):
            if gives:
                results.append(f"[{self.temporary(text)}, %{self.label}]")
            else:
                self.lines.append(text)
            self.branch(f"br label %{after}", following)
        return f"phi {_type(value)} {', '.join(results)}" if gives else ""

    def _on_load(self, instruction: Instruction, pointer: Operand, count: Operand | None) -> str:
        value = instruction.result
        place = f"{_typed(pointer)}, align 1"
        if count is None:
            return f"load {_type(value)}, {place}"
        known = count.constant
        if known is not None and (known & (known - 1) == 0 or not self.function.target.masked_memory):
            part = f"<{known} x {_scalar_type(value.dtype)}>"
            picks = _picks([min(lane, known) for lane in range(value.lanes)])
            return f"shufflevector {part} {self.temporary(f'load {part}, {place}')}, {part} zeroinitializer, {picks}"
        arguments = [("ptr", _name(pointer)), self.mask(count, value.lanes), (_type(value), "zeroinitializer")]
        masked = self.call(_type(value), f"llvm.masked.load.{_suffix(value)}.p0", arguments)
        return self.whole_or_masked(count, value, f"load {_type(value)}, {place}", masked, gives=True)

    def _on_store(self, _: Instruction, pointer: Operand, count: Operand | None, value: Operand) -> str:
        place = f"{_typed(pointer)}, align 1"
        if count is None:
            return f"store {_typed(value)}, {place}"
        if count.constant is not None:  # a few narrow stores, since a masked one takes 12 cycles on Zen 3
            part = self.temporary(f"shufflevector {_typed(value, value)}, {_picks(range(count.constant))}")
            return f"store <{count.constant} x {_scalar_type(value.dtype)}> {part}, {place}"
        arguments = [(_type(value), _name(value)), ("ptr", _name(pointer)), self.mask(count, value.lanes)]
        masked = self.call("void", f"llvm.masked.store.{_suffix(value)}.p0", arguments)
        return self.whole_or_masked(count, value, f"store {_typed(value)}, {place}", masked, gives=False)

    def _on_prefetch(self, _: Instruction, pointer: Operand) -> str:
        return self.call(
            "void", "llvm.prefetch.p0", [("ptr", _name(pointer)), ("i32", "0"), ("i32", "3"), ("i32", "1")]
        )

    def _on_argument(self, instruction: Instruction) -> str:
        place = self.temporary(f"getelementptr i64, ptr %arguments, i64 {instruction.attribute}")
        return f"load {_type(instruction.result)}, ptr {place}"

    def _on_scratch(self, instruction: Instruction) -> str:
        return f"getelementptr i8, ptr %scratch, i64 {instruction.attribute[0]}"

    def _on_table(self, instruction: Instruction) -> str:
        name, values = self.fresh(f"{self.function.name}.table"), instruction.attribute
        array = f"[{values.lanes} x {_scalar_type(values.dtype)}]"
        self.declarations[name] = f"@{name} = private constant {array} [{_elements(values)}]"
        return f"getelementptr i8, ptr @{name}, i64 0"

    def _on_variable(self, instruction: Instruction) -> None:
        self.allocations.append(f"{_name(instruction.result)} = alloca {_type(instruction.result)}")

    def _on_read(self, _: Instruction, variable: Operand) -> str:
        return f"load {_type(variable)}, ptr {_name(variable)}"

    def _on_write(self, _: Instruction, variable: Operand, value: Operand) -> str:
        return f"store {_typed(value)}, ptr {_name(variable)}"

    def _on_loop(self, instruction: Instruction, start: Operand, stop: Operand, step: Operand) -> None:
        body, latch, after, before = self.fresh("loop"), self.fresh("latch"), self.fresh("after"), self.label
        index, following = _name(instruction.result), self.fresh("%next")
        enters = self.temporary(f"icmp slt {_typed(start)}, {_name(stop)}")
        self.branch(f"br i1 {enters}, label %{body}, label %{after}", body)
        self.lines.append(f"{index} = phi i64 [{_name(start)}, %{before}], [{following}, %{latch}]")
        self.block(instruction.body)
        self.branch(f"br label %{latch}", latch)
        self.lines.append(f"{following} = add nsw i64 {index}, {_name(step)}")
        repeats = self.temporary(f"icmp slt i64 {following}, {_name(stop)}")
        self.branch(f"br i1 {repeats}, label %{body}, label %{after}", after)

    def _on_when(self, instruction: Instruction, condition: Operand) -> None:
        then, after = self.fresh("then"), self.fresh("after")
        self.branch(f"br {_typed(condition)}, label %{then}, label %{after}", then)
        self.block(instruction.body)
        self.branch(f"br label %{after}", after)

    def _on_forever(self, instruction: Instruction) -> None:
        body = self.fresh("forever")
        self.exits.append(self.fresh("after"))
        self.branch(f"br label %{body}", body)
        self.block(instruction.body)
        self.branch(f"br label %{body}", self.exits.pop())

    def _on_leave(self, _: Instruction) -> None:
        self.branch(f"br label %{self.exits[-1]}")

    def _on_fail(self, _: Instruction, culprit: Operand, limit: Operand) -> None:
        for word, text in enumerate(("i64 1", _typed(culprit), _typed(limit))):
            place = self.temporary(f"getelementptr i64, ptr %fault, i64 {word}")
            self.lines.append(f"store {text}, ptr {place}")
        self.branch("ret void")

    def _on_show(self, _: Instruction, *values: Operand) -> None:
        """Only the interpreter prints."""

    def _on_return(self, _: Instruction, result: Operand) -> None:
        self.branch(f"ret {_typed(result)}")

    def _on_call(self, instruction: Instruction, *arguments: Operand) -> str:
        if not isinstance(instruction.attribute, str):
            result = "void" if instruction.result is None else _type(instruction.result)
            return f"call {result} {_name(instruction.attribute)}({_typed(*arguments)})"
        return self._on_intrinsic(instruction, *arguments)

    def _on_intrinsic(self, instruction: Instruction, *arguments: Operand) -> str:
        result = "void" if instruction.result is None else _type(instruction.result)
        return self.call(result, instruction.attribute, [(_type(a), _name(a)) for a in arguments])

    def _on_symbol(self, instruction: Instruction) -> str:
        self.declarations.setdefault(instruction.attribute, f"@{instruction.attribute} = external global i8")
        return f"getelementptr i8, ptr @{instruction.attribute}, i64 0"

    def _on_to_pointer(self, _: Instruction, address: Operand) -> str:
        return f"inttoptr {_typed(address)} to ptr"

    def _on_to_address(self, _: Instruction, pointer: Operand) -> str:
        return f"ptrtoint {_typed(pointer)} to i64"

    def _on_stack(self, instruction: Instruction) -> None:
        self.allocations.append(f"{_name(instruction.result)} = alloca [{instruction.attribute} x i64], align 16")

    def _on_atomic_load(self, _: Instruction, pointer: Operand) -> str:
        return f"load atomic i64, {_typed(pointer)} seq_cst, align 8"

    def _on_atomic(self, instruction: Instruction, pointer: Operand, value: Operand) -> str:
        return f"atomicrmw {instruction.attribute} {_typed(pointer, value)} seq_cst"

    def _on_pause(self, _: Instruction) -> str:
        if self.function.target.is_x86:
            return self.call("void", "llvm.x86.sse2.pause", [])
        return self.call("void", "llvm.aarch64.isb", [("i32", "15")])
