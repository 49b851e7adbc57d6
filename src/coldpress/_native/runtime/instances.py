"""Making and ending an instance."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import Any

from ..._base.dtypes import int32, int64, uint64
from ..._kernel import language as kl
from ..._kernel import system
from ..._kernel.system import ADDRESS, address_of, atomic_swap, call, pointer
from ..._runtime import pool
from . import layout
from .layout import Edition, Image, Model, Shared, State
from .machine import interpret
from .memory import aligned, allocate, allocate_large, in_image, is_null, is_wasm, release, set_address, text
from .processors import chosen_edition, usable_processors

MAGIC = 0x436F6C6470726573
_MOST_UNASKED_THREADS = 16
_TO_THE_END, _READABLE, _PRIVATE = 2, 1, 2
_OPENING = {"linux": 0x800 | 0x100 | 0x80000, "apple": 4 | 0x20000 | 0x1000000}  # O_NONBLOCK, O_NOCTTY and O_CLOEXEC


def _state() -> kl.Pointer:
    return system.symbol(layout.STATE_SYMBOL)


def _int(number: int) -> kl.Value:
    return kl.constant(number, int32)


def refuse_if(condition: Any, status: int, message: str, undo: Any = None) -> None:
    """End the calling function, where there is no instance to hold the message."""
    with kl.when(condition):
        if undo is not None:
            undo()
        _state()[State.ERROR] = address_of(text(message))
        system.finish(_int(status))


def process() -> kl.Value:
    return kl.as_value(0) if is_wasm() else call("getpid", int32).to(int64)


def try_lock(word: kl.Pointer, own: kl.Value) -> kl.Value:
    """A lock holds its process's number, so a child of `fork` does not wait for a thread that only its parent has."""
    return atomic_swap(word, own) != own


@contextlib.contextmanager
def _locked() -> Iterator[None]:
    if is_wasm():
        yield
        return
    with kl.forever():
        kl.leave_if(try_lock(_state() + State.LOCK, process()))
        call("sched_yield", int32)
    yield
    atomic_swap(_state() + State.LOCK, 0)


def _unmap(mapping: kl.Value) -> None:
    if not is_wasm():
        with kl.when(mapping != 0):
            call("munmap", int32, pointer(mapping), in_image()[Image.WEIGHT_BYTES] + layout.WEIGHTS_HEADER_BYTES)


def leave_parents_threads(model: kl.Pointer, own: kl.Value) -> None:
    """A child of `fork` has none of them, so it works alone."""
    if not is_wasm():
        with kl.when(own != model[Model.PROCESS]):
            model[Model.PROCESS], pointer(model[Model.POOL])[pool.THREADS] = 0, 1


@system.function(int32, ADDRESS)
def destroy(model: kl.Pointer) -> kl.Value:
    """Of one that may be only partly made."""
    if not is_wasm():
        with kl.when(model[Model.PROCESS] != 0):
            pool.stop_workers(pointer(model[Model.POOL]))
    shared = pointer(model[Model.SHARED])
    with kl.when(~is_null(shared)), _locked():
        shared[Shared.USERS] -= 1
        with kl.when(shared[Shared.USERS] == 0):
            _state()[State.SHARED] = kl.where(_state()[State.SHARED] == model[Model.SHARED], 0, _state()[State.SHARED])
            _unmap(shared[Shared.MAPPING])
            release(shared[Shared.KEPT])
            release(model[Model.SHARED])
    model[Model.MAGIC] = 0
    release(model[Model.ARENA])
    release(address_of(model))
    return _int(layout.OK)


def _check_weights(start: kl.Value, size: kl.Value, undo: Any = None) -> None:
    header, image, total = pointer(start), in_image(), kl.Variable(0, uint64)
    is_ours = size >= layout.WEIGHTS_HEADER_BYTES
    refuse_if(~is_ours, layout.BAD_WEIGHTS, "the weights are truncated", undo)
    faults = {
        "these are not Coldpress weights": header[0] != struct.unpack("<q", layout.WEIGHTS_MAGIC)[0],
        "the weights are another model's or another export's, or their header is damaged": (
            (header[1] != layout.WEIGHTS_VERSION)
            | (header[2] != image[Image.WEIGHT_BYTES])
            | (header[3] != image[Image.CHECKSUM])
            | ((header[4] | header[5] | header[6] | header[7]) != 0)
        ),
        "the weights are truncated, or have more after them": size != header[2] + layout.WEIGHTS_HEADER_BYTES,
    }
    for message, condition in faults.items():
        refuse_if(condition, layout.BAD_WEIGHTS, message, undo)
    words = pointer(start + layout.WEIGHTS_HEADER_BYTES, uint64)
    for line in kl.range(0, header[2] >> 3, 8):
        for step in range(8):
            word = words[line + step]
            total.value += (word ^ word >> 31) * (2 * (line + step) + 1).to(uint64)
    message = "the weights are damaged: their checksum is wrong"
    refuse_if(total.value.to(int64) != header[3], layout.BAD_WEIGHTS, message, undo)


def _mapped(path: kl.Pointer) -> kl.Value:
    file = call("open", int32, path, _int(_OPENING["linux" if "linux" in kl.target().triple else "apple"]))
    refuse_if(file < 0, layout.BAD_WEIGHTS, "the weights' file cannot be opened")
    size = call("lseek", int64, file, 0, _int(_TO_THE_END))
    start = address_of(call("mmap", ADDRESS, pointer(0), size, _int(_READABLE), _int(_PRIVATE), file, 0))
    call("close", int32, file)
    refuse_if(start == -1, layout.BAD_WEIGHTS, "the weights' file is empty, or is not a file that can be mapped")
    _check_weights(start, size, lambda: call("munmap", int32, pointer(start), size))
    return start


def _new_model(edition: kl.Pointer, threads: kl.Value, undo: Any) -> kl.Pointer:
    sizes = {
        Model.REGISTERS: 8 * edition[Edition.REGISTER_COUNT],
        Model.ARGUMENTS: 8 * edition[Edition.MOST_ARGUMENTS],
        Model.POOL: 8 * pool.state_words(threads),
        Model.SCRATCH: edition[Edition.SCRATCH_BYTES],
    }
    address = allocate(sum(aligned(size) for size in sizes.values()) + aligned(8 * Model.WORDS))
    refuse_if(address == 0, layout.NO_MEMORY, "there is not enough memory for an instance", undo)
    model, place = pointer(address), aligned(address + 8 * Model.WORDS)
    for word in kl.range(Model.WORDS):
        model[word] = 0
    for field, size in sizes.items():
        model[field], place = place, place + aligned(size)
    model[Model.MAGIC], model[Model.EDITION] = MAGIC, address_of(edition)
    for word in kl.range(edition[Edition.REGISTER_COUNT]):
        pointer(model[Model.REGISTERS])[word] = in_image(edition[Edition.REGISTERS])[word]
    if not is_wasm():
        model[Model.PROCESS] = process()
        pool.start_workers(pointer(model[Model.POOL]), threads, edition[Edition.SCRATCH_BYTES])
    return model


def give_arena(model: kl.Pointer, size: kl.Value) -> kl.Value:
    """Whether it could be had. If not, the old one stays."""
    address = allocate_large(size)
    with kl.when(address != 0):
        old = model[Model.ARENA]
        model[Model.ARENA], model[Model.ARENA_BYTES] = address, size
        pointer(model[Model.REGISTERS])[layout.ARENA] = aligned(address)
        release(old)
    return address != 0


def run_code(model: kl.Pointer, start: Any) -> kl.Value:
    if is_wasm():
        return interpret(model, start)
    with pool.float_mode_of(pointer(model[Model.POOL])):
        result = interpret(model, start)
    return result


def _use_shared(model: kl.Pointer, shared: kl.Pointer) -> None:
    registers, model[Model.SHARED] = pointer(model[Model.REGISTERS]), address_of(shared)
    registers[layout.WEIGHTS], registers[layout.KEPT] = shared[Shared.WEIGHTS], aligned(shared[Shared.KEPT])
    shared[Shared.USERS] += 1


def _attach_weights(model: kl.Pointer, weights: kl.Value, mapping: kl.Value, may_share: kl.Value) -> None:
    """The model is left without any if memory is short. `mapping` is taken over in any case."""
    with _locked():
        existing = pointer(_state()[State.SHARED])
        with kl.when(may_share & ~is_null(existing)), kl.when(existing[Shared.EDITION] == model[Model.EDITION]):
            _use_shared(model, existing)
        is_taken = kl.Variable(False)
        with kl.when(model[Model.SHARED] == 0):
            address, kept = (
                allocate(8 * Shared.WORDS),
                allocate_large(pointer(model[Model.EDITION])[Edition.KEPT_BYTES]),
            )
            is_taken.value = (address != 0) & (kept != 0)
            with kl.when(~is_taken.value):
                release(address)
                release(kept)
            with kl.when(is_taken.value):
                for word, value in enumerate((0, model[Model.EDITION], weights, mapping, kept)):
                    pointer(address)[word] = value
                _use_shared(model, pointer(address))
                run_code(model, 0)
                _state()[State.SHARED] = kl.where(may_share, address, _state()[State.SHARED])
    _unmap(kl.where(is_taken.value, 0, mapping))


@system.function(int32, ADDRESS, ADDRESS, ADDRESS, int64, int64)
def make(out: kl.Pointer, path: kl.Pointer, memory: kl.Pointer, size: kl.Value, threads: kl.Value) -> kl.Value:
    refuse_if(is_null(out), layout.ARGUMENT, "the place for the new instance is a null pointer")
    set_address(out, 0)
    refuse_if((threads < 0) | (threads > pool.MAX_THREADS), layout.ARGUMENT, "threads must be from 0 to 1024")
    edition, is_embedded = pointer(chosen_edition()), in_image()[Image.IS_EMBEDDED] != 0
    message = "this processor lacks instructions that the library uses; export it for the target x86-64"
    refuse_if(is_null(edition), layout.PROCESSOR, message)
    is_given, mapping = ~is_null(memory) if is_wasm() else ~is_null(path) | ~is_null(memory), kl.Variable(0)
    refuse_if(is_embedded & is_given, layout.ARGUMENT, "this library's weights are embedded, so give NULL for them")
    refuse_if(
        ~is_embedded & ~is_given, layout.BAD_WEIGHTS, "this library's weights are in a file of their own; give it"
    )
    with kl.when(~is_null(memory)):
        _check_weights(address_of(memory), size)
    if not is_wasm():
        with kl.when(~is_null(path)):
            mapping.value = _mapped(path)
        usual = kl.minimum(kl.maximum(usable_processors(), 1), _MOST_UNASKED_THREADS)
        threads = kl.where(threads == 0, usual, threads)
    model = _new_model(edition, threads, lambda: _unmap(mapping.value))
    wanted = kl.Variable(edition[Edition.MOST_ARENA])
    with kl.forever():
        kl.leave_if(give_arena(model, wanted.value) | (wanted.value == edition[Edition.LEAST_ARENA]))
        wanted.value = kl.maximum(wanted.value >> 1, edition[Edition.LEAST_ARENA])
    _unmap(kl.where(model[Model.ARENA] == 0, mapping.value, 0))
    message = "there is not enough memory for the model's work"
    refuse_if(model[Model.ARENA] == 0, layout.NO_MEMORY, message, lambda: destroy(model))
    outside = mapping.value + address_of(memory) + layout.WEIGHTS_HEADER_BYTES
    weights = kl.where(is_embedded, address_of(system.symbol(layout.WEIGHTS_SYMBOL)), outside)
    _attach_weights(model, weights, mapping.value, is_null(memory))
    message = "there is not enough memory for the model's weights"
    refuse_if(model[Model.SHARED] == 0, layout.NO_MEMORY, message, lambda: destroy(model))
    set_address(out, address_of(model))
    return _int(layout.OK)
