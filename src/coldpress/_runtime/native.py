"""The native runtime inside Python: generated builtins that cost a tenth of a ctypes call, and the pool's settings."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from .._base import settings, target
from .._base.dtypes import float64, int64
from .._base.sizes import integer
from .._kernel import language as kl
from .._kernel import system
from .._kernel.system import ADDRESS, call
from . import host, loader, pool, toolchain
from .host import threads as host_threads

_PYTHON_SYMBOLS = (
    *("PyLong_AsLongLong", "PyLong_FromLongLong", "PyFloat_AsDouble", "PyFloat_Type", "PyBytes_FromStringAndSize"),
    *("PyErr_Occurred", "PyErr_NoMemory", "PyEval_SaveThread", "PyEval_RestoreThread", "PyByteArray_AsString"),
)
_METH_O, _METH_FASTCALL = 0x8, 0x80
_TYPE_WORD = object.__basicsize__ // 8 - 1  # an object's header ends with its type


@system.function(ADDRESS, ADDRESS, ADDRESS, int64)
def python_run(_: kl.Pointer, objects: kl.Pointer, count: kl.Value) -> kl.Pointer:
    """`run(program, arena, *slots)` returns 0, or three words as bytes: the step that failed and its two integers."""
    program = system.pointer(call("PyLong_AsLongLong", int64, system.pointer(objects[0])))
    slots, fault = call("malloc", ADDRESS, 8 * (count + program[pool.MOST_ARGUMENTS])), system.stack(3)
    with kl.when(system.address_of(slots) == 0):
        system.finish(call("PyErr_NoMemory", ADDRESS))
    slots[pool.ZERO_SLOT] = 0
    for index in kl.range(1, count):
        number = system.pointer(objects[index])
        is_float = number[_TYPE_WORD] == system.address_of(system.symbol("PyFloat_Type"))
        with kl.when(is_float):
            slots[index] = call("PyFloat_AsDouble", float64, number).bitcast(int64)
        with kl.when(~is_float):
            slots[index] = call("PyLong_AsLongLong", int64, number)
            with kl.when(slots[index] == -1), kl.when(system.address_of(call("PyErr_Occurred", ADDRESS)) != 0):
                call("free", int64, slots)
                system.finish(system.pointer(0))
    thread_state = kl.Variable(0)
    with kl.when(program[pool.RELEASES_GIL] != 0):
        thread_state.value = system.address_of(call("PyEval_SaveThread", ADDRESS))
    failed_step = pool.run_program(program, slots, fault)
    call("free", int64, slots)
    with kl.when(thread_state.value != 0):
        call("PyEval_RestoreThread", int64, system.pointer(thread_state.value))
    with kl.when(failed_step != 0):
        fault[0] = failed_step - 1
        system.finish(call("PyBytes_FromStringAndSize", ADDRESS, fault, 24))
    return call("PyLong_FromLongLong", ADDRESS, 0)


@system.function(ADDRESS, ADDRESS, ADDRESS)
def python_address(_: kl.Pointer, array: kl.Pointer) -> kl.Pointer:
    """Where a bytearray's contents are."""
    return call("PyLong_FromLongLong", ADDRESS, system.address_of(call("PyByteArray_AsString", ADDRESS, array)))


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_void_p))


def _immortal(item: Any) -> Any:
    """Workers outlive the interpreter's clean-up, so what they use must never be freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    return item


def _builtin(name: bytes, address: int, flags: int) -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    definition = _immortal(_MethodDef(name, address, flags, None))
    return prototype(host.symbol_address("PyCFunction_NewEx"))(ctypes.addressof(definition), None, None)


_state = _immortal((ctypes.c_int64 * pool.STATE_WORDS)())
_starting = threading.Lock()
_reset_pool: Callable[[], int] | None = None


def start() -> None:
    """Load the runtime. It is put off until the first tensor, to keep `import coldpress` quick."""
    global run, address_of, _reset_pool
    with _starting:
        if _reset_pool is not None:
            return
        # The narrowest target, so that one build serves whichever the kernels use.
        plain = list(target.runnable().values())[-1]

        functions = (*pool.FUNCTIONS, python_run, python_address)
        code = loader.cached_code(
            f"runtime {plain} {_TYPE_WORD}", lambda: toolchain.object_code([f.trace(plain) for f in functions])
        )
        names = (*pool.MEMORY_SYMBOLS, *host_threads.symbols(plain), *_PYTHON_SYMBOLS)
        imports = {name: host.symbol_address(name) for name in names}
        imports[pool.STATE_SYMBOL] = ctypes.addressof(_state)
        library = _immortal(toolchain.load(code, [function.name for function in functions], imports))
        get_num_threads()
        reset = ctypes.PYFUNCTYPE(ctypes.c_int64)(library[pool.reset_pool.name])
        reset()
        run = _builtin(b"run", library[python_run.name], _METH_FASTCALL)
        address_of = _builtin(b"address_of", library[python_address.name], _METH_O)
        _reset_pool = reset


def _after_fork_in_child() -> None:
    global _starting
    _starting = threading.Lock()
    if _reset_pool is not None:
        _reset_pool()


host.at_fork(after_in_child=_after_fork_in_child)


def _run_after_starting(*words: Any) -> Any:
    start()
    return run(*words)


def _address_after_starting(array: bytearray) -> int:
    start()
    return address_of(array)


# `start` replaces these two with the builtins.
run: Callable[..., Any] = _run_after_starting
address_of: Callable[[bytearray], int] = _address_after_starting


def get_num_threads() -> int:
    """How many threads an op may use. It starts as the number of cores that this process may use."""
    if not _state[pool.THREADS]:
        _state[pool.THREADS] = min(settings.thread_count() or host.usable_processors(), pool.MAX_THREADS)
    return _state[pool.THREADS]


def set_num_threads(count: int, /) -> None:
    """Set how many threads an op may use. Results do not depend on it."""
    count = integer("set_num_threads", "the count", count)
    if not 1 <= count <= pool.MAX_THREADS:
        raise RuntimeError(f"set_num_threads: the count must be between 1 and {pool.MAX_THREADS}, not {count}")
    _state[pool.THREADS] = count
    settings.changed()  # programs divide their work by it


def set_flush_denormal(mode: bool) -> bool:
    """Have kernels treat subnormal floats as zero, which many processors do faster. Python's floats are unaffected."""
    _state[pool.FLUSH_DENORMAL] = bool(mode)
    return True
