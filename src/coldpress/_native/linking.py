"""Object files joined into a library, by the LLVM linker and archiver that the `ziglang` package carries."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._formats.extras import required
from .._runtime import loader, toolchain
from .platforms import Platform
from .runtime.interface import C_FUNCTIONS

_STACK_BYTES = 1 << 18


def _tool(folder: Path, *arguments: str) -> None:
    zig = Path(required("ziglang", "export").__file__).with_name("zig")
    done = subprocess.run([zig, *arguments], cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise OSError(f"{arguments[0]} failed: {done.stderr.strip()[:2000]}")


def _versions(platform: Platform) -> dict[str, dict[str, str | None]]:
    """The system's libraries, and the version of each function: glibc's oldest, so that any will do."""
    if platform.system == "android":
        return {"libc.so": dict.fromkeys(C_FUNCTIONS)}

    def version(name: str) -> str:
        if not platform.plain.is_x86:
            return "GLIBC_2.17"
        return "GLIBC_2.3.2" if "_cond_" in name else "GLIBC_2.3.4" if name == "sched_getaffinity" else "GLIBC_2.2.5"

    threads = [name for name in C_FUNCTIONS if name.startswith("pthread_")]
    libraries = {"libc.so.6": [name for name in C_FUNCTIONS if name not in threads], "libpthread.so.0": threads}
    return {library: {name: version(name) for name in names} for library, names in libraries.items()}


def _stand_in(platform: Platform, library: str, versions: Mapping[str, str | None], folder: Path) -> str:
    """A library of empty functions to link against, in place of one that only the target has."""

    def build() -> bytes:
        lines = [
            f'target triple = "{platform.plain.triple}"',
            *(f"define void @{n}() {{ ret void }}" for n in versions),
        ]
        (folder / "empty.o").write_bytes(toolchain.portable_object("\n".join(lines), platform.plain))
        groups = {version: [name for name in versions if versions[name] == version] for version in versions.values()}
        script = "".join(f"{version or ''} {{ global: {'; '.join(names)}; }};\n" for version, names in groups.items())
        (folder / "versions").write_text(script)
        _tool(folder, "ld.lld", "-shared", "-soname", library, "--version-script", "versions", "empty.o", "-o", "empty")
        return (folder / "empty").read_bytes()

    (folder / library).write_bytes(loader.cached_code(f"stand-in {platform.plain} {library} {versions}", build))
    return library


def link(platform: Platform, path: Path, objects: Mapping[str, bytes], exports: Sequence[str]) -> bytes:
    """The content of a library that is to be named `path`."""
    with tempfile.TemporaryDirectory() as name:
        folder, suffix = Path(name), path.suffix.lower()
        for stem, code in objects.items():
            (folder / f"{stem}.o").write_bytes(code)
        (folder / "objects").write_text("".join(f"{stem}.o\n" for stem in objects))
        if suffix == ".a":
            _tool(
                folder, "ar", f"--format={'darwin' if platform.system == 'ios' else 'gnu'}", "rcsD", "out", "@objects"
            )
        elif suffix == ".wasm":
            options = ["--no-entry", "--strip-all", "--stack-first", "-z", f"stack-size={_STACK_BYTES}"]
            _tool(folder, "wasm-ld", *options, *(f"--export={each}" for each in exports), "@objects", "-o", "out")
        else:
            libraries = [_stand_in(platform, *each, folder) for each in _versions(platform).items()]
            options = ["-shared", "-Bsymbolic", "--no-undefined", "-s", "--hash-style=both", "-znow", "-znoexecstack"]
            _tool(folder, "ld.lld", *options, f"--soname={path.name}", "@objects", *libraries, "-o", "out")
        return (folder / "out").read_bytes()
