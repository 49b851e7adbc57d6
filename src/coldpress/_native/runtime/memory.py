"""Addresses, texts and allocation, alike for 64-bit systems and for WebAssembly, which has no C library."""

from __future__ import annotations

from typing import Any

from ..._base.dtypes import int32, int64, uint8, uint32
from ..._kernel import language as kl
from ..._kernel import system
from ..._kernel.system import ADDRESS, address_of, call, pointer
from . import layout

_HUGE_PAGE, _WANTS_HUGE_PAGES = 2 << 20, 14
_PAGE, _HEADER = 1 << 16, 16


def is_wasm() -> bool:
    return kl.target().name == "wasm"


def address_at(place: kl.Pointer, index: Any = 0) -> kl.Value:
    """One of an array of C pointers."""
    return pointer(address_of(place), uint32 if is_wasm() else int64)[index].to(int64)


def set_address(place: kl.Pointer, address: Any) -> None:
    pointer(address_of(place), uint32 if is_wasm() else int64)[0] = address


def is_null(place: kl.Pointer) -> kl.Value:
    return address_of(place) == 0


def in_image(offset: Any = 0, dtype: Any = int64) -> kl.Pointer:
    return pointer(address_of(system.symbol(layout.IMAGE_SYMBOL)) + offset, dtype)


def text(words: str) -> kl.Pointer:
    return kl.table([*words.encode(), 0], uint8)


def aligned(address: Any) -> kl.Value:
    return (address + 63) & -64


def allocate(size: Any) -> kl.Value:
    """With room to be `aligned`. Zero if there is none."""
    return address_of(heap_allocate(size + 64) if is_wasm() else call("malloc", ADDRESS, kl.as_value(size + 64)))


def release(address: kl.Value) -> None:
    heap_release(pointer(address)) if is_wasm() else call("free", int64, pointer(address))


def allocate_large(size: kl.Value) -> kl.Value:
    """Huge pages are much cheaper to touch first, and then to run on."""
    address = allocate(size)
    if "linux" in kl.target().triple:
        start, end = (address + 4095) & -4096, (address + size) & -4096
        with kl.when((address != 0) & (size >= 2 * _HUGE_PAGE)):
            call("madvise", int32, pointer(start), end - start, kl.constant(_WANTS_HUGE_PAGES, int32))
    return address


def _pages(action: str, *count: kl.Value) -> kl.Value:
    return system.intrinsic(f"llvm.wasm.memory.{action}.i32", int32, kl.constant(0, int32), *count).to(int64)


def _first_block() -> kl.Value:
    return aligned(address_of(system.symbol("__heap_base")))


def _heap_allocate(size: kl.Value) -> kl.Pointer:
    """The first block that fits. Each starts with its size and whether it is used, and one of size zero ends them."""
    with kl.when((size < 0) | (size >= 1 << 32)):
        system.finish(pointer(0))
    wanted, place = aligned(size + _HEADER), kl.Variable(_first_block())
    with kl.forever():
        end = _pages("size") * _PAGE
        with kl.when((place.value + _HEADER > end) & (_pages("grow", (place.value + _HEADER > end).to(int32)) < 0)):
            system.finish(pointer(0))
        block = pointer(place.value)
        with kl.when((block[0] > 0) & (block[1] == 0)), kl.forever():  # join the free blocks that follow
            following = pointer(place.value + block[0])
            kl.leave_if(following[1] != 0)
            block[0] = kl.where(following[0] == 0, 0, block[0] + following[0])
            kl.leave_if(block[0] == 0)
        with kl.when((block[1] == 0) & ((block[0] == 0) | (block[0] >= wanted))):
            short = kl.maximum(place.value + wanted + _HEADER - _pages("size") * _PAGE, 0)
            with kl.when(_pages("grow", ((short + _PAGE - 1) // _PAGE).to(int32)) < 0):
                system.finish(pointer(0))
            with kl.when(block[0] != wanted):
                rest = pointer(place.value + wanted)
                rest[0], rest[1] = kl.maximum(block[0] - wanted, 0), 0
            block[0], block[1] = wanted, 1
            system.finish(pointer(place.value + _HEADER))
        place.value += block[0]
    return pointer(0)


def _heap_release(place: kl.Pointer) -> kl.Value:
    with kl.when(~is_null(place)):
        place[-1] = 0
    return kl.constant(0, int32)


heap_allocate = system.NativeFunction(_heap_allocate, (ADDRESS, int64), "coldpress_allocate")
heap_release = system.NativeFunction(_heap_release, (int32, ADDRESS), "coldpress_release")
