"""A CUDA kernel's source, compiled for this processor."""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

from coldpress._kernel.dialects import CUDA

HERE = Path(__file__).parent
texts, entries = {}, {}


def built(compiler, text, *options):
    folder = Path(os.environ["COLDPRESS_CACHE_DIR"], "standin")
    path = folder / f"{hashlib.blake2b(text.encode(), digest_size=12).hexdigest()}.so"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        command = [*compiler, "-shared", "-fPIC", "-w", *options, "-o", draft, "-"]
        subprocess.run(command, input=text.encode(), check=True)
        draft.rename(path)
    return ctypes.CDLL(str(path))


def remember(text):
    texts[re.search(r"KERNEL\(\d+\) (\w+)", text)[1]] = text


def argument_bytes(name):
    return 8 * int(re.search(r"i64 at\[(\d+)\]", texts[name])[1])


def run(name, blocks, arguments):
    if name not in entries:
        new = {each: text for each, text in texts.items() if each not in entries}
        parts = [f"{text}ENTRY({each}, {int('BARRIER' in text)})" for each, text in new.items()]
        whole = "\n".join([(HERE / "threads.h").read_text(), CUDA.prelude.replace('extern "C"', ""), *parts])
        library = built(["g++", "-x", "c++"], whole, "-ffp-contract=off")
        entries.update({each: getattr(library, f"run_{each}") for each in new})
    buffers = [ctypes.create_string_buffer(argument) for argument in arguments]
    entries[name](blocks, (ctypes.c_void_p * 3)(*map(ctypes.addressof, buffers)))
