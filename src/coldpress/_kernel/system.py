"""What only the runtime's native code needs: plain functions, C calls, atomics and floating-point modes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._base.dtypes import DType, int32, int64
from .._base.target import Target
from . import ir
from .buffers import Pointer
from .values import Value, as_value

ADDRESS = None  # in a signature, a pointer to 64-bit words


def _wrapped(operand: Any) -> Any:
    return Pointer(operand, int64) if operand.dtype is ADDRESS else operand


def _fresh(dtype: DType | None) -> ir.Operand:
    return ir.Operand(None) if dtype is ADDRESS else Value(dtype)


def _operand(item: Any) -> ir.Operand:
    return item.address if isinstance(item, Pointer) else as_value(item)


class NativeFunction:
    """A function with C's calling convention. Calling it from another emits a call."""

    def __init__(self, body: Callable[..., Any], signature: tuple[DType | None, ...], name: str = "") -> None:
        self.body, self.signature, self.name = body, signature, name or f"coldpress_{body.__name__}"

    def trace(self, target: Target) -> ir.Function:
        with ir.tracing(ir.Function(self.name, target, self.signature)) as function:
            function.parameters = [function.numbered(_fresh(dtype)) for dtype in self.signature[1:]]
            finish(self.body(*map(_wrapped, function.parameters)))
        return function

    def __call__(self, *arguments: Any) -> Any:
        return call(self.name, self.signature[0], *arguments)


def function(result: DType | None, *parameters: DType | None) -> Callable[[Callable[..., Any]], NativeFunction]:
    return functools.partial(NativeFunction, signature=(result, *parameters))


def finish(result: Any) -> None:
    ir.emit("return", (_operand(result),))


def call(callee: str | Pointer, result: DType | None, *arguments: Any) -> Any:
    """Call a C function by name or address. For one that returns nothing, name any `result` and ignore it."""
    target = callee if isinstance(callee, str) else callee.address
    return _wrapped(ir.emit("call", tuple(map(_operand, arguments)), _fresh(result), target))


def call_kernel(kernel: Pointer, *arguments: Any) -> None:
    """WebAssembly checks the type of an indirect call, so this one must be known to return nothing."""
    ir.emit("call", tuple(map(_operand, arguments)), None, kernel.address)


def intrinsic(name: str, result: DType, *arguments: Any) -> Value:
    return ir.emit("intrinsic", tuple(map(_operand, arguments)), Value(result), name)


def symbol(name: str) -> Pointer:
    return Pointer(ir.emit("symbol", (), ir.Operand(None), name), int64)


def pointer(address: Any, dtype: DType = int64) -> Pointer:
    return Pointer(ir.emit("to_pointer", (as_value(address),), ir.Operand(None)), dtype)


def address_of(place: Pointer) -> Value:
    return ir.emit("to_address", (place.address,), Value(int64))


def stack(words: int) -> Pointer:
    return Pointer(ir.emit("stack", (), ir.Operand(None), words), int64)


# Atomics act on 64-bit words and are sequentially consistent. Each returns the word's earlier value.


def atomic_load(place: Pointer) -> Value:
    return ir.emit("atomic_load", (place.address,), Value(int64))


def atomic_add(place: Pointer, amount: Any) -> Value:
    return ir.emit("atomic", (place.address, as_value(amount)), Value(int64), "add")


def atomic_swap(place: Pointer, new: Any) -> Value:
    return ir.emit("atomic", (place.address, as_value(new)), Value(int64), "xchg")


def ticks() -> Value:
    """A clock that every core shares, in the processor's own unit."""
    return ir.emit("intrinsic", (), Value(int64), "llvm.readcyclecounter")


def pause() -> None:
    """Tell the processor that this is a spin loop."""
    ir.emit("pause")


def _control_register(action: str, *value: Value) -> Any:
    if not ir.current().target.is_x86:
        return ir.emit("intrinsic", value, None if value else Value(int64), f"llvm.aarch64.{action}.fpcr")
    cell = Pointer(stack(1).address, int32)
    if value:
        cell.store(value[0])
    ir.emit("intrinsic", (cell.address,), None, "llvm.x86.sse.ldmxcsr" if value else "llvm.x86.sse.stmxcsr")
    return cell.load().to(int64)


def float_mode() -> Value:
    return _control_register("get")


def set_float_mode(mode: Value) -> None:
    _control_register("set", mode)


def flush_denormal_bits() -> int:
    """MXCSR's flush-to-zero and denormals-are-zero bits, or FPCR's FZ."""
    return 0x8040 if ir.current().target.is_x86 else 1 << 24
