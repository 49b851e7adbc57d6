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

_lock = threading.RLock()
_library_numbers = itertools.count()


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def version() -> str:
    import llvmlite

    return llvmlite.__version__


def _before_fork() -> None:
    """llvmlite has no fork handler, so a child would inherit its lock as some other thread held it."""
    _lock.acquire()
    if _llvm.cache_info().currsize:
        _llvm().ffi.lib._lock.__enter__()


def _after_fork() -> None:
    if _llvm.cache_info().currsize:
        _llvm().ffi.lib._lock.__exit__()
    _lock.release()


host.at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


@functools.cache
def _machine(target: Target, for_library: bool = False) -> Any:
    placing = {"reloc": "static" if target.name == "wasm" else "pic", "codemodel": "small"} if for_library else {}
    return _llvm().Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, 2, **placing)


def _optimised(text: str, machine: Any) -> Any:
    """Kernels spell out their vectors and unrolling, so LLVM's full pipeline would add only compile time."""
    llvm = _llvm()
    module = llvm.parse_assembly(text)
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2)))
    return module


def object_code(functions: Sequence[ir.Function]) -> bytes:
    with _lock:
        machine = _machine(functions[0].target)
        return machine.emit_object(_optimised(emit_module(functions), machine))


def portable_object(text: str, target: Target) -> bytes:
    """From LLVM's own IR, for a linker to put in a library."""
    with _lock:
        machine = _machine(target, for_library=True)
        return machine.emit_object(_optimised(text, machine))


def assembly(functions: Sequence[ir.Function]) -> str:
    with _lock:
        machine = _machine(functions[0].target)
        return machine.emit_assembly(_optimised(emit_module(functions), machine))


@functools.cache
def _jit() -> Any:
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
        return library.link(_jit(), f"coldpress{next(_library_numbers)}")
