"""The functions of `bindings/coldpress.h`."""

from __future__ import annotations

from typing import Any

from ..._base.dtypes import int32, int64
from ..._kernel import language as kl
from ..._kernel import system
from ..._kernel.system import ADDRESS, NativeFunction, address_of, atomic_load, atomic_swap, pointer
from ..._runtime import pool
from . import layout
from .instances import MAGIC, destroy, give_arena, leave_parents_threads, make, process, refuse_if, run_code, try_lock
from .layout import BYTES, DATA, TENSOR_WORDS, Edition, Image, Model, State
from .machine import append_message, complain, interpret
from .memory import address_at, heap_allocate, heap_release, in_image, is_null, is_wasm, set_address, text

C_FUNCTIONS = (
    *pool.C_SYMBOLS,
    *("pthread_join", "pthread_cond_destroy", "pthread_mutex_destroy", "sched_getaffinity", "getpid", "getenv"),
    *("open", "close", "lseek", "mmap", "munmap", "madvise"),
)
_BUSY = "another thread is using the instance"


@system.function(int32)
def interface_version() -> kl.Value:
    return kl.constant(layout.INTERFACE_VERSION, int32)


@system.function(ADDRESS)
def description() -> kl.Pointer:
    return in_image(in_image()[Image.DESCRIPTION])


@system.function(int32)
def input_count() -> kl.Value:
    return in_image()[Image.INPUTS].to(int32)


@system.function(int32)
def output_count() -> kl.Value:
    return in_image()[Image.OUTPUTS].to(int32)


def _describe(first: Any, count: kl.Value, index: kl.Value, tensor: kl.Pointer, name: kl.Pointer) -> kl.Value:
    refuse_if((index < 0) | (index.to(int64) >= count), layout.ARGUMENT, "there is no input or output of that index")
    refuse_if(is_null(tensor), layout.ARGUMENT, "the tensor to describe it in is a null pointer")
    known = in_image(in_image()[Image.TENSORS]) + (first + index.to(int64)) * TENSOR_WORDS
    for word in range(TENSOR_WORDS):
        tensor[word] = 0 if word == DATA else known[word]
    with kl.when(~is_null(name)):
        set_address(name, address_of(in_image(known[DATA])))
    return kl.constant(layout.OK, int32)


@system.function(int32, int32, ADDRESS, ADDRESS)
def describe_input(index: kl.Value, tensor: kl.Pointer, name: kl.Pointer) -> kl.Value:
    return _describe(0, in_image()[Image.INPUTS], index, tensor, name)


@system.function(int32, int32, ADDRESS, ADDRESS)
def describe_output(index: kl.Value, tensor: kl.Pointer, name: kl.Pointer) -> kl.Value:
    return _describe(in_image()[Image.INPUTS], in_image()[Image.OUTPUTS], index, tensor, name)


@system.function(int32, ADDRESS, ADDRESS, int32)
def create(out: kl.Pointer, path: kl.Pointer, threads: kl.Value) -> kl.Value:
    return make(out, path, pointer(0), 0, threads.to(int64))


@system.function(int32, ADDRESS, ADDRESS, int64, int32)
def create_from_memory(out: kl.Pointer, weights: kl.Pointer, size: kl.Value, threads: kl.Value) -> kl.Value:
    return make(out, pointer(0), weights, size, threads.to(int64))


def _is_own(model: kl.Pointer) -> kl.Value:
    """Its edition lies in this library's image, and that of another library's instance does not."""
    place = model[Model.EDITION] - address_of(in_image(in_image()[Image.EDITIONS]))
    return (place >= 0) & (place < 8 * Edition.WORDS * in_image()[Image.EDITION_COUNT])


def _claim(model: kl.Pointer) -> None:
    refuse_if(is_null(model), layout.ARGUMENT, "the instance is a null pointer")
    refuse_if(model[Model.MAGIC] != MAGIC, layout.ARGUMENT, "that is not an instance")
    refuse_if(~_is_own(model), layout.ARGUMENT, "that is an instance of another library")
    if not is_wasm():
        own = process()
        is_busy = ~try_lock(model + Model.IN_USE, own)
        refuse_if(is_busy, layout.BUSY, _BUSY, lambda: atomic_swap(model + Model.WAS_BUSY, 1))
        leave_parents_threads(model, own)
    model[Model.STATUS] = model[Model.MESSAGE] = model[Model.WAS_BUSY] = 0


def _unclaimed(model: kl.Pointer) -> kl.Value:
    status = model[Model.STATUS].to(int32)
    if not is_wasm():
        atomic_swap(model + Model.IN_USE, 0)
    return status


def _fail_if(condition: kl.Value, model: kl.Pointer, *complaint: Any) -> None:
    with kl.when(condition):
        if complaint:
            complain(model, *complaint)
        system.finish(_unclaimed(model))


def _check_list(model: kl.Pointer, tensors: kl.Pointer, count: kl.Value, side: str) -> None:
    wanted = in_image()[Image.INPUTS if side == "inputs" else Image.OUTPUTS]
    message = f"the model has {layout.LIMIT} {side}, not {layout.CULPRIT}"
    _fail_if(count.to(int64) != wanted, model, layout.ARGUMENT, message, count.to(int64), wanted)
    _fail_if(is_null(tensors) & (wanted > 0), model, layout.ARGUMENT, f"the {side} are a null pointer")


def _measured(model: kl.Pointer, inputs: kl.Pointer, with_data: bool) -> kl.Value:
    """Where the code goes on, after it has checked the inputs and said how much memory they need."""
    registers = pointer(model[Model.REGISTERS])
    for number in kl.range(in_image()[Image.INPUTS]):
        given, goal = inputs + number * TENSOR_WORDS, registers + layout.tensor_register(number)
        for word in range(DATA):
            goal[word] = given[word]
        goal[DATA] = address_at(given + DATA) if with_data else 1
        if with_data:
            start = goal[DATA] - registers[layout.ARENA]
            is_output = (start >= 0) & (start < model[Model.ARENA_BYTES]) & (goal[BYTES] > 0)
            message = (
                f"input {layout.CULPRIT} is an output of the last run, which this run would overwrite; copy it first"
            )
            _fail_if(is_output, model, layout.ARGUMENT, message, number)
    place = interpret(model, pointer(model[Model.EDITION])[Edition.MEASURING])
    _fail_if(place < 0, model)
    return place


@system.function(int32, ADDRESS, ADDRESS, int32)
def reserve(model: kl.Pointer, inputs: kl.Pointer, count: kl.Value) -> kl.Value:
    _claim(model)
    _check_list(model, inputs, count, "inputs")
    _measured(model, inputs, with_data=False)
    needed = pointer(model[Model.REGISTERS])[layout.NEEDED]
    with kl.when(needed > model[Model.ARENA_BYTES]):
        message = f"the {layout.CULPRIT} bytes of working memory that these inputs need cannot be had"
        _fail_if(~give_arena(model, needed), model, layout.NO_MEMORY, message, needed)
    return _unclaimed(model)


@system.function(int32, ADDRESS, ADDRESS, int32, ADDRESS, int32)
def run(model: kl.Pointer, inputs: kl.Pointer, count: kl.Value, outputs: kl.Pointer, wanted: kl.Value) -> kl.Value:
    _claim(model)
    _check_list(model, inputs, count, "inputs")
    _check_list(model, outputs, wanted, "outputs")
    place, registers = _measured(model, inputs, with_data=True), pointer(model[Model.REGISTERS])
    sizes = registers[layout.NEEDED], model[Model.ARENA_BYTES]
    message = (
        f"these inputs need {layout.CULPRIT} bytes of working memory, and {layout.LIMIT} are reserved; call reserve"
    )
    _fail_if(sizes[0] > sizes[1], model, layout.NOT_RESERVED, message, *sizes)
    _fail_if(run_code(model, place) < 0, model)
    for word in kl.range(wanted.to(int64) * TENSOR_WORDS):
        outputs[word] = registers[layout.tensor_register(count.to(int64), word)]
    return _unclaimed(model)


@system.function(ADDRESS, ADDRESS)
def last_error(model: kl.Pointer) -> kl.Pointer:
    with kl.when(~is_null(model)), kl.when(model[Model.MAGIC] == MAGIC), kl.when(_is_own(model)):
        if not is_wasm():  # a caller that was turned away could not write its message
            was_busy = (atomic_load(model + Model.WAS_BUSY) != 0) & (model[Model.STATUS] == layout.OK)
            with kl.when(was_busy | (atomic_load(model + Model.IN_USE) != 0)):
                system.finish(text(_BUSY))
        system.finish(model + Model.MESSAGE)
    latest = system.symbol(layout.STATE_SYMBOL)[State.ERROR]
    return pointer(kl.where(latest == 0, address_of(text("")), latest))


@system.function(int32, ADDRESS)
def free(model: kl.Pointer) -> kl.Value:
    with kl.when(is_null(model)):
        system.finish(kl.constant(layout.OK, int32))
    _claim(model)
    return destroy(model)


def functions_for(system_name: str) -> tuple[tuple[NativeFunction, ...], tuple[NativeFunction, ...]]:
    """Those that a library offers, and those that it keeps to itself."""
    public = interface_version, description, input_count, output_count, describe_input, describe_output
    public += create, create_from_memory, run, reserve, last_error, free  # type: ignore[assignment]
    private = make, destroy, interpret, append_message
    return (
        ((*public, heap_allocate, heap_release), private)
        if system_name == "wasm"
        else (public, (*private, *pool.WORKING))
    )
