"""A library's object files: a kernel each, the runtime, and the model's data."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from .._base.target import Target
from .._kernel import ir
from .._kernel.emit_llvm import emit_module
from .._runtime import loader, toolchain
from .._runtime.program import Step
from .platforms import Platform
from .runtime import layout
from .runtime.interface import functions_for

_MARK = bytes.fromhex("c01d9e55f1a6b7d2e3940a5b8c7d6e1f") * 4  # where a block of data is to go in an object file
# LLVM has no intrinsic for `cpuid`, and llvmlite assembles only for the machine that it is on, so these are bytes.
_X86_FUNCTIONS = {
    # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid; mov [r8], eax; the same for ebx, ecx, edx; pop rbx; ret
    "cpuid": "53 4989d0 89f8 89f1 0fa2 418900 41895804 41894808 4189500c 5b c3",
    "xgetbv": "31c9 0f01d0 c3",  # xor ecx, ecx; xgetbv; ret
}


class Kernels:
    """Each is named by a digest of what shapes it, so two static libraries in one program can share them."""

    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}
        self.scratch_bytes = 0
        self.target: Target
        self._numbers: dict[str, int] = {}

    def number_of(self, step: Step) -> int:
        description, _ = loader.description_of(step.kernel, step.signature, step.constants, self.target)
        name = f"coldpress.{step.kernel.name}.{loader.cache_key(description)[:16]}"
        name = "".join(c if c.isascii() else "_" for c in name.replace("<", "").replace(">", ""))

        def build() -> bytes:
            function = step.trace(self.target)
            text = emit_module([function]).replace("define void @kernel(", f"define weak hidden void @{name}(")
            return struct.pack("q", function.scratch_bytes) + toolchain.portable_object(text, self.target)

        if name not in self.objects:
            code = loader.cached_code(f"for a library: {description}", build)
            self.objects[name], self._numbers[name] = code[8:], len(self.objects)
            self.scratch_bytes = max(self.scratch_bytes, struct.unpack("q", code[:8])[0])
        return self._numbers[name]


def runtime_object(platform: Platform, prefix: str) -> bytes:
    def build() -> bytes:
        public, private = functions_for(platform.system)
        functions: list[ir.Function] = [each.trace(platform.plain) for each in (*public, *private)]
        lines = emit_module(functions).splitlines()
        inner = tuple(f" @{each.name}(" for each in private)
        for number, line in enumerate(lines):
            if line.startswith("define ") and any(name in line for name in inner):
                lines[number] = line.replace("define ", "define internal ")
        text = "\n".join(lines).replace("external global", "external hidden global")
        return toolchain.portable_object(text.replace("@coldpress_", f"@{prefix}_"), platform.plain)

    return loader.cached_code(f"a library's runtime: {platform.system} {platform.plain} {prefix}", build)


def _escaped(content: bytes) -> str:
    return "".join(f"\\{byte:02X}" for byte in content)


def data_object(platform: Platform, prefix: str, kernels: Sequence[str], image: bytes, weights: bytes) -> bytes:
    """The blocks are emitted as zeros and then filled in, since LLVM would take long to parse them."""
    blocks = {layout.IMAGE_SYMBOL: image, layout.WEIGHTS_SYMBOL: weights}
    marks = {name: bytes([number]) + _MARK[1:] for number, name in enumerate(blocks)}
    lines = [f'target triple = "{platform.plain.triple}"', *(f"declare hidden void @{name}()" for name in kernels)]
    table = ", ".join(f"ptr @{name}" for name in kernels)
    for name, content in blocks.items():
        mark, rest = f"[{len(_MARK)} x i8]", f"[{len(content)} x i8]"
        value = f'{{ {mark}, {rest} }} {{ {mark} c"{_escaped(marks[name])}", {rest} zeroinitializer }}'
        lines.append(f"@{name} = hidden constant {value}, align 64")
    lines.append(f"@{layout.KERNELS_SYMBOL} = hidden constant [{len(kernels)} x ptr] [{table}], align 8")
    lines.append(f"@{layout.STATE_SYMBOL} = hidden global [{layout.State.WORDS} x i64] zeroinitializer, align 8")
    for name, digits in _X86_FUNCTIONS.items() if platform.plain.is_x86 else ():
        body = f'[{len(bytes.fromhex(digits))} x i8] c"{_escaped(bytes.fromhex(digits))}"'
        lines.append(f"define hidden void @coldpress_{name}() naked nounwind prologue {body} {{ unreachable }}")
    text = "\n".join(
        line if line.startswith("declare") else line.replace("@coldpress_", f"@{prefix}_") for line in lines
    )
    code = bytearray(toolchain.portable_object(text, platform.plain))
    for start, content in [(code.index(marks[name]), content) for name, content in blocks.items()]:
        code[start : start + len(content)] = content
    return bytes(code)
