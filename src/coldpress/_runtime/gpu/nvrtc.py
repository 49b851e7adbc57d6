"""A kernel's source to machine code for one generation of NVIDIA's GPUs. It needs no GPU and no driver."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Sequence
from typing import Any

from cuda.bindings import nvrtc

from ..._kernel.dialects import CUDA
from .. import disk_cache, host

# Only a kernel's own `fma` may round once, as on the CPU.
_OPTIONS = (b"--fmad=false", b"--std=c++17", b"--disable-warnings")


def _checked(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def _fetched(program: Any, size_of: Any, fetch: Any) -> bytes:
    contents = bytearray(_checked(size_of, program))
    _checked(fetch, program, contents)
    return bytes(contents)


def machine_code(text: str, architecture: int) -> bytes:
    """`architecture` is as in sm_90. The code is final, so that a driver older than NVRTC can still load it."""
    key = f"nvrtc {_checked(nvrtc.nvrtcVersion)} sm_{architecture} {_OPTIONS} {CUDA.prelude} {text}"
    if (code := disk_cache.read(key)) is not None:
        return code
    program = _checked(nvrtc.nvrtcCreateProgram, (CUDA.prelude + text).encode(), b"kernel.cu", 0, [], [])
    try:
        options = [f"--gpu-architecture=sm_{architecture}".encode(), *_OPTIONS]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode()
            raise RuntimeError(f"NVRTC could not compile a kernel for sm_{architecture}:\n{log:.2000}")
        code = _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    disk_cache.write(key, code)
    return code


def machine_codes(texts: Sequence[str], architecture: int) -> list[bytes]:
    """On every core, since NVRTC lets go of the GIL."""
    if len(texts) < 2:
        return [machine_code(text, architecture) for text in texts]
    with concurrent.futures.ThreadPoolExecutor(host.usable_processors()) as pool:
        return list(pool.map(lambda text: machine_code(text, architecture), texts))
