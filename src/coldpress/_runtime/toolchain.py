"""From the kernel IR to an object file, and from an object file into this process. The one user of LLVM."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._base.target import Target
from .._kernel import ir
from .._kernel.emit_llvm import emit_module
from . import host

_LIBRARIES_PER_JIT = 32
_lock = threading.RLock()
_library_numbers = itertools.count()
host.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _make_safe_to_interrupt(ffi: Any) -> None:
    """Ctrl-C within llvmlite's Python can leave its lock held, or a string freed twice. It also has no fork handler."""
    with (theirs := ffi.lib._lock):
        theirs.__class__ = type("Lock", (type(theirs),), {"__enter__": _lock.__enter__, "__exit__": _lock.__exit__})

    def close(string: Any) -> None:
        pointer, string._ptr = string._ptr, None
        if pointer is not None and string._owned:
            ffi.lib.LLVMPY_DisposeString(pointer)

    ffi.OutputString.close = close


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    _make_safe_to_interrupt(llvm.ffi)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def version() -> str:
    import llvmlite

    return llvmlite.__version__


@functools.cache
def _machine(target: Target, for_library: bool = False) -> Any:
    placing = {"reloc": "static" if target.name == "wasm" else "pic", "codemodel": "small"} if for_library else {}
    return _llvm().Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, 2, **placing)


@functools.cache  # llvmlite never frees one
def _passes() -> Any:
    """Kernels spell out their vectors and unrolling, so LLVM's full pipeline would add only compile time."""
    passes = _llvm().create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def _emitted(text: str, target: Target, for_library: bool = False, as_text: bool = False) -> Any:
    with _lock:
        llvm, machine = _llvm(), _machine(target, for_library)
        module = llvm.parse_assembly(text)
        module.data_layout = str(machine.target_data)
        module.verify()
        # llvmlite loses 1.5 KB with each builder, but a run leaves dangling callbacks in one, so none is used again.
        _passes().run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
        return machine.emit_assembly(module) if as_text else machine.emit_object(module)


def object_code(functions: Sequence[ir.Function]) -> bytes:
    return _emitted(emit_module(functions), functions[0].target)


def portable_object(text: str, target: Target) -> bytes:
    """From LLVM's own IR, for a linker to put in a library."""
    return _emitted(text, target, for_library=True)


def assembly(functions: Sequence[ir.Function]) -> str:
    return _emitted(emit_module(functions), functions[0].target, as_text=True)


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    """A JIT keeps 8 KB for each library that it has unloaded, so each serves only a few, and goes with their last."""
    # LLVM's older linker may put Mach-O's sections further apart than Arm's instructions reach.
    return _llvm().create_lljit_compiler(use_jit_link=sys.platform == "darwin", suppress_errors=True)


def load(code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> Any:
    """Link an object. The result gives each export's address by name, and unloads the code when it is dropped.

    The process's own symbols are not searched, so a stray call to libm or to a compiler's helper raises here.
    """
    with _lock:
        library = _llvm().JITLibraryBuilder().add_object_img(code)
        for name in exports:
            library.export_symbol(name)
        for name, address in {**host.helper_symbols(), **(imports or {})}.items():
            library.import_symbol(name, address)
        number = next(_library_numbers)
        return library.link(_jit(number // _LIBRARIES_PER_JIT), f"coldpress{number}")
