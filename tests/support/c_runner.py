"""Running an exported `.so` or `.a` from a C program, natively or as aarch64 under qemu-user."""

import atexit
import functools
import mmap
import os
import platform
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import coldpress as T
from coldpress._base import dtypes
from coldpress._core.interop import peek
from coldpress._native import bindings
from coldpress._native.runtime.layout import DTYPES, MAX_RANK

BINDINGS = Path(bindings.__file__).parent
STRICT = "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings"
_SOURCE = Path(__file__).with_suffix(".c")
_HEAD = struct.Struct(f"<{MAX_RANK + 3}q")
_NAMES = {number: name for name, number in DTYPES.items()}


class RunError(RuntimeError):
    """`status` is the C interface's, or is negative if a signal ended the program."""

    def __init__(self, message, status):
        super().__init__(f"{message} (status {status})")
        self.status = status


def program(name, package):
    return shutil.which(name) or pytest.skip(f"{name} is not here; `apt-get install {package}` installs it")


def _is_emulated(arm):
    return arm and platform.machine() != "aarch64"


def c_compiler(arm=False):
    if _is_emulated(arm):
        return program("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross")
    return program("gcc", "gcc")


def launcher(arm=False):
    """What comes before a program's name."""
    return [program("qemu-aarch64", "qemu-user"), "-L", "/usr/aarch64-linux-gnu"] if _is_emulated(arm) else []


def output_of(*command, **options):
    """What a program prints. It must succeed."""
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1800, **options)
    assert finished.returncode == 0, (finished.stdout + finished.stderr)[-3000:]
    return finished.stdout


def compile_c(out, *arguments, arm=False):
    output_of(c_compiler(arm), *STRICT, "-pthread", f"-I{BINDINGS}", *arguments, "-ldl", "-o", out)
    return out


@functools.cache
def _opening_runner(arm):
    folder = tempfile.mkdtemp(prefix="coldpress-runner-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return compile_c(Path(folder, "runner"), _SOURCE, arm=arm)


def _prefix(path):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(rb"([A-Za-z]\w*)_create_from_memory\0", content)[1].decode()


def _write(path, cases):
    with open(path, "wb") as file:
        file.write(struct.pack("<q", len(cases)))
        for inputs in cases:
            file.write(struct.pack("<q", len(inputs)))
            for each in inputs:
                array = np.asarray(peek(each) if isinstance(each, T.Tensor) else each)
                shape = [*array.shape, *[0] * MAX_RANK][:MAX_RANK]
                file.write(_HEAD.pack(DTYPES[array.dtype.name], array.ndim, *shape, array.nbytes) + array.tobytes())


def _read_case(file):
    for _ in range(*struct.unpack("<q", file.read(8))):
        dtype, rank, *shape, size = _HEAD.unpack(file.read(_HEAD.size))
        kind = dtypes.to_numpy(dtypes.by_name(_NAMES[dtype]))
        yield np.frombuffer(bytearray(file.read(size)), kind).reshape(shape[:rank])


def run_compiled(library_path, cases, arm=False, *, threads=0, under=(), linking=(), timeout=1800):
    """For each list of arrays or tensors, the list of arrays that one instance gave; or a `RunError`.

    With `arm`, the library is for the target aarch64. `under` is a command, such as Valgrind's, that runs the program.
    `linking` is more for the compiler, with a static library.
    """
    path = Path(library_path).absolute()
    prefix, start = _prefix(path), [*under, *launcher(arm)]
    with tempfile.TemporaryDirectory() as name:
        given, found = Path(name, "in"), Path(name, "out")
        if path.suffix == ".a":
            runner = compile_c(Path(name, "runner"), f"-DLINKED={prefix}", _SOURCE, path, *linking, arm=arm)
        else:
            runner = _opening_runner(arm)
        _write(given, cases)
        command = [*start, runner, path, prefix, f"{path}.weights", str(threads), given, found]
        finished = subprocess.run(list(map(os.fspath, command)), capture_output=True, timeout=timeout)
        if finished.returncode:
            raise RunError(finished.stderr.decode(errors="replace").strip()[-3000:], finished.returncode)
        with open(found, "rb") as file:
            return [list(_read_case(file)) for _ in cases]
